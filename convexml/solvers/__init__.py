"""Solvers behind one protocol: ours, cvxpy's, and any that a user registers."""

from convexml.solvers.protocol import Answer, Solver, Step, Task

__all__ = ["Answer", "Solver", "Step", "Task"]

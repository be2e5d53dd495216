"""Smooth losses, with any penalties and constraints, by Newton's method."""

from convexml.solvers.newton.solver import Newton

__all__ = ["Newton"]

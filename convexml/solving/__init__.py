"""Compile a problem, choose a solver, run it, and verify its answer."""

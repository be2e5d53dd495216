"""Coordinate descent, on the variables for smooth losses and on the rows for nonsmooth ones."""

from convexml.solvers.coordinate.solver import CoordinateDescent

__all__ = ["CoordinateDescent"]

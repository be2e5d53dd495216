"""A primal-dual interior-point method for any Structure."""

from convexml.solvers.interior_point.path import follow_path

__all__ = ["follow_path"]

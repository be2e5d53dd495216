"""A primal-dual interior-point method for any Structure."""

from convexml.solvers.interior.solver import InteriorPoint, follow_path

__all__ = ["InteriorPoint", "follow_path"]

"""cvxpy's solvers behind our protocol."""

from convexml.solvers.outside.adapter import OutsideSolver, outside_solvers
from convexml.solvers.outside.values import certify_values

__all__ = ["OutsideSolver", "certify_values", "outside_solvers"]

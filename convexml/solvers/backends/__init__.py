"""cvxpy's solvers behind our protocol."""

from convexml.solvers.backends.adapter import OutsideSolver, in_order_for, outside_solvers
from convexml.solvers.backends.values import certify_values

__all__ = ["OutsideSolver", "certify_values", "in_order_for", "outside_solvers"]

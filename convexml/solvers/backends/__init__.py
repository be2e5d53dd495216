"""cvxpy's solvers behind our protocol."""

from convexml.solvers.backends.adapter import Backend, backends, in_order_for
from convexml.solvers.backends.values import certify_values

__all__ = ["Backend", "backends", "certify_values", "in_order_for"]

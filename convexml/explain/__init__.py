"""What a problem is, and how the solvers fare on it."""

from convexml.explain.comparison import Comparison, compare
from convexml.explain.plan import Plan, plan

__all__ = ["Comparison", "Plan", "compare", "plan"]

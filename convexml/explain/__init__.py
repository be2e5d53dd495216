"""What a problem is, and how the solvers fare on it."""

from convexml.explain.comparison import Comparison, compare
from convexml.explain.duality import dual
from convexml.explain.optimality import KKT, kkt
from convexml.explain.plan import Plan, plan

__all__ = ["KKT", "Comparison", "Plan", "compare", "dual", "kkt", "plan"]

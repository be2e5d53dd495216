"""The Lagrangian and the KKT conditions of any problem, as it was written."""

from convexml.explain.optimality.conditions import KKT, Condition, kkt

__all__ = ["KKT", "Condition", "kkt"]

"""The convex functions of which a Structure is a sum."""

from convexml.structure.functions.base import Face, Function
from convexml.structure.functions.exponential import LOSSES, Exponential, Logistic, LogSumExp, Loss
from convexml.structure.functions.norms import Ball, Ball1, Ball2, Norms
from convexml.structure.functions.piecewise import Piecewise
from convexml.structure.functions.quadratic import Quadratic

__all__ = [
    "LOSSES",
    "Ball",
    "Ball1",
    "Ball2",
    "Exponential",
    "Face",
    "Function",
    "LogSumExp",
    "Logistic",
    "Loss",
    "Norms",
    "Piecewise",
    "Quadratic",
]

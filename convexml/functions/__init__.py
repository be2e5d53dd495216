"""The convex functions of which a Structure is a sum."""

from convexml.functions.base import Face, Function
from convexml.functions.exponential import LOSSES, Exponential, Logistic, LogSumExp, Loss
from convexml.functions.norms import Ball, Ball1, Ball2, Norms
from convexml.functions.piecewise import Piecewise
from convexml.functions.quadratic import Quadratic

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

"""The convex functions of which a Structure is a sum, one family in each file.

Other code builds them by class, and from then on uses only the interface `Function`.
"""

from convexml.functions.base import Face, Function, Pieces, Slopes
from convexml.functions.piecewise import Piecewise

__all__ = ["Face", "Function", "Pieces", "Piecewise", "Slopes"]

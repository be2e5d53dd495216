"""The Structure of a problem, minimize Σₖ fₖ(Aₖz + cₖ), and the reader that finds it."""

from convexml.structure.core import Hints, Structure, Term
from convexml.structure.matrices import Design, Matrix, Selection
from convexml.structure.nodes import UnknownExpressionError
from convexml.structure.prepared import Prepared, prepare
from convexml.structure.reading import Reading, read

__all__ = [
    "Design",
    "Hints",
    "Matrix",
    "Prepared",
    "Reading",
    "Selection",
    "Structure",
    "Term",
    "UnknownExpressionError",
    "prepare",
    "read",
]

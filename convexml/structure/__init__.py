"""The Structure of a problem, minimize Σₖ fₖ(Aₖz + cₖ), and the reader that finds it."""

from convexml.structure.canonical import Reading, read
from convexml.structure.core import Hints, Structure, Term
from convexml.structure.reductions.presolve import Prepared, prepare

__all__ = ["Hints", "Prepared", "Reading", "Structure", "Term", "prepare", "read"]

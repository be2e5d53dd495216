"""The Structure of a problem, minimize Σₖ fₖ(Aₖz + cₖ), and the reader that finds it."""

from convexml.structure.canonical import CanonicalForm, read
from convexml.structure.core import Hints, Structure, Term
from convexml.structure.reductions.presolve import Presolved, presolve

__all__ = ["CanonicalForm", "Hints", "Presolved", "Structure", "Term", "presolve", "read"]

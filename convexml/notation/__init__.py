"""Any cvxpy Problem as mathematics, in text and in LaTeX, from one walk of its tree."""

from convexml.notation.console import console_safe
from convexml.notation.display import latex, show, statement
from convexml.notation.spelling import symbol, words
from convexml.notation.symbols import Symbols
from convexml.notation.typeset import Math

__all__ = ["Math", "Symbols", "console_safe", "latex", "show", "statement", "symbol", "words"]

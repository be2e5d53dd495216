"""Problems with integer variables: normalise, solve, then round, fix and verify."""

from convexml.integers.verbs import FALLBACK, certify, solve
from convexml.solvers.backends.refusal import has_integers

__all__ = ["FALLBACK", "certify", "has_integers", "solve"]

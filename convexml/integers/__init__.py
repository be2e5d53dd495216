"""Problems with integer variables, by branch and bound (`search`) under four rules.

1. Only a verified point is an incumbent: its integers are rounded and fixed, and the rest is
   certified as a continuous problem (`incumbent`, `fixing`).
2. Presolve loses no point that is feasible to rounding (`program`, `offsets`).
3. A solver sees each node shifted and scaled, since its tolerances are absolute (`scaling`).
4. Its bound counts only if those tolerances resolve the node, and no incumbent contradicts it.
   Otherwise the bound comes from our own certificate of the relaxation (`bounding`).
"""

from convexml.integers.verbs import FALLBACK, certify, solve
from convexml.solvers.backends.refusal import has_integers

__all__ = ["FALLBACK", "certify", "has_integers", "solve"]

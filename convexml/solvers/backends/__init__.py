"""cvxpy's solvers behind our protocol.

`refusal` says whether a backend can take a problem. `rewrite` and `lifting` restate it, and
`conic_form` compiles that. `adapter` runs the backend with its `options`, and checks the answer.
"""

from convexml.solvers.backends.adapter import Backend, backends, in_order_for
from convexml.solvers.backends.values import certify_values

__all__ = ["Backend", "backends", "certify_values", "in_order_for"]

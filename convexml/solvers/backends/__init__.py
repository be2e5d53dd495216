"""cvxpy's solvers behind our protocol.

`refusal` says whether a backend can take a problem. `rewrite` and `lifting` restate it, and
`conic_form` compiles that. `adapter` runs the backend with its `options`. `lowered` runs it on the
standard form of a Structure instead.
"""

from convexml.solvers.backends.adapter import Backend, backends, integer_solvers

__all__ = ["Backend", "backends", "integer_solvers"]

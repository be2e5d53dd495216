"""Whether a solver can take a problem, decided from the expression trees alone."""

import math
from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.problems.problem_form import ProblemForm
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP
from cvxpy.reductions.solvers.solver import expand_cones

from convexml.errors import TooLargeError
from convexml.expressions import nodes
from convexml.expressions.leaves import Gram
from convexml.runtime.memory import require_memory
from convexml.solvers.backends.options import BackendOptions
from convexml.solvers.backends.rewrite import with_sums_of_squares
from convexml.solvers.protocol import Task

_NEEDS = {
    cp.PSD: "a semidefinite constraint",
    cp.ExpCone: "the exponential cone",
    cp.PowCone3D: "the power cone",
    cp.PowConeND: "the power cone",
    cp.SOC: "the second-order cone",
}

# A matrix is held as given, as sparse copies in the compiler and the solver, and as a factor.
_BYTES_PER_GRAM_ENTRY = 120
BYTES_PER_ENTRY = 280
# A row of a constraint or an atom has an entry, and a place in a solver's vectors. Any other
# expression may stay sparse, but is evaluated: an array of its size, and a temporary or two.
_BYTES_PER_ROW = 2 * BYTES_PER_ENTRY
_BYTES_PER_VALUE = 24


def obstacle(name: str, options: BackendOptions, task: Task) -> str | None:
    """Why a backend cannot take the task, if so."""
    if not task.problem.variables():
        return "the problem has no variables"
    if math.isfinite(task.deadline) and not options.keeps_time:
        return "time_limit cannot be passed to it; use the solver's own option instead"
    if unsupported := choose_interface(name, task.problem)[1]:
        return unsupported
    for n_bytes, what, alternative in _memory_needs(task.problem, options):
        try:
            require_memory(n_bytes, what, alternative)
        except TooLargeError as error:
            reason = NoRoom(str(error).removesuffix("."))
            reason.n_bytes = n_bytes
            return reason
    return None


def has_integers(problem: cp.Problem) -> bool:
    """Whether a variable is an integer, or must lie in a finite set."""
    return problem.is_mixed_integer() or any(type(c) is cp.FiniteSet for c in problem.constraints)


def form_of(problem: cp.Problem) -> ProblemForm:
    """cvxpy's account of the cones that the problem needs."""
    # With `eval_params` constant expressions need no cone, but cvxpy trips on an inner problem.
    nested = any(isinstance(node, cp.Problem) for node in _nodes(problem))
    return ProblemForm(with_sums_of_squares(problem), eval_params=not nested)


def choose_interface(name: str, problem: cp.Problem) -> tuple[Any, str | None]:
    """cvxpy's QP or conic interface to the solver, and why it cannot take the problem, if so."""
    form = form_of(problem)
    tables = [SOLVER_MAP_CONIC, SOLVER_MAP_QP]
    if form.has_quadratic_objective():
        tables.reverse()
    choices = [(t[name], _unsupported(t[name], form)) for t in tables if name in t]
    return min(choices, key=lambda choice: choice[1] is not None)


def _unsupported(interface: Any, form: ProblemForm) -> str | None:
    supported = interface.SUPPORTED_CONSTRAINTS
    integer = form.is_mixed_integer()
    if integer:
        if not interface.MIP_CAPABLE:
            quadratic = " and a quadratic objective" * form.has_quadratic_objective()
            return f"the problem has integer variables{quadratic}"
        supported = getattr(interface, "MI_SUPPORTED_CONSTRAINTS", supported)

    def missing(quadratic: bool) -> list[type]:
        takes = frozenset(supported)
        return [c for c in form.cones(quadratic) if not expand_cones({c}, takes)[0] <= takes]

    if not missing(interface.supports_quad_obj() and form.has_quadratic_objective()):
        return None
    needs = {_NEEDS.get(cone, f"the cone {cone.__name__}") for cone in missing(True)}
    wanted = " and ".join(sorted(needs)) or "a quadratic objective"
    return f"the problem needs {wanted}{' with integer variables' * integer}"


class NoRoom(str):
    """A refusal for want of memory, which knows how much it wants."""

    n_bytes: float


def _memory_needs(problem: cp.Problem, options: BackendOptions) -> Iterator[tuple[float, str, str]]:
    entries = 0
    for node in _nodes(problem):
        if isinstance(node, Gram):
            n = node.shape[0]
            what = f"the dense {n:,} × {n:,} Gram matrix and the solver's copies of it"
            yield _BYTES_PER_GRAM_ENTRY * n**2, what, "Use fewer rows."
        elif side := _semidefinite_side(node):
            what = f"the {side:,} × {side:,} semidefinite block"
            yield options.psd_bytes(side), what, "Use a smaller matrix."
        elif type(node) is nodes.MatMul and not node.is_constant():
            entries += _product_entries(*node.args)
        elif type(node) in nodes.CONVOLUTIONS and not node.is_constant():
            entries += node.args[0].size * node.args[1].size
        if isinstance(node, cp.Constraint | cp.atoms.atom.Atom):
            affine = not isinstance(node, cp.Constraint) and node.is_atom_affine()
            parts = (
                [node.expr] if isinstance(node, nodes.Equality | nodes.Inequality) else node.args
            )
            if varying := [a for a in parts if a.size > 1000 and not a.is_constant()]:
                widest = max(varying, key=lambda arg: arg.size)
                what = f"an expression of the shape {widest.shape}"
                each = _BYTES_PER_VALUE if affine else _BYTES_PER_ROW
                yield each * widest.size, what, "Use fewer rows, or check that shape."
    yield compiled_need(entries)


def compiled_need(entries: int) -> tuple[float, str, str]:
    """What to ask of `require_memory` for a compiled problem with so many entries."""
    what = f"the compiled problem, with its {entries:,} entries,"
    return BYTES_PER_ENTRY * entries, what, "Use fewer rows or features."


def _product_entries(left: Any, right: Any) -> int:
    """In Ae or eA, the compiler repeats A for each column or row of e."""
    A, e = (left, right) if left.is_constant() else (right, left)
    inner = A.shape[-1:] if A is left else A.shape[:1]
    stored = sum(_nonzeros(leaf) for leaf in nodes.every([A]) if not leaf.args)
    return min(stored, A.size) * e.size // max(math.prod(inner), 1)


def _nonzeros(leaf: Any) -> int:
    if isinstance(leaf, Gram | cp.Parameter):
        return leaf.size
    return leaf.value.nnz if sp.issparse(leaf.value) else int(np.count_nonzero(leaf.value))


def _nodes(problem: cp.Problem) -> Iterator[Any]:
    return nodes.every([problem.constraints, problem.objective])


def _semidefinite_side(node: Any) -> int:
    declared = isinstance(node, cp.Variable) and (node.is_psd() or node.is_nsd())
    if declared or isinstance(node, cp.PSD):
        return 0 if node.ndim < 2 else node.shape[-1]
    if type(node) in cp.PSD_ATOMS and not node.is_constant():
        # Most of these atoms border their matrix.
        return sum(max((arg.shape[-2:] for arg in node.args), key=sum))
    return 0

"""Minimize a quadratic model of the smooth terms, plus all the other terms as they are."""

import numpy as np

from convexml.certificate.bound import prove
from convexml.functions.quadratic import Quadratic
from convexml.kernels import KernelMatrix
from convexml.linalg.curvature import Curvature
from convexml.linalg.kkt import system
from convexml.linalg.operators import Matrix, Selection, spans
from convexml.solvers.central_path.path import follow_path
from convexml.solvers.newton.objective import Evaluation, SmoothObjective
from convexml.solvers.polish.active_set import Polished, polish_active_set
from convexml.solvers.progress import Progress
from convexml.solvers.protocol import Task
from convexml.structure import Structure, Term

_DAMPED = 200
"""A wider model is made regular, since finding its rank for each active set costs too much."""


class Model:
    """The terms that are not smooth, with their `multipliers` at the last minimum.

    `H` is an approximate Hessian. While it is None, every step takes the exact one.
    """

    def __init__(self, structure: Structure, task: Task) -> None:
        self.structure, self.task = structure, task
        self.terms = [term for term in structure.terms if not term.function.smooth]
        self.multipliers = [np.zeros(term.height) for term in self.terms]
        self.H: np.ndarray | None = None
        self.tied = False

    def value(self, z: np.ndarray) -> float:
        """The sum of the terms that are not smooth."""
        return sum(term.function.value(term.residual(z)) for term in self.terms)

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """The BFGS update of H, from a step and the change of gradient over it."""
        if self.H is not None and step @ change > 0 and step @ (seen := self.H @ step) > 0:
            self.H = self.H + np.outer(change, change / (step @ change))
            self.H -= np.outer(seen, seen / (step @ seen))

    def is_regular(self, H: np.ndarray) -> bool:
        """Whether H is well conditioned wherever the equalities let z move."""
        matrices, curvatures = _curved(H)
        equalities = [term.matrix for term in self.terms if term.function.quadratic]
        return system(matrices, curvatures, equalities, len(H)).factor(curvatures).weak is None

    def minimum(
        self, objective: SmoothObjective, z: np.ndarray, here: Evaluation
    ) -> np.ndarray | None:
        """Where the model around z is least, or None if that could not be found."""
        if all(term.function.quadratic for term in self.terms):
            curved = objective.curved(z) if self.H is None else _curved(self.H)
            return z + self._step(*curved, z, here)
        H = objective.hessian(z) if self.H is None else self.H
        if len(z) > _DAMPED:
            H = H + np.diag(1e-7 * H.diagonal() + 1e-14 * H.diagonal().max())
        terms = [_quadratic(H, z), *self.terms]
        model = Structure(terms, here.gradient, here.value - here.gradient @ z)
        model.scales, model.natural_size = self.structure.scales, self.structure.natural_size
        if (found := self._solved(model, z)) is None:
            return None
        self.multipliers, self.tied = found.multipliers[1:], not found.unique
        return found.z

    def _step(
        self, matrices: list[Matrix], curvatures: list[Curvature], z: np.ndarray, here: Evaluation
    ) -> np.ndarray:
        equalities = [term.matrix for term in self.terms]
        kkt = system(matrices, curvatures, equalities, len(z), iterative=True)
        violation = np.concatenate([[], *(term.residual(z) for term in self.terms)])
        factor = kkt.factor(curvatures, exact=self.H is None)
        (step, y), self.tied = factor.solve(here.gradient, violation), factor.singular
        self.multipliers = [y[span] for span in spans([term.height for term in self.terms])]
        return step

    def _solved(self, model: Structure, z: np.ndarray) -> Polished | None:
        # The last step's active set is nearly always right again.
        found = polish_active_set(model, z, [0 * z, *self.multipliers], rounds=6)
        if found is not None and (
            (found.unique and found.consistent)
            or prove(model, found.z, found.multipliers, 1e-9).certificate.ok
        ):
            return found
        rough = follow_path(model, 1e-11, Progress(self.task, quiet=True))
        if rough.claim != "solved" or rough.z is None or rough.multipliers is None:
            return None
        found = polish_active_set(model, rough.z, rough.multipliers)
        multipliers = model.completed(rough.multipliers, model.residuals(rough.z))
        return found or Polished(rough.z, multipliers, unique=False)


def _quadratic(H: np.ndarray, centre: np.ndarray) -> Term:
    """½(z − centre)ᵀH(z − centre)."""
    identity = Selection(np.arange(len(H)), np.ones(len(H)), len(H))
    return Term(Quadratic(KernelMatrix("precomputed", H), 1.0), identity, -centre)


def _curved(H: np.ndarray) -> tuple[list[Matrix], list[Curvature]]:
    """H as the matrices and curvatures of a KKT system."""
    term = _quadratic(H, np.zeros(len(H)))
    return [term.matrix], [term.function.curvature(term.offset)]

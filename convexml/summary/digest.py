"""What a Summary needs beside a model, in little space, so that a fit can drop its Problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexml.certificate import Certificate
from convexml.expressions.leaves import Coefficients
from convexml.notation import Symbols
from convexml.structure import CanonicalForm
from convexml.summary.binding import Binding, binding_constraints
from convexml.summary.inference import NoStandardErrors, standard_errors
from convexml.summary.report import Summary, plain, unlike


@dataclass(frozen=True, eq=False)
class Digest:
    """The facts of one solve.

    Attributes:
        name: the output or the classes that it is for, if a fit takes several solves.
        errors: the standard errors of b, if there is one, and of w. If None, `reason` says why.
    """

    name: str
    value: float
    solver: str
    iterations: int
    certificate: Certificate
    binding: list[Binding]
    has_intercept: bool
    errors: np.ndarray | None = None
    degrees_of_freedom: int | None = None
    reason: str | None = None


def digest(
    result: Any, canonical: CanonicalForm | None, shown: Sequence[cp.Constraint], name: str
) -> Digest:
    """The Digest of the latest Result of a problem. Only the constraints `shown` are looked at."""
    problem = result.problem
    values = {leaf.id: leaf.value for leaf in problem.variables() + problem.parameters()}
    duals, binding = {constraint.id: constraint.dual_value for constraint in shown}, []
    if shown:
        binding = binding_constraints(problem, values, duals, result.value, Symbols(problem))
    w = next((v for v in problem.variables() if isinstance(v, Coefficients)), None)
    has_intercept = bool(np.any(result.model.intercept)) if w is None else w.intercept is not None
    facts = result.value, result.solver, result.iterations, result.certificate
    found = Digest(name, *facts, binding, has_intercept)
    if w is None:
        return replace(found, reason="the model has no coefficients of features")
    try:
        errors, freedom = standard_errors(problem, values, result.certificate, canonical)
    except NoStandardErrors as refusal:
        return replace(found, reason=str(refusal))
    parts = [np.ravel(errors[v.id]) for v in (w.intercept, w) if v is not None]
    return replace(found, errors=np.concatenate(parts), degrees_of_freedom=freedom)


def summary_of(
    digests: Sequence[Digest],
    model: Any,
    features: Sequence[str] | None,
    outputs: Sequence[str] = (),
    remarks: Sequence[str] = (),
) -> Summary:
    """The Summary of a model that came from these solves, whose values add up."""
    first, several = digests[0], len(digests) > 1
    coef = getattr(model, "coef", np.zeros(0))
    names = [f"w[{j}]" for j in range(len(coef))] if features is None else features[: len(coef)]
    rows = dict(zip(names, coef, strict=True))
    if first.has_intercept or np.any(model.intercept):
        rows = {unlike("intercept", rows): np.asarray(model.intercept)} | rows
    errors = None if several else first.errors
    certificate = max((each.certificate for each in digests), key=lambda found: found.worst)
    return Summary(
        status="optimal" if certificate.ok else "inaccurate",
        value=sum(each.value for each in digests),
        solver=", ".join(dict.fromkeys(each.solver for each in digests)),
        certificate=certificate,
        coefficients={k: plain(row) for k, row in rows.items()},
        binding=[
            replace(found, name=f"{each.name}: {found.name}") if several else found
            for each in digests
            for found in each.binding
        ],
        standard_errors=None if errors is None else dict(zip(rows, errors.tolist(), strict=True)),
        degrees_of_freedom=None if several else first.degrees_of_freedom,
        reason="the model has several outputs" if several else first.reason,
        outputs=tuple(each.name for each in digests) if several else tuple(outputs),
        remarks=tuple(remarks),
    )

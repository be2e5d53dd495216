"""A solution in plain data, which displays as tables and pickles without its Problem."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import ndtr, stdtr

from convexml.certificate import Certificate
from convexml.expressions.leaves import Coefficients
from convexml.expressions.nodes import UnknownExpressionError
from convexml.inputs.tables import dense
from convexml.notation import Symbols
from convexml.notation.tables import Block, Report
from convexml.structure import CanonicalForm, read
from convexml.summary.binding import Binding, binding_constraints
from convexml.summary.inference import NoStandardErrors, standard_errors

_LONGEST_NAME, _MOST_COEFFICIENTS, _MOST_CONSTRAINTS, _MOST_ROWS, _MOST_COLUMNS = (
    48,
    200,
    30,
    10,
    12,
)


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Report):
    """The coefficients, the binding constraints and the certificate of a solution.

    Attributes:
        coefficients: by name. With several outputs, each is an array with an entry for each.
        binding: the constraints that hold with equality, with their rows and prices.
        standard_errors: by name, or None where they would not be valid. Then `reason` says why.
        degrees_of_freedom: those of the residuals, for least squares.
        outputs: the names of the outputs, where they are classes.
        remarks: what else the reader should know, such as that features are linearly dependent.
    """

    status: str
    value: float
    solver: str
    certificate: Certificate
    coefficients: dict[str, Any]
    binding: list[Binding]
    standard_errors: dict[str, float] | None = None
    degrees_of_freedom: int | None = None
    reason: str | None = None
    outputs: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def statistics(self) -> dict[str, float] | None:
        """Each coefficient over its standard error: t for least squares, z for logistic."""
        if (errors := self.standard_errors) is None:
            return None
        with np.errstate(all="ignore"):
            return {key: float(np.divide(self.coefficients[key], errors[key])) for key in errors}

    @property
    def p_values(self) -> dict[str, float] | None:
        """For each coefficient, the two-sided p-value of the hypothesis that it is zero."""
        if (statistics := self.statistics) is None:
            return None
        tails, freedom = -np.abs(list(statistics.values())), self.degrees_of_freedom
        p = 2 * (ndtr(tails) if freedom is None else stdtr(freedom, tails))
        return dict(zip(statistics, p.tolist(), strict=True))

    def blocks(self) -> list[Block]:
        """What to display, in order."""
        head = [f"{self.status}: value {self.value:.10g} ({self.solver})", str(self.certificate)]
        return [*head, *self.remarks, "", *self._coefficient_blocks(), *self._binding_blocks()]

    def _coefficient_blocks(self) -> list[Block]:
        shown = list(self.coefficients.items())[:_MOST_COEFFICIENTS]
        rows = [[_short(name), *_figures(value)] for name, value in shown]
        head = [
            "",
            *(map(_short, self.outputs[:_MOST_COLUMNS]) if self.outputs else ["coefficient"]),
        ]
        note = f"No standard errors: {self.reason}."
        if (errors := self.standard_errors) is not None:
            freedom, statistics, p = self.degrees_of_freedom, self.statistics, self.p_values
            assert statistics is not None and p is not None
            head += ["std. error", "z" if freedom is None else "t", "p-value"]
            for row, (name, _) in zip(rows, shown, strict=True):
                if name in errors:
                    row += [f"{errors[name]:.6g}", f"{statistics[name]: .3f}", f"{p[name]:.3g}"]
            note = "Standard errors assume independent rows" + (
                "." if freedom is None else f" of equal variance ({freedom:,} degrees of freedom)."
            )
        width = max(map(len, [head, *rows]))
        table = [row + [""] * (width - len(row)) for row in [head, *rows]]
        return [table, *_more(len(self.coefficients) - len(rows), "coefficients"), note]

    def _binding_blocks(self) -> list[Block]:
        if not self.binding:
            return []
        table = [["binding constraint", "row", "price"]]
        for found in self.binding[:_MOST_CONSTRAINTS]:
            rows = found.features or [str(row) for row in found.rows[:_MOST_ROWS]] or ["all"]
            for k, (row, price) in enumerate(zip(rows, found.prices[:_MOST_ROWS], strict=False)):
                table.append(["" if k else _short(found.name), _short(row), f"{price: .6g}"])
            if len(found.rows) > _MOST_ROWS:
                table.append(["", f"and {len(found.rows) - _MOST_ROWS:,} more", ""])
        return ["", table, *_more(len(self.binding) - _MOST_CONSTRAINTS, "binding")]


def _short(name: str) -> str:
    """Encoders put what tells names apart at either end, so the middle gives way."""
    name, half = " ".join(name.splitlines()), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 3]}...{name[-half:]}"


def _figures(value: Any) -> list[str]:
    entries = np.ravel(value)
    return [f"{x + 0.0: .6g}" for x in entries[:_MOST_COLUMNS]] + ["..."] * (
        len(entries) > _MOST_COLUMNS
    )


def _more(count: int, attribute: str) -> list[str]:
    return [f"{count:,} more are in `{attribute}`."] if count > 0 else []


def summarize(
    problem: cp.Problem,
    values: Mapping[int, Any],
    duals: Mapping[int, Any],
    symbols: Symbols,
    **facts: Any,
) -> Summary:
    """The Summary of values and multipliers by id, at the problem's present parameters.

    `facts` are its status, value, solver, certificate and outputs.
    """
    errors, freedom, reason = None, None, None
    try:
        errors, freedom = errors_by_id(problem, values, facts["certificate"])
    except NoStandardErrors as refusal:
        reason = str(refusal)
    variables = problem.variables()
    models = [v for v in variables if isinstance(v, Coefficients)]
    w = models[0] if len(models) == 1 else None
    if w is not None:
        own: list[cp.Variable] = [*(v for v in variables if v is w.intercept), w]
        estimated = [v for v in variables if errors and not np.isnan(errors[v.id]).all()]
        variables = list({v.id: v for v in own + estimated}.values())
    names = _names(variables, w, symbols)

    def by_name(arrays: Mapping[int, Any]) -> dict[str, Any]:
        shaped = (np.atleast_1d(dense(arrays[v.id])) for v in variables)
        pairs = zip(variables, shaped, strict=True)
        rows = (row for v, x in pairs for row in ([x] if w is not None and v is w.intercept else x))
        plain = (row.item() if row.size == 1 else row.copy() for row in rows)
        return dict(zip(names, plain, strict=True))

    return Summary(
        coefficients=by_name(values),
        binding=binding_constraints(problem, values, duals, facts["value"], symbols),
        standard_errors={k: e for k, e in by_name(errors).items() if e >= 0} if errors else None,
        degrees_of_freedom=freedom,
        reason=reason,
        **facts,
    )


def errors_by_id(
    problem: cp.Problem,
    values: Mapping[int, Any],
    certificate: Certificate,
    canonical: CanonicalForm | None = None,
) -> tuple[dict[int, np.ndarray], int | None]:
    """Standard errors by variable, with NaN for one that others define, and the freedom.

    The `canonical` of the solve saves reading the problem, and passing over its data, again.
    """
    if not certificate.ok:
        raise NoStandardErrors("the answer is not certified")
    try:
        canonical = canonical or read(problem)
    except UnknownExpressionError:
        raise NoStandardErrors("the problem is not read as least squares or logistic") from None
    full = canonical.stack(values)
    presolved = canonical.presolved
    found = standard_errors(problem, canonical, presolved, full[canonical.kept])
    full[:] = np.nan
    full[canonical.kept] = found.values
    return canonical.split(full), found.degrees_of_freedom


def _names(variables: list[cp.Variable], w: Coefficients | None, symbols: Symbols) -> list[str]:
    """A name for each row of each variable. A feature keeps its own where two would clash."""
    features = list(w.features or ()) if w is not None else []
    names, taken = [], set(features)
    for variable in variables:
        if variable is w and features:
            names += features
            continue
        stem = symbols.name(variable)
        if w is not None and variable is w.intercept:
            own = ["intercept"]
        else:
            own = [f"{stem}[{j}]" for j in range(variable.shape[0])] if variable.ndim else [stem]
        for name in own:
            names.append(unlike(name, taken))
            taken.add(names[-1])
    return names


def unlike(name: str, taken: Container[str]) -> str:
    """The name, in as many brackets as set it apart from those taken."""
    while name in taken:
        name = f"({name})"
    return name

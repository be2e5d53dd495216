"""A solution in plain data, which displays as tables and pickles without its Problem."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import ndtr, stdtr

from convexml.certificate import Certificate
from convexml.expressions.leaves import Coefficients
from convexml.inputs.tables import dense
from convexml.notation import Symbols
from convexml.notation.tables import Block, Report
from convexml.summary.binding import Binding, binding_constraints
from convexml.summary.inference import NoStandardErrors, standard_errors

_LONGEST_NAME = 48
_MOST_COEFFICIENTS, _MOST_COLUMNS = 200, 12
_MOST_CONSTRAINTS, _MOST_ROWS = 30, 10


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Report):
    """The coefficients, the binding constraints and the certificate of a solution.

    Attributes:
        coefficients: by name. With several outputs, each is an array with an entry for each.
        binding: the constraints that hold with equality, with their rows and shadow prices.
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
        head = ["", *map(_short, self.outputs[:_MOST_COLUMNS] or ["coefficient"])]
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
        table = [["binding constraint", "row", "shadow price"]]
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
    figures = [f"{x + 0.0: .6g}" for x in np.ravel(value)[:_MOST_COLUMNS]]
    return figures + ["..."] * (np.size(value) > _MOST_COLUMNS)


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
    errors, freedom, reason = dict[int, np.ndarray](), None, None
    try:
        errors, freedom = standard_errors(problem, values, facts["certificate"])
    except NoStandardErrors as refusal:
        reason = str(refusal)
    rows = _named_rows(problem.variables(), errors, symbols)
    arrays = {key: dense(values[key]) for key in {key for key, _ in rows.values()}}
    named = {name: plain(errors[key][j]) for name, (key, j) in rows.items() if errors}
    return Summary(
        coefficients={name: plain(arrays[key][j]) for name, (key, j) in rows.items()},
        binding=binding_constraints(problem, values, duals, facts["value"], symbols),
        standard_errors={name: e for name, e in named.items() if e >= 0} if errors else None,
        degrees_of_freedom=freedom,
        reason=reason,
        **facts,
    )


def _named_rows(
    variables: list[cp.Variable], errors: Mapping[int, np.ndarray], symbols: Symbols
) -> dict[str, tuple[int, Any]]:
    """By name, the variable's id and the index of each row to report.

    Of one linear model, those are b, w, and whatever else has a standard error. A feature keeps
    its own name where two would clash.
    """
    models = [v for v in variables if isinstance(v, Coefficients)]
    w = models[0] if len(models) == 1 else None
    b, features = getattr(w, "intercept", None), getattr(w, "features", None) or ()
    if w is not None:
        estimated = [v for v in variables if errors and not np.isnan(errors[v.id]).all()]
        first: list[cp.Variable] = [*(v for v in variables if v is b), w]
        variables = list({v.id: v for v in first + estimated}.values())
    rows: dict[str, tuple[int, Any]] = {}
    for v in variables:
        stem, taken = "intercept" if v is b else symbols.name(v), {*rows, *features}
        if features and v is models[0]:
            rows |= {name: (v.id, j) for j, name in enumerate(features)}
        elif v is b or not v.ndim:
            rows[unlike(stem, taken)] = v.id, ...
        else:
            rows |= {unlike(f"{stem}[{j}]", taken): (v.id, j) for j in range(v.shape[0])}
    return rows


def plain(row: Any) -> Any:
    """One entry as a number, and several as an array of their own."""
    return row.item() if row.size == 1 else row.copy()


def unlike(name: str, taken: Container[str]) -> str:
    """The name, in as many brackets as set it apart from those taken."""
    while name in taken:
        name = f"({name})"
    return name

"""Kernel ridge regression and the kernel SVM, on K or on the monomials Φ with K = ΦΦᵀ."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexml.closed_forms.active_set import (
    NEARLY_ZERO,
    ROUNDING,
    Optimum,
    Step,
    independent,
    minimum,
)
from convexml.closed_forms.data_set import DataSet, Solution
from convexml.closed_forms.linear_algebra import EPS, MOST_UNKNOWNS, solve_normal_equations
from convexml.closed_forms.margins import support_vectors, within_caps
from convexml.inputs.tables import Table
from convexml.kernels import KernelMatrix
from convexml.models import KernelClassifier, KernelModel
from convexml.problem import Values
from convexml.runtime.memory import fits


def kernel_ridge_closed_form(data: DataSet, K: KernelMatrix, values: Values) -> Solution | None:
    """α = (K + λS⁻¹)⁻¹y on the rows of positive weight, and 0 on the others."""
    rows, lam = np.flatnonzero(data.s), values["lam"]
    if not fits(32 * len(rows) ** 2):
        return None
    system, alpha = K.block(rows, rows) + np.diag(lam / data.s[rows]), np.zeros(len(data.y))
    if lam > 1e-13 * system.trace():  # Else λ is lost in the rounding of K, which may be singular.
        alpha[rows] = np.linalg.solve(system, data.y[rows])
    else:
        root = np.sqrt(data.s[rows])
        alpha[rows] = root * np.linalg.lstsq(root[:, None] * system * root, root * data.y[rows])[0]
    return {"alpha": alpha}


def kernel_ridge_fitted(data: DataSet, K: KernelMatrix, values: Values) -> np.ndarray:
    return K.matvec(values["alpha"])[data.s > 0]


def kernel_ridge_model(data: DataSet, K: KernelMatrix, values: Values) -> KernelModel:
    alpha, ignored = np.array(values["alpha"]), data.s == 0
    if alpha[ignored].any():
        # Where K is singular, a solver may put on these rows what the others can carry as well.
        rows, fitted = np.flatnonzero(~ignored), K.matvec(alpha * ignored)
        alpha[rows] += np.linalg.lstsq(K.block(rows, rows), fitted[rows])[0]
        alpha[ignored] = 0
    return KernelModel(**_expansion(data, K, alpha))


def factored_ridge_closed_form(data: DataSet, K: Any, Q: np.ndarray, values: Values) -> Solution:
    """w = (ΦᵀSΦ + λI)⁺ΦᵀSy on the monomials Φ, and α = S(y − Φw) / λ."""
    w = solve_normal_equations(K.features, data.y, data.s, ridge=values["lam"])
    return {"alpha": _textbook_alpha(data, K.features, w, values["lam"]), "v": Q.T @ w}


def _textbook_alpha(data: DataSet, Phi: np.ndarray, w: np.ndarray, lam: Any) -> np.ndarray:
    if lam:
        return data.s * (data.y - Phi @ w) / lam
    root, scale = np.sqrt(data.s), np.maximum(np.abs(Phi).max(axis=0), np.finfo(float).tiny)
    return root * np.linalg.lstsq(Phi.T * root / scale[:, None], w / scale)[0]


def factored_fitted(data: DataSet, K: Any, Q: np.ndarray, values: Values) -> np.ndarray:
    return (K.features @ (Q @ values["v"]))[data.s > 0]


def factored_model(data: DataSet, K: Any, Q: np.ndarray, values: Values) -> KernelModel:
    """Many α give one fit. The textbook's is kept, unless a constraint has moved the fit."""
    Phi, w = K.features, Q @ values["v"]
    alpha = _textbook_alpha(data, Phi, w, values["lam"])
    terms = np.abs(alpha) @ np.abs(Phi) + np.abs(w)
    alpha = alpha if (np.abs(alpha @ Phi - w) <= 1e-3 * terms).all() else values["alpha"]
    return KernelModel(**_expansion(data, K, alpha), monomial_coef=w)


def kernel_svm_closed_form(data: DataSet, K: KernelMatrix, values: Values) -> Solution | None:
    """With the other α at their bounds, the free ones solve K(t∘α) + b = t and tᵀα = 0.

    They must come out within their bounds, with m ≥ 1 where α = 0, and m ≤ 1 where α = Cs.
    """
    if K.features is not None:
        primal = _on_monomials(data, K.features, values, np.zeros(K.features.shape[1]))
        return None if primal is None else {"alpha": primal[1]}
    t, counted = data.y, data.s > 0
    unit = max(K.block(row, row).item() for row in np.flatnonzero(counted)[:20, None]) or 1.0
    margins = _Margins(K, t, data.intercept * unit, unit)

    def solve(cap: np.ndarray) -> Optimum:
        solved, active = np.clip(values["alpha"], 0, cap), np.zeros(len(t), bool)
        free = np.flatnonzero(np.minimum(solved, cap - solved) > NEARLY_ZERO * solved.max())
        if len(free) > MOST_UNKNOWNS:
            return None
        active[free[independent(margins.system(free)[:-1])]] = True
        z = np.append(t * solved, _intercept(data, K.matvec(t * solved)) / unit)
        return minimum(margins, -cap, 0 * cap, z, active, 10 * (len(t) ** 2 + len(free) ** 3))

    found = within_caps(solve, data.s, values, np.abs(values["alpha"]).sum() + 1 / unit)
    return None if found is None else {"alpha": np.abs(found[1])}


@dataclass
class _Margins:
    """½ βᵀKβ, with the rows t ∘ (Kβ + b) − 1. z holds β, and then b over `border`.

    `unit` is the size of K's entries. `border` is that too, or 0 if there is no intercept.
    """

    K: KernelMatrix
    t: np.ndarray
    border: float
    unit: float

    def system(self, rows: np.ndarray) -> np.ndarray:
        """The matrix of Kβ + b on these rows, and of Σβ."""
        system = np.pad(self.K.block(rows, rows), (0, 1), constant_values=self.border)
        system[-1, -1] = 0
        return system

    def rows(self, z: np.ndarray) -> tuple[np.ndarray, float]:
        margins, rounding = self.change(z)
        return margins - 1, rounding + ROUNDING

    def change(self, direction: np.ndarray) -> tuple[np.ndarray, float]:
        scores = self.K.matvec(direction[:-1]) + self.border * direction[-1]
        return self.t * scores, ROUNDING * self.unit * float(np.linalg.norm(direction))

    def placed(self, z: np.ndarray, active: np.ndarray) -> np.ndarray:
        return self._corrected(z, active, self.rows(z)[0], 0.0)

    def step(self, z: np.ndarray, active: np.ndarray, slopes: np.ndarray) -> Step:
        target = np.append(np.where(active, z[:-1], -self.t * slopes), z[-1])
        imbalance, rounding = target[:-1].sum(), ROUNDING * np.abs(target[:-1]).sum()
        if self.border and not active.any() and abs(imbalance) > rounding:
            return Step(np.append(0 * slopes, imbalance), self.border * imbalance**2)
        direction = self._corrected(target - z, active, self.change(target - z)[0], imbalance)
        descent = max(direction[:-1] @ self.K.matvec(direction[:-1]), 0)
        return Step(direction, descent, -(self.t * (z + direction)[:-1])[active], rounding)

    def _corrected(
        self, z: np.ndarray, active: np.ndarray, r: np.ndarray, imbalance: float
    ) -> np.ndarray:
        """z with b and the active β changed to take r off those rows and `imbalance` off Σβ."""
        rows, z = np.flatnonzero(active), z.copy()
        errors = np.append((self.t * r)[rows], self.border * imbalance)
        z[np.append(rows, -1)] -= np.linalg.lstsq(self.system(rows), errors, EPS)[0]
        return z


def _on_monomials(data: DataSet, Phi: np.ndarray, values: Values, w: np.ndarray) -> Optimum:
    """The w and α of the linear SVM on Φ, starting from this w."""
    linear, alpha = replace(data, table=Table(Phi)).counted(), np.zeros(len(data.y))
    found = support_vectors(linear, {**values, **linear.solution(w, _intercept(data, Phi @ w))})
    if found is None:
        return None
    alpha[data.s > 0] = found[1]
    return found[0]["w"], alpha


def _monomial_coef(data: DataSet, Phi: np.ndarray, values: Values) -> np.ndarray:
    """w = Φᵀ(t∘α). Where that sum cancels its digits, the margins of the rows give them back.

    Their w is kept only if it is that sum, to within α's error. An added constraint or an inexact
    solver may rule it out.
    """
    alpha = values["alpha"] * (data.s > 0)
    w, terms = (data.y * alpha) @ Phi, np.abs(alpha) @ np.abs(Phi)
    if EPS * (np.abs(Phi) @ terms).max() <= EPS**0.5:
        return w
    cap = values["C"] * data.s if "C" in values else np.inf
    free = np.minimum(alpha, cap - alpha) > NEARLY_ZERO * alpha.max()
    scale = np.abs(Phi).max(axis=0) + ~Phi.any(axis=0)
    system = np.pad(Phi[free] / scale, ((0, 0), (0, 1)), constant_values=data.intercept)
    start = w + np.linalg.lstsq(system, (data.y - Phi @ w)[free])[0][:-1] / scale
    found = _on_monomials(data, Phi, values, start)
    return found[0] if found and (np.abs(found[0] - w) <= 1e-3 * (terms + np.abs(w))).all() else w


def kernel_svm_fitted(data: DataSet, K: KernelMatrix, values: Values) -> np.ndarray:
    return K.matvec(data.y * values["alpha"])


def kernel_svm_model(data: DataSet, K: KernelMatrix, values: Values) -> KernelClassifier:
    t, alpha = data.y, values["alpha"] * (data.s > 0)
    w = None if K.features is None else _monomial_coef(data, K.features, values)
    scores = K.matvec(t * alpha) if w is None else K.features @ w
    # An inexact solver leaves traces of α on rows beyond the margin. Either α or the distance
    # beyond is really zero, so take the smaller one to be, unless the scores would show it.
    beyond = t * (scores + _intercept(data, scores)) - 1
    kept = alpha * (alpha > alpha.max() * np.clip(beyond, 1e-14, 1e-3))
    kept_scores = K.matvec(t * kept) if w is None else scores
    if np.abs(kept_scores - scores).max() <= 1e-3:
        alpha, scores = kept, kept_scores
    return KernelClassifier(
        **_expansion(data, K, t * alpha),
        intercept=_intercept(data, scores),
        classes=data.classes,
        norm=float(np.sqrt(max((t * alpha) @ scores, 0) if w is None else w @ w)),
        monomial_coef=w,
    )


def _intercept(data: DataSet, scores: np.ndarray) -> float:
    """The b that minimises Σ s max(0, 1 − t(scores + b)); of an interval of them, the middle.

    The slope in b starts at minus the weight of the positive class, and rises by each row's
    weight at that row's breakpoint. So b is a quantile of those, and no α has to be called free.
    """
    if not data.intercept:
        return 0.0
    counted = data.s > 0
    breakpoints, s = (data.y - scores)[counted], data.s[counted]
    order = np.argsort(breakpoints)
    slopes = np.cumsum(s[order]) - data.s[data.y > 0].sum()
    ends = np.searchsorted(slopes[:-1], [-1e-12 * s.sum(), 1e-12 * s.sum()])
    return float(breakpoints[order[ends]].mean())


def _expansion(data: DataSet, K: KernelMatrix, beta: np.ndarray) -> dict[str, Any]:
    """The fields of a kernel model, which keeps only the rows where β is not zero."""
    support = np.flatnonzero(beta)
    return {
        "kernel": K.kernel,
        "support": support,
        "support_vectors": None if isinstance(K.kernel, str) else data.table.values[support],
        "dual_coef": beta[support],
        "n_features": data.table.shape[1],
        "features": data.table.names,
    }

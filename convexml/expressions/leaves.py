"""The leaves of a formulation's expression tree: data, Gram matrices and coefficients."""

from collections.abc import Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexml.inputs.tables import dense
from convexml.kernels import KernelMatrix
from convexml.models import LinearModel


class Data(cp.Constant):
    """A named constant that holds a float64 array or sparse array, without a copy or a scan.

    `nonneg=True` vouches that no entry is negative and that some entry is positive.
    """

    def __init__(self, value: Any, name: str, *, nonneg: bool = False) -> None:
        # Constant would copy the value, so it is given a placeholder.
        super().__init__(0.0, name)
        self._value, self._shape, self._sparse = value, value.shape, sp.issparse(value)
        self._imag = False
        if nonneg:
            self._nonneg, self._nonpos = True, False


class Gram(cp.Constant):
    """A kernel matrix, taken to be symmetric and positive semidefinite, and built only on demand.

    Our solvers use `matrix`. Reading `value` builds all n² entries.
    """

    def __init__(self, matrix: KernelMatrix, name: str = "K") -> None:
        super().__init__(0.0, name)
        self.matrix = matrix
        self._shape = matrix.shape
        # The answers to cvxpy's questions, each of which would otherwise read the value.
        self._symm = self._herm = True
        self._imag = self._nonneg = self._nonpos = False
        self._cached_is_pos = self._skew_symm = False  # type: ignore[assignment]

    @property
    def value(self) -> Any:
        """The dense matrix. Constant's constructor asks too, and gets its placeholder."""
        return self.matrix.dense() if hasattr(self, "matrix") else self._value

    def is_complex(self) -> bool:
        return False

    def is_psd(self) -> bool:
        return True

    def is_nsd(self) -> bool:
        return False

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.value, self.value


class Coefficients(cp.Variable):
    """The `w` of a linear model: it knows its features' names and its intercept."""

    def __init__(
        self,
        shape: int | tuple[int, ...],
        name: str = "w",
        features: Sequence[str] | None = None,
        intercept: cp.Variable | None = None,
        **attributes: Any,
    ) -> None:
        super().__init__(shape, name, **attributes)
        self.features = None if features is None else tuple(features)
        self.intercept = intercept

    def position(self, feature: str | int) -> int:
        """The row of `w` that belongs to a feature, which is given by name or by position."""
        count = self.shape[0]
        if isinstance(feature, Integral) and not isinstance(feature, bool):
            label = str(feature)
            if self.features and label in self.features and self.features.index(label) != feature:
                raise ValueError(
                    f"{feature} could be a position, or the label of the column at position "
                    f"{self.features.index(label)}. Give a column's label as text, as in {label!r}."
                )
            if -count <= int(feature) < count:
                return int(feature) % count
            raise ValueError(f"There is no feature at position {feature}: X has {count} columns.")
        if self.features is None:
            raise ValueError(
                f"There is no feature named {feature!r}, because X has no column names. "
                f"Give a position from 0 to {count - 1}, or pass X as a data frame."
            )
        if feature in self.features:
            return self.features.index(feature)
        raise ValueError(
            f"There is no feature named {feature!r}. {_suggestion(str(feature), self.features)}"
        )


def attributes_of(leaf: cp.Variable | cp.Parameter) -> dict[str, Any]:
    """The attributes that are on. cvxpy tests them for truth, so `np.False_`, 0 and [] are off."""
    return {name: setting for name, setting in leaf.attributes.items() if setting}


def shaped(variable: cp.Variable, value: np.ndarray) -> np.ndarray:
    """A user's value for a variable, in the variable's shape."""
    array = dense(value)
    if np.squeeze(array).shape != tuple(n for n in variable.shape if n != 1):
        raise ValueError(
            f"{variable.name()} has the shape {variable.shape}, but its value has {array.shape}."
        )
    return array.reshape(variable.shape).astype(complex if variable.is_complex() else float)


def linear_model(w: Coefficients, w_value: Any, b_value: Any = None) -> LinearModel:
    """The predictor Xw + b of a problem that was built on `linear`. No b means b = 0."""
    b = np.array(0.0 if b_value is None else b_value, dtype=float)
    return LinearModel(
        coef=np.array(w_value, dtype=float),
        intercept=b if b.ndim else float(b),
        features=w.features,
    )


def _suggestion(name: str, names: Sequence[str]) -> str:
    folded = {known.casefold(): known for known in names}
    near = [folded[match] for match in get_close_matches(name.casefold(), folded)]
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"The features are {', '.join(map(repr, names[:12]))}{', ...' * (len(names) > 12)}."

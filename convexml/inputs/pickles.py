"""Let pickles of format 1 find the classes and functions that have moved since.

A pickle names the module of each object in it. `migrate` makes each old name resolve.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "data.Table": "inputs.tables.Table",
    "formulations.discriminant._form": "closed_forms.spectral.discriminant_closed_form",
    "formulations.discriminant._model": "closed_forms.spectral.discriminant_model",
    "formulations.geometry._least_norm_form": "closed_forms.regression.least_norm_closed_form",
    "formulations.geometry._projection_form": "closed_forms.regression.projection_closed_form",
    "formulations.kernel_methods._ridge_fitted": "closed_forms.kernel_methods.kernel_ridge_fitted",
    "formulations.kernel_methods._ridge_form": (
        "closed_forms.kernel_methods.kernel_ridge_closed_form"
    ),
    "formulations.kernel_methods._ridge_model": "closed_forms.kernel_methods.kernel_ridge_model",
    "formulations.kernel_methods._svm_fitted": "closed_forms.kernel_methods.kernel_svm_fitted",
    "formulations.kernel_methods._svm_form": "closed_forms.kernel_methods.kernel_svm_closed_form",
    "formulations.kernel_methods._svm_model": "closed_forms.kernel_methods.kernel_svm_model",
    "formulations.likelihood._reweighted_form": "closed_forms.likelihood.logistic_closed_form",
    "formulations.likelihood._score_differences": "closed_forms.likelihood.softmax_fitted",
    "formulations.margins._model": "closed_forms.margins.svm_model",
    "formulations.margins._svm_form": "closed_forms.margins.svm_closed_form",
    "formulations.parts.Sample": "closed_forms.data_set.DataSet",
    "formulations.regression._ridge_form": "closed_forms.regression.ridge_closed_form",
    "formulations.regression._sparse_form": "closed_forms.regression.lasso_closed_form",
    "formulations.robust._huber_form": "closed_forms.regression.huber_closed_form",
    "formulations.robust._interpolation_form": "closed_forms.regression.quantile_closed_form",
    "formulations.spectral._fisher_fitted": "closed_forms.spectral.fisher_fitted",
    "formulations.spectral._fisher_form": "closed_forms.spectral.fisher_closed_form",
    "formulations.spectral._fisher_model": "closed_forms.spectral.fisher_model",
    "formulations.spectral._fisher_remarks": "closed_forms.spectral.fisher_remarks",
    "formulations.spectral._pca_form": "closed_forms.spectral.pca_closed_form",
    "formulations.spectral._pca_model": "closed_forms.spectral.pca_model",
    "formulations.spectral.fisher": "formulations.discriminant.fisher",
    "leaves.Coefficients": "expressions.leaves.Coefficients",
    "leaves.Data": "expressions.leaves.Data",
    "leaves.Gram": "expressions.leaves.Gram",
    "moments.Moments": "linalg.moments.Moments",
    "notes.Notes": "problem.FormulationInfo",
    "notes.Primal": "problem.Primal",
    "problem._restored": "inputs.pickles._problem",
}

_DISCARDED = {
    "explain.duality.conjugates": "Conjugate",
    "explain.duality.monomials": "Factor Monomial Summand",
    "explain.duality.recovery": "Block",
    "structure.affine": "Affine Entries Product",
    "structure.constraints": "_cone_price _price",
    "structure.epigraphs": "Epigraph",
    "structure.folding": "Definition Slack _Rows",
    "structure.functions": "",
    "structure.functions.exponential": "Exponential Logistic LogSumExp",
    "structure.functions.norms": "Ball1 Ball2 Norms",
    "structure.functions.piecewise": "Piecewise",
    "structure.functions.quadratic": "Quadratic",
    "structure.matrices": "Design Selection",
    "structure.reading": "Reading",
    "structure.written": "Source Written",
}
"""A dual stored its primal's Structure, which it now derives again."""


class _Discarded:
    def __setstate__(self, state: Any) -> None:
        pass


def _problem(kind: Any, objective: Any, constraints: Any, state: dict[str, Any]) -> Any:
    state["info"] = state.pop("notes")
    return sys.modules["convexml.problem"]._rebuilt(kind, objective, constraints, state)


def migrate() -> None:
    """Call this once the package's own modules are loaded, since it adds to some of them."""
    for old in {*_DISCARDED, *(name.rpartition(".")[0] for name in _MOVED)}:
        module = sys.modules.setdefault(f"convexml.{old}", ModuleType(f"convexml.{old}"))
        vars(module)["__getattr__"] = partial(_find, old)


def _find(module: str, name: str) -> Any:
    if name in _DISCARDED.get(module, "").split():
        return _Discarded
    if (new := _MOVED.get(f"{module}.{name}")) is None:
        raise AttributeError(f"module 'convexml.{module}' has no attribute {name!r}")
    module, _, name = new.rpartition(".")
    return getattr(import_module(f"convexml.{module}"), name)

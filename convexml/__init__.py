"""Machine learning as explicit cvxpy problems: read them, solve them, and check the answer."""

from importlib import import_module
from types import ModuleType

from convexml import features, formulations, kernels
from convexml.certificate import Certificate
from convexml.errors import (
    AccuracyWarning,
    BroadcastWarning,
    InfeasibleError,
    NotConvexError,
    SolveError,
    TooLargeError,
    UnboundedError,
)
from convexml.explain import KKT, Comparison, Plan, compare, dual, kkt, plan
from convexml.explain.path import Path, path
from convexml.formulations import *  # noqa: F403
from convexml.inputs import pickles as _pickles
from convexml.notation import latex, show
from convexml.problem import Problem
from convexml.result import Result
from convexml.solvers import Answer, Solver, Step, Task
from convexml.solvers.registry import register_solver
from convexml.solving.verbs import certify, solve
from convexml.summary import Summary

__all__ = [
    "KKT",
    "AccuracyWarning",
    "Answer",
    "BroadcastWarning",
    "Certificate",
    "Comparison",
    "InfeasibleError",
    "NotConvexError",
    "Path",
    "Plan",
    "Problem",
    "Result",
    "SolveError",
    "Solver",
    "Step",
    "Summary",
    "Task",
    "TooLargeError",
    "UnboundedError",
    "certify",
    "compare",
    "dual",
    "features",
    "kernels",
    "kkt",
    "latex",
    "path",
    "plan",
    "register_solver",
    "show",
    "solve",
]
__all__ += formulations.__all__

_pickles.migrate()


def __getattr__(name: str) -> ModuleType:
    """Load these on first use, since scikit-learn and Matplotlib are slow to import."""
    if name in ("estimators", "plot"):
        return import_module(f"convexml.{name}")
    raise AttributeError(f"module 'convexml' has no attribute {name!r}")

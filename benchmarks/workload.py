"""What a row of the table is."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import convexml as cm

WORKLOADS = {}


@dataclass
class Workload:
    """Data, an objective, and the calls that compete to minimize it.

    Attributes:
        objective: of (X, y, what a call returned). None where all calls do the same fixed work.
        ours: calls of (X, y) at default settings, by interface.
        peers: by name, each with its default settings, and then others from loose to tight.
        targets: the ratio, by peer. "fastest" stands for those with no target of their own.
    """

    key: str
    title: str
    data: Callable
    shape: tuple[int, int]
    objective: Callable | None
    ours: dict[str, Callable]
    peers: dict[str, list[Callable]]
    targets: dict[str, float]
    real: bool = False
    repeats: int = 3

    def __post_init__(self):
        WORKLOADS[self.key] = self

    def load(self, quick):
        n, d = self.shape
        return self.data(min(n, 600), min(d, 120 if d > 100 else 12)) if quick else self.data(n, d)


def solved(formulate):
    """A call through `cm.solve` that returns w and b."""

    def call(X, y):
        problem = formulate(X, y)
        result = cm.solve(problem)
        return result["w"], result["b"] if "b" in problem else 0.0

    return call


def fitted(make):
    """A call that fits `make(X, y)` and returns w and b."""

    def call(X, y):
        model = make(X, y).fit(X, y)
        return np.squeeze(model.coef_).T, np.squeeze(model.intercept_)

    return call


def ladder(make, tolerances):
    """A fit of `make(X, y)`, and one with each tolerance and as many steps as that takes."""

    def tuned(tol, X, y):
        model = make(X, y).set_params(tol=tol)
        return model.set_params(max_iter=max(model.max_iter, 20_000))

    return [fitted(make), *(fitted(partial(tuned, tol)) for tol in tolerances)]


def imported(name):
    """A peer's class, imported only in the process that times it."""
    module, _, attribute = name.rpartition(".")
    return lambda *args, **kwargs: getattr(importlib.import_module(module), attribute)(
        *args, **kwargs
    )

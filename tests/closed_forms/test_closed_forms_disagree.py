"""A closed form is the optimum whatever answer it is given, so it can tell a wrong one."""

import numpy as np
import pytest
from catalogue import CATALOGUE, X, Y, values_of
from test_closed_forms import WITH_FORM

import convexml as cm


def wrong_answers(exact, rng):
    def one_changed(value, is_picked, to):
        value = np.array(value)
        if len(picked := np.flatnonzero(is_picked(value))):
            value.flat[rng.choice(picked)] = to
        return value

    for change in (
        np.zeros_like,
        np.negative,
        lambda v: rng.normal(size=v.shape),
        lambda v: 1e4 * rng.normal(size=v.shape),
        lambda v: v + 1e-3 * rng.normal(size=v.shape),
        lambda v: one_changed(v, lambda v: np.abs(v) > 1e-6, 0.0),
        lambda v: one_changed(v, lambda v: np.abs(v) <= 1e-6, 0.05),
    ):
        yield {name: change(value) for name, value in exact.items()}


def assert_finds_the_optimum(problem):
    """From each wrong answer, the form is feasible and reaches Clarabel's value."""
    values = values_of(problem)
    optimum, variables = problem.value, problem.variables()
    exact = {v.name(): values[v.name()] for v in variables}
    for answer in (exact, *wrong_answers(exact, np.random.default_rng(0))):
        form = problem.info.closed_form(values | answer)
        for variable in variables:
            variable.save_value(form[variable.name()])
        assert problem.objective.value == pytest.approx(optimum, rel=1e-7, abs=1e-8)
        assert all(np.max(c.violation()) < 1e-8 for c in problem.constraints)


@pytest.mark.parametrize("name", WITH_FORM)
def test_every_form_corrects_a_wrong_answer(name):
    assert_finds_the_optimum(CATALOGUE[name]())


TIED = {
    "lasso": lambda X, y: cm.lasso(X, y, lam=2),
    "wide lasso": lambda X, y: cm.lasso(X[:5], y[:5], lam=0.01),
    "empty lasso": lambda X, y: cm.lasso(X, y, lam=1e4),
    "elastic net": lambda X, y: cm.elastic_net(X[:5], y[:5], 0.5, 0.1),
    "median": cm.least_absolute,
    "wide median": lambda X, y: cm.least_absolute(X[:5], y[:5]),
    "quantile": lambda X, y: cm.quantile(X, y, 0.25),
    "huber": lambda X, y: cm.huber(X, y, 1),
    "narrow huber": lambda X, y: cm.huber(X, y, 1e-3),
    "svm": lambda X, y: cm.soft_margin_svm(X, y > 0),
    "svm of one side": lambda X, y: cm.soft_margin_svm(X, y > 2, C=0.01),
    "hard svm": lambda X, y: cm.hard_margin_svm(X, X[:, 0] + X[:, 1] > 2),
    "rbf svm": lambda X, y: cm.kernel_svm(X[:, :2], y > 1, C=10),
    "linear kernel": lambda X, y: cm.kernel_svm(X, y > 1, cm.kernels.Linear()),
    "hard kernel": lambda X, y: cm.kernel_svm(X[:, :3], X[:, 0] == 1, C=np.inf),
    "logistic": lambda X, y: cm.logistic(X, y > 1, l1=0.5),
    "softmax": lambda X, y: cm.logistic(X, y, l1=0.5),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TIED)
def test_ties_repeated_rows_and_dependent_columns(name, seed):
    rng = np.random.default_rng(seed)
    table = rng.integers(0, 3, (80, 4)).astype(float)
    table = np.column_stack([table, table[:, 0], table[:, 1] - table[:, 2], np.ones(80)])
    assert_finds_the_optimum(TIED[name](table, rng.integers(0, 4, 80)))


def test_a_solver_that_answers_zero_is_far_from_the_closed_form():
    class Zero:
        name = "zero"

        def refusal(self, task):
            return None

        def solve(self, task):
            return cm.Answer(values={v.id: np.zeros(v.shape) for v in task.problem.variables()})

    with pytest.warns(cm.AccuracyWarning):
        result = cm.solve(cm.lasso(X, Y, lam=10, intercept=False), Zero())
    assert result.closed_form_error == pytest.approx(1)

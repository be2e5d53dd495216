"""The perceptron, which finishes whether or not the classes can be separated."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from convexml.algorithms.perceptron import Run, magnifier
from convexml.errors import SolveError, warn
from convexml.estimators.conventions import Classifies, Estimator, parameters
from convexml.estimators.validation import labels, new_rows, training_rows
from convexml.formulations import slack_lp
from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Table
from convexml.models import LinearClassifier
from convexml.result import Result
from convexml.solving.verbs import solve


@parameters
class Perceptron(Classifies, Estimator):
    """From zero, for each row x with label t = ±1: if t(xᵀw + b) ≤ 0, add ηtx to w and ηt to b.

    If the rule is slow to end, a linear program decides whether it ever would. Separable data
    is always separated: by the rule within `max_iter` passes, or else by the program's solution.
    Other data gives a warning, and the iterate with the fewest errors of those tried. Of several
    classes, each is set against the rest. `class_weight` scales a row's step and its error.

    Args:
        max_iter: the most passes over the rows.
        eta0: η, the length of a step.
        shuffle: whether each pass takes the rows in a new order.

    Attributes:
        coef_, intercept_: w and b, with one row for each plane.
        separable_: whether every plane separates its two sides.
        finished_by_: for each plane, "rule", "linear program" or "best iterate".
        mistakes_: for each plane, the number of updates in each pass.
        steps_: for each plane, rows (w, b) from zero and after each update, up to a megabyte.
        n_iter_: the most passes that any plane took.

    >>> fitted = Perceptron().fit([[0], [1], [3]], ["no", "no", "yes"])
    >>> fitted.coef_, fitted.intercept_, fitted.separable_
    (array([[2.]]), array([-4.]), True)
    """

    fit_intercept: bool = True
    max_iter: int = 1000
    eta0: float = 1.0
    shuffle: bool = False
    random_state: Any = 0
    class_weight: Any = None

    def fit(self, X: Any, y: Any) -> Self:
        """Run the rule. It depends on the rows' order, so no weight can stand for repeated rows."""
        table = training_rows(self, X, y)
        self.classes_, codes, weights = labels(self, y, table, None)
        s = np.ones(len(codes)) if weights is None else weights
        eta = as_number(self.eta0, "eta0", positive=True)
        rates, rows = eta * s, table.values
        if not s.all():
            rows, codes, rates = rows[s > 0], codes[s > 0], rates[s > 0]
        positives = [1] if len(self.classes_) == 2 else list(range(len(self.classes_)))
        planes, self.finished_by_, self.mistakes_, self.steps_ = [], [], [], []
        for positive in positives:
            t = np.where(codes == positive, 1.0, -1)
            # As in scikit-learn, "the rest" is no class, and has no weight of its own.
            own = rates if len(positives) == 1 else np.where(t > 0, rates, eta)
            run = Run(rows, t, own, self.fit_intercept)
            plane, ending = self._finish(run)
            planes.append(plane)
            self.finished_by_.append(ending)
            self.mistakes_.append(np.array(run.mistakes))
            self.steps_.append(run.steps[: 1 + sum(run.mistakes)].copy())
        self.coef_, self.intercept_ = np.array(planes)[:, :-1], np.array(planes)[:, -1]
        self.n_iter_ = max(map(len, self.mistakes_))
        mixed = self.classes_[positives][np.array(self.finished_by_) == "best iterate"].tolist()
        self.separable_ = not mixed
        if mixed:
            warn(
                f"The data is not linearly separable: no plane parts {mixed[0]!r} from the other "
                "rows, so the perceptron would never stop. It keeps its best iterate. SVC and "
                "LogisticRegression are made for classes that overlap.",
                ConvergenceWarning,
            )
        return self

    def _finish(self, run: Run) -> tuple[np.ndarray, str]:
        """The plane (w, b), and where it comes from."""
        most = as_count(self.max_iter, "max_iter")
        shuffler = check_random_state(self.random_state) if self.shuffle else None
        # On small data, passes are cheaper than the program, and find a better iterate.
        trial = int(np.clip(100_000 // (run.X.size + 1), 20, 1000))
        if run.sweep(min(trial, most), shuffler):
            return run.z, "rule"
        if (plane := _separating_plane(run)) is None:
            return run.best, "best iterate"
        return (run.z, "rule") if run.sweep(most, shuffler) else (plane, "linear program")

    def _applied(self, method: Any, X: Any) -> np.ndarray:
        rows, planes = new_rows(self, X).values, 0 if len(self.coef_) == 1 else slice(None)
        w, b = self.coef_[planes].T, self.intercept_[planes]
        return method(LinearClassifier(coef=w, intercept=b, classes=self.classes_), Table(rows))

    def decision_function(self, X: Any) -> np.ndarray:
        """Xw + b."""
        return self._applied(LinearClassifier.decision_function, X)

    def distance(self, X: Any) -> np.ndarray:
        """(Xw + b) / ‖w‖: the signed distance of each row from each plane."""
        return self._applied(LinearClassifier.distance, X)

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        return self._applied(LinearClassifier.predict, X)


def _separating_plane(run: Run) -> np.ndarray | None:
    """A (w, b) that is checked to separate, from the program whose value is 0 if there is one."""
    X, t, intercept = run.X, run.t, bool(run.bias)
    result = _least_slack(X, t, intercept)
    if run.separates(plane := np.append(result.model.coef, result.model.intercept)):
        return plane
    # A gap below the solver's tolerance looks like none, so it is magnified and tried again.
    # The multipliers, which are at most 1, mark the rows whose hulls seem to meet.
    close = np.flatnonzero(result.multiplier("margin") > result.certificate.tol)
    if (lens := magnifier(X, close, intercept)) is None:
        return None
    rows, back = lens
    plane = back @ _least_slack(rows, t, False).model.coef
    return plane if run.separates(plane) else None


def _least_slack(X: Any, t: np.ndarray, intercept: bool) -> Result:
    """The program's best answer. Its optimum can be out of reach, and its plane is checked."""
    try:
        return solve(slack_lp(Table(X), t, intercept=intercept))
    except SolveError as error:
        if error.result is None:
            raise
        return error.result

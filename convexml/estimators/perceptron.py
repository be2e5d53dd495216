"""The perceptron, which finishes whether or not the classes can be separated."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from convexml.algorithms.perceptron import Training, magnifier
from convexml.errors import SolveError, warn
from convexml.estimators.conventions import Classifies, TakesSparse
from convexml.estimators.validation import labels, new_rows, training_rows
from convexml.formulations import slack_lp
from convexml.inputs.settings import as_count, as_number
from convexml.inputs.tables import Table
from convexml.models import LinearClassifier
from convexml.result import Result
from convexml.solving.verbs import solve


class Perceptron(Classifies, TakesSparse):
    """From zero, row by row: wherever t(xᵀw + b) ≤ 0, add η t x to w and η t to b.

    If the rule is slow to end, a linear program decides whether it ever would. Separable data
    is always separated: by the rule within `max_iter` passes, or else by the program's solution.
    Other data gives a warning, and the iterate with the fewest errors of those tried. Of several
    classes, each is set against the rest. `class_weight` scales a row's step and its error.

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

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        eta0: float = 1.0,
        shuffle: bool = False,
        random_state: Any = 0,
        class_weight: Any = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.eta0 = eta0
        self.shuffle = shuffle
        self.random_state = random_state
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any) -> Self:
        """Run the rule. It depends on the rows' order, so no weight can stand for repeated rows."""
        table = training_rows(self, X)
        self.classes_, codes, weights = labels(self, y, table, None, self.class_weight)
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
            training = Training(rows, t, own, self.fit_intercept)
            plane, ending = self._finish(training)
            planes.append(plane)
            self.finished_by_.append(ending)
            self.mistakes_.append(np.array(training.mistakes))
            self.steps_.append(training.steps())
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

    def _finish(self, training: Training) -> tuple[np.ndarray, str]:
        """The plane (w, b), and where it comes from."""
        most = as_count(self.max_iter, "max_iter")
        shuffler = check_random_state(self.random_state) if self.shuffle else None
        # On small data, passes are cheaper than the program, and find a better iterate.
        trial = int(np.clip(100_000 // (training.X.size + 1), 20, 1000))
        if training.run(min(trial, most), shuffler):
            return training.z, "rule"
        if (plane := _separating_plane(training)) is None:
            return training.best, "best iterate"
        return (training.z, "rule") if training.run(most, shuffler) else (plane, "linear program")

    def _model(self) -> LinearClassifier:
        planes = 0 if len(self.coef_) == 1 else slice(None)
        w, b = self.coef_[planes].T, self.intercept_[planes]
        return LinearClassifier(coef=w, intercept=b, classes=self.classes_)

    def decision_function(self, X: Any) -> np.ndarray:
        """Xw + b."""
        rows = Table(new_rows(self, X).values)
        return self._model().decision_function(rows)

    def distance(self, X: Any) -> np.ndarray:
        """(Xw + b) / ‖w‖: the signed distance of each row from each plane."""
        rows = Table(new_rows(self, X).values)
        return self._model().distance(rows)

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        rows = Table(new_rows(self, X).values)
        return self._model().predict(rows)


def _separating_plane(training: Training) -> np.ndarray | None:
    """A (w, b) that is checked to separate, from the program whose value is 0 if there is one."""
    X, t, intercept = training.X, training.t, bool(training.bias)
    result = _least_slack(X, t, intercept)
    if training.separates(plane := np.append(result.model.coef, result.model.intercept)):
        return plane
    # A gap below the solver's tolerance looks like none, so it is magnified and tried again.
    # The multipliers, which are at most 1, mark the rows whose hulls seem to meet.
    close = np.flatnonzero(result.multiplier("margin") > result.certificate.tol)
    if (lens := magnifier(X, close, intercept)) is None:
        return None
    rows, back = lens
    plane = back @ _least_slack(rows, t, False).model.coef
    return plane if training.separates(plane) else None


def _least_slack(X: Any, t: np.ndarray, intercept: bool) -> Result:
    """The program's best answer. Its optimum can be out of reach, and its plane is checked."""
    try:
        return solve(slack_lp(Table(X), t, intercept=intercept))
    except SolveError as error:
        if error.result is None:
            raise
        return error.result

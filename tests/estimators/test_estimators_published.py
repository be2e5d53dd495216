"""The estimators on real data, held to published answers."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import convexml as cm
from convexml import estimators as ce


@pytest.fixture
def case(shared_data):
    """A case's data and names, and a check of figures against its published ones."""

    def load(name):
        found = json.loads((shared_data / "published.json").read_text())["cases"][name]

        def check(**figures):
            for key, value in figures.items():
                allowed = 2 * found["exact_answer_differs_by"][key]
                assert_allclose(
                    value, found["published"][key], rtol=1e-8, atol=allowed, err_msg=key
                )

        file = shared_data / found["data_file"]
        data = load_svmlight_file(file) if file.suffix == ".svm" else pd.read_csv(file)
        return data, found, check

    return load


def figures(fitted):
    summary = fitted.summary()
    errors = summary.standard_errors or {}
    return {"coef": list(summary.coefficients.values()), "se": list(errors.values())}


def test_prostate(case):
    data, _, check = case("prostate_ols")
    train, y = data.pop("train") == 1, data.pop("lpsa")
    Z = (data - data.mean()) / data.std()
    fitted = ce.LinearRegression().fit(Z[train], y[train])
    check(**figures(fitted), test_mse=np.mean((fitted.predict(Z) - y)[~train] ** 2))


@pytest.mark.parametrize("name", ["saheart_logistic", "saheart_logistic_stepwise"])
def test_heart_disease(case, name):
    data, found, check = case(name)
    check(**figures(ce.LogisticRegression(C=np.inf).fit(data[found["names"][1:]], data["chd"])))


def test_vowel(case):
    X, _, check = case("vowel_error_rates")
    train, y = X.pop("train") == 1, X.pop("y")

    def rates(predicted):
        return [np.mean((predicted != y)[rows]) for rows in (train, ~train)]

    indicators = ce.LinearRegression().fit(X[train], pd.get_dummies(y[train]))
    check(
        lda=rates(ce.FisherDiscriminant().fit(X[train], y[train]).predict(X)),
        indicator_regression=rates(indicators.predict(X).argmax(axis=1) + 1),
        multinomial_logistic=rates(
            ce.LogisticRegression(C=np.inf).fit(X[train], y[train]).predict(X)
        ),
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_heart_scale(case, kernel):
    (X, y), _, check = case(f"heart_scale_svm_{kernel}")
    fitted = ce.SVC(kernel=kernel, gamma="auto").fit(X, y)
    check(obj=-fitted.summary().value, rho=-fitted.intercept_[0], nSV=len(fitted.support_))
    check(nBSV=np.sum(abs(fitted.dual_coef_) > 1 - 1e-9))


def test_the_diabetes_path(case):
    X, found, check = case("diabetes_lasso_path")
    y, knots = X.pop("y"), np.array(found["published"]["knot_coefs"])
    radii = np.abs(knots).sum(axis=1)
    fits = [ce.ConvexRegressor(cm.lasso, {"radius": t}).fit(X, y) for t in [1000, *radii]]
    check(support_at_t_1000=np.flatnonzero(fits[0].coef_) + 1)
    check(knot_coefs=[fitted.coef_ for fitted in fits[1:]])
    pull = np.abs(X.T @ (y - y.mean() - X @ knots[4])).max()
    assert_allclose(ce.Lasso(pull / len(y)).fit(X, y).coef_, knots[4], atol=2 * 0.00085)


def test_stackloss(case):
    X, _, check = case("stackloss_lad")
    y = X.pop("stack.loss")
    check(coef=figures(ce.QuantileRegressor(alpha=0).fit(X, y))["coef"])
    lower = ce.QuantileRegressor(alpha=0, quantile=0.25).fit(X, y)
    case("stackloss_quantile_25")[2](coef_first_three=figures(lower)["coef"][:3])
    huber = ce.ConvexRegressor(cm.huber, {"delta": 3.282760054025966}).fit(X, y)
    case("stackloss_huber")[2](coef_long=figures(huber)["coef"])


def test_iris(case):
    X, _, check = case("iris_lda")
    y = X.pop("Species")
    fitted = ce.FisherDiscriminant().fit(X, y)
    first, second = fitted.scalings_.T * np.sqrt(147 / 150)
    check(LD1=first * np.sign(first[0]), LD2=second * np.sign(second[0]))
    check(proportion_of_trace=fitted.explained_variance_ratio_)
    pair = ce.FisherDiscriminant().fit(X[:100], y[:100])
    case("iris_fisher_1936")[2](**{"lambda": pair.coef_[0] / 100})


def test_california(case):
    data, _, check = case("california_ols")
    each = (
        data[["totalRooms", "totalBedrooms", "population"]].to_numpy() / data[["households"]].values
    )
    first, place = data[["medianIncome", "housingMedianAge"]], data[["latitude", "longitude"]]
    X = np.c_[first, each[:, :2], data["population"], each[:, 2], place]
    check(coef=figures(ce.LinearRegression().fit(X, data["medianHouseValue"] / 1e5))["coef"])


def test_spambase(case):
    X, _, check = case("spambase_logistic")
    test = X.pop("test") == 1
    y = X.pop(X.columns[-1])
    fitted = ce.LogisticRegression(C=np.inf).fit(X[~test], y[~test])
    check(test_error=1 - fitted.score(X[test], y[test]))


def test_endometrial(case):
    X, _, check = case("endometrial_quasi_separation")
    y, rest = X.pop("HG"), X["NV"] == 0
    with pytest.raises(cm.UnboundedError, match="NV"):
        ce.LogisticRegression(C=np.inf).fit(X, y)
    check(**figures(ce.LogisticRegression(C=np.inf).fit(X.loc[rest, ["PI", "EH"]], y[rest])))


def test_a_credit_scorecard(shared_data, tmp_path):
    X = pd.read_csv(shared_data / "adult.csv.gz")
    train, y = X.pop("train") == 1, X.pop("income_gt_50k")
    words = ["education", "marital_status", "occupation"]
    numbers = ["age", "capital_gain", "capital_loss", "hours_per_week"]
    encoder = OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    steps = [("words", encoder, words), ("numbers", StandardScaler(), numbers)]
    ladder = [f"education_{k}" for k in ("HS-grad", "Bachelors", "Masters", "Doctorate", "11th")]
    card = make_pipeline(
        ColumnTransformer(steps, verbose_feature_names_out=False),
        ce.LogisticRegression(
            class_weight="balanced",
            bounds={"age": (0, None), "capital_loss": (None, 0)},
            increasing=[ladder],
        ),
    ).set_output(transform="pandas")
    assert cross_val_score(card, X[train], y[train], cv=2, scoring="roc_auc").min() > 0.87
    summary = card.fit(X[train], y[train])[-1].summary()
    assert summary.status == "optimal" and summary.coefficients["capital_loss"] == 0
    assert np.diff([summary.coefficients[name] for name in ladder]).min() >= -1e-12
    assert "education_Doctorate, education_11th" in str(summary)
    assert len(pickle.dumps(card)) < 20_000
    (tmp_path / "card").write_bytes(pickle.dumps((card, X[~train][:5])))
    code = (
        "import pickle, sys; card, X = pickle.load(open(sys.argv[1], 'rb'));"
        "print(card.predict_proba(X).tolist(), card[-1].summary().status, sep='\\n')"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "card"], capture_output=True)
    probabilities, status = run.stdout.decode().splitlines()
    assert_allclose(json.loads(probabilities), card.predict_proba(X[~train][:5]))
    assert status == "optimal"

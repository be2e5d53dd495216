"""Every lesson runs without a warning, draws its picture, and has an exercise that checks out."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import convexml as cm

LESSONS = sorted((Path(__file__).parents[1] / "problems").glob("[0-9]*.py"))


def swapping_solvers(lesson):
    assert lesson["tiny"].status == "optimal" and not lesson["verdict"].ok
    assert lesson["ours"].status == "optimal" and lesson["hasty"].status == "inaccurate"


def kmeans(lesson):
    assert lesson["result"].value == pytest.approx(lesson["good"].inertia_, rel=1e-6)
    assert lesson["stuck"].inertia_ > 2 * lesson["good"].inertia_


def your_own_model(lesson):
    assert lesson["rates"][3] < lesson["rates"][2]
    assert lesson["risks"] == pytest.approx(lesson["pooled"], rel=1e-6)
    assert np.diff(lesson["lines"]["Apart"]).min() < -1
    assert np.diff(lesson["lines"]["In order"]).min() > -1e-6


# What a text claims that rests on a random sample, or on another project's solver.
CLAIMS = {claims.__name__: claims for claims in [swapping_solvers, kmeans, your_own_model]}


def solvers():
    return str(cm.plan(cm.lasso([0, 1, 2], [1, 3, 4])))


def test_the_course_is_numbered_in_order():
    assert [int(path.name[:2]) for path in LESSONS] == list(range(1, 22))
    assert set(CLAIMS) <= {path.stem[3:] for path in LESSONS}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_lesson(path, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: None)
    before = solvers()
    try:
        lesson = runpy.run_path(str(path), run_name="__main__")
        assert plt.get_fignums()
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")
    # The site runs every lesson in one process, so none may leave a solver registered.
    assert solvers() == before
    assert lesson["result"].status == "optimal"
    assert lesson["result"].value == pytest.approx(lesson["by_hand"].value, rel=1e-6)
    assert not lesson["first_try"].ok and lesson["solution"].ok
    if claims := CLAIMS.get(path.stem[3:]):
        claims(lesson)

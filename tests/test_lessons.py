"""Every lesson runs without a warning, draws its picture, and has an exercise that checks out."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

LESSONS = sorted((Path(__file__).parents[1] / "problems").glob("[0-9]*.py"))


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_lesson(path, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: None)
    try:
        lesson = runpy.run_path(str(path), run_name="__main__")
        assert plt.get_fignums()
    finally:
        plt.close("all")
    assert lesson["result"].status == "optimal"
    assert lesson["result"].value == pytest.approx(lesson["by_hand"].value, rel=1e-6)
    assert not lesson["first_try"].ok and lesson["solution"].ok

"""What a release pickled still opens, and gives the outputs that it gave then."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stored_pickles import outputs

FOLDER = Path(__file__).parents[1] / "pickles"


def entries():
    for path in sorted(FOLDER.glob("*.xz")):
        for name, entry in pickle.loads(lzma.decompress(path.read_bytes())).items():
            yield pytest.param(name, entry, id=f"{path.stem}/{name}")


def assert_same(found, stored, place, tolerance=1e-9):
    """Every stored output is still there. A later release may add others."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            if key == "text":
                assert_whole(found[key], stored)
            elif key == "solution":
                assert_same_solution(found[key], value, place)
            elif key != "closed_form" or value is not None:
                assert_same(found[key], value, f"{place}.{key}", tolerance)
    elif isinstance(stored, list | tuple):
        for k, pair in enumerate(zip(found, stored, strict=True)):
            assert_same(*pair, f"{place}[{k}]", tolerance)
    elif np.asarray(stored).dtype.kind == "f":
        assert_allclose(found, stored, rtol=tolerance, atol=tolerance, err_msg=place)
    else:
        assert_array_equal(found, stored, err_msg=place)


def assert_whole(text, stored):
    """The wording may change, but the text still tells the status and names the coefficients."""
    words = [stored.get("status") or "", *list(stored.get("coefficients", ()))[:5]]
    words += ["minimize", "maximize", "subject to"]
    assert text and all(word in text for word in words if word in stored["text"])


def assert_same_solution(found, stored, place):
    """A new solve may take another solver, and so agrees only in what the problem determines."""
    assert found["status"] == "optimal"
    assert found["value"] == pytest.approx(stored["value"], rel=2e-6, abs=1e-9)
    if stored["closed_form"] is not None:
        assert_same(found["closed_form"], stored["closed_form"], place, 1e-5)
    if stored["model"] is not None:
        assert_same(found["model"]["predict"], stored["model"]["predict"], place, 1e-4)


@pytest.mark.parametrize(("name", "entry"), list(entries()))
def test_a_stored_pickle_gives_its_outputs(name, entry):
    stored, rows, expected = pickle.loads(entry)
    rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
    # A Result works out its closed form, model and summary when they are asked for.
    tolerance = 1e-6 if name.startswith("result") else 1e-9
    assert_same(outputs(pickle.loads(stored), rows), expected, name, tolerance)


def test_the_first_estimators_of_format_1_open():
    for fitted, rows, expected in pickle.loads(
        (FOLDER / "estimators_format_1.pickle").read_bytes()
    ):
        assert_allclose(fitted.predict(rows), expected)
        assert "optimal" in str(fitted.summary())

"""adelie needs an older NumPy, so it is timed in the Python that ADELIE_PYTHON names."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np


class Timed(tuple):
    """A fit that brings its own `seconds`, so that starting the other Python is not counted."""


def adelie(lams):
    """Its settings, for the weights `lams(X, y)`."""
    return [partial(_call, lams, tol) for tol in (1e-7, 1e-9, 1e-10, 1e-11, 1e-12)]


def _call(lams, tol, X, y):
    if "ADELIE_PYTHON" not in os.environ:
        raise ImportError("ADELIE_PYTHON is not set")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "fit.npz"
        np.savez(file, X=X, y=y, alphas=lams(X, y) / (2 * len(y)), tol=tol)
        subprocess.run([os.environ["ADELIE_PYTHON"], __file__, file], check=True)
        with np.load(file) as found:
            fit = Timed((found["W"], found["b"]))
            fit.seconds = float(found["seconds"])
    return fit


def _fit(file):
    import adelie as ad

    data, times = dict(np.load(file)), []
    settings = {"early_exit": False, "progress_bar": False, "tol": float(data["tol"])}
    for _ in range(2):
        began = time.perf_counter()
        X = np.asfortranarray(data["X"])
        state = ad.grpnet(X, ad.glm.gaussian(data["y"]), lmda_path=data["alphas"], **settings)
        times.append(time.perf_counter() - began)
    np.savez(file, W=state.betas.toarray().T, b=state.intercepts, seconds=min(times))


if __name__ == "__main__":
    _fit(sys.argv[1])

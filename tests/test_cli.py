"""`convexml tour`."""

import os
import re
import subprocess
import sys

import pytest

from convexml import formulations
from convexml.cli import main

COMMAND = [sys.executable, "-m", "convexml", "tour"]
METHODS = [name for name in formulations.__all__ if name != "linear"]


def test_the_default_tour_on_an_ascii_console():
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run(COMMAND, env=ascii_only, capture_output=True, encoding="ascii")
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("certificate holds") == 7 and "\\u" not in run.stdout
    errors = [float(x) for x in re.findall(r"Closed form: (\S+) away", run.stdout)]
    assert len(errors) == 6 and max(errors) < 1e-8


@pytest.mark.parametrize("method", METHODS)
def test_every_formulation_has_a_tour(method, capsys):
    assert main(["tour", method, "--solver", "auto"]) == 0
    assert "certificate holds" in capsys.readouterr().out


def test_only_the_named_solvers_run(capsys):
    assert main(["tour", "LASSO", "--solver", "piqp", "osqp", "--solver", "direct"]) == 0
    out = capsys.readouterr().out
    assert "PIQP" in out and "OSQP" in out and "direct cannot take" in out and "SCS" not in out
    assert main(["tour", "svm", "--solver", "direct"]) == 1


@pytest.mark.parametrize("words", [["nope"], ["ridge", "--solver", "nope"]])
def test_bad_names(words, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["tour", *words])
    assert stop.value.code == 2 and "named 'nope'. The" in capsys.readouterr().err


def test_a_closed_pipe():
    with subprocess.Popen(COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)

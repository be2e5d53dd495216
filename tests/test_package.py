"""The package as a whole."""

import subprocess
import sys


def test_import_loads_no_heavy_library():
    code = "import sys, convexml; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert "convexml" in loaded
    assert not loaded & {"sklearn", "matplotlib", "numba", "pandas"}

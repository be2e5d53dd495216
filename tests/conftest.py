"""Settings and fixtures that every test shares."""

from importlib.util import find_spec
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    """ECOS is optional. A test that needs it has it in its name or its parameters."""
    if "ecos" in item.name.lower() and not find_spec("ecos"):
        pytest.skip("ECOS is not installed")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which lies beside the checkout and not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder

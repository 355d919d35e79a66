import gc
import os
from pathlib import Path

import pytest

# Test files run side by side. Threads that spin while they wait would slow them all many times over.
os.environ["OMP_NUM_THREADS"] = "1"
# Ray gives its workers a low priority, so the other test files would starve them until a timeout ended the test.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
os.environ["HF_HUB_OFFLINE"] = "1"  # scripts/test has downloaded the models


def pytest_collection_finish():
    """By now torch and the other libraries are imported. Looking for garbage among them would take much of the time."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


def pytest_collection_modifyitems(items):
    """The slow files first, so that no core is left with one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("ray") is None)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which lies beside the checkout and is not part of it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def published():
    """The folder of a published model."""
    from models import folder_of

    return lambda name: Path(folder_of(name) or pytest.skip(f"{name} is not downloaded; scripts/test does that"))


@pytest.fixture
def without_reports(monkeypatch):
    """Studies end without writing report.html, which takes a third of a small study's time."""
    monkeypatch.setattr("msvr.tuning.commands.driver.write_report", lambda folder: None)

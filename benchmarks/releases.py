"""Earlier releases from the git history, as rivals in a benchmark."""

import importlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

from common import ROOT

#: The commits that released formats 1 and 2.
FIRST, SECOND = "c1ada56", "d7f9750"
_scratch = tempfile.TemporaryDirectory(prefix="msvr-releases-")


@cache
def _unpacked(commit: str) -> Path:
    """A folder that holds the release's package `msvr`."""
    command = ["git", "archive", commit, "algorithms", "datasets", "tuning"]
    archive = subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(Path(_scratch.name, commit, "msvr"), filter="data")
    subprocess.run([sys.executable, "-m", "compileall", "-q", Path(_scratch.name, commit)], check=True)
    return Path(_scratch.name, commit)


def environment(commit: str | None) -> dict[str, str]:
    """For a process that imports that release as `msvr`. None is the present code."""
    return dict(os.environ) | ({"PYTHONPATH": str(_unpacked(commit))} if commit else {})


def algorithms(commit: str, module: str) -> ModuleType:
    """A module of that release's `msvr.algorithms`, beside the present one in this process."""
    if commit not in sys.modules:
        sys.modules[commit] = ModuleType(commit)
        sys.modules[commit].__path__ = [str(_unpacked(commit) / "msvr")]
    return importlib.import_module(f"{commit}.algorithms.{module}")

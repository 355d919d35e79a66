"""Runs the `msvr` command as a user does."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

import pytest
import yaml

from msvr import tuning
from msvr.tuning import cli
from msvr.tuning.commands.tune import run_here

MSVR = str(Path(sys.executable).with_name("msvr"))
#: A study whose trials take a fraction of a second.
TINY = {
    "data": {"name": "planted", "blocks": 20, "items": 8, "dim": 4},
    "budget": {"trials": 8, "samples": 4000, "evaluations": 4},
    "space": {"blocks_per_step": 4, "samples_per_block": 4},
}
#: Training functions. A study sets the modules of its last `imports` aside, so these lie apart from all others.
FUNCTIONS = Path(__file__).with_name("functions") / "own_functions.py"


def function_study(name):
    metric = {"name": "error", "mode": "min"}
    return {"function": f"own_functions:{name}", "imports": FUNCTIONS.parent, "metric": metric}


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """An empty working directory. A trial of the user's code would take a while to mirror the checkout."""
    monkeypatch.chdir(tmp_path_factory.mktemp("project"))
    return Path.cwd()


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


def msvr(*arguments, code=0, timeout=300, **options):
    done = subprocess.run([MSVR, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == code, done.stderr
    return done


def in_process(*arguments, code=0):
    """Run a command as `msvr` does, without the seconds that a new process spends on imports."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["msvr", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        cli.main()
    assert (ending.value.code or 0) == code, err.getvalue()
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


def own_study(code, out="out", **study):
    """Write mine.py into the working directory, run a study of its `train` or of a command, and return its record."""
    Path("mine.py").write_text(dedent(code))
    defaults = {"metric": {"name": "e", "mode": "min"}, "space": {"x": 1}}
    run_here(defaults | ({} if "command" in study else {"function": "mine:train"}) | study, out)
    return tuning.load(out)

"""Runs the `msvr` command as a user does."""

import subprocess
import sys
from pathlib import Path

import yaml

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


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


def msvr(*arguments, code=0, timeout=300, **options):
    done = subprocess.run([MSVR, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == code, done.stderr
    return done

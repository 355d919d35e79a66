"""Where the time of a study goes. It starts Ray. Leave the machine otherwise idle."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from common import arguments, print_table, real_sets

from msvr.tuning.config import config_file

HEADER = ["study", "test score", "whole, s", "start-up", "steps", "evaluation", "waiting", "the end"]


def studies(data: Path) -> dict[str, dict[str, Any]]:
    sets = real_sets(data)
    wide = {"model": {"name": "mlp", "hidden": [512, 512]}, "budget": {"samples": 600_000, "full_runs": 3}}
    return {
        "letter": {"data": sets["letter"]},
        "medquad": {"data": sets["medquad"], "budget": {"trials": 8}},
        "ladder": {"data": sets["fashion-mnist"], **wide, "ladder": "auto"},
    }


def shares(study: dict[str, Any], out: Path) -> list[float]:
    """The seconds of `msvr tune`, and of its parts. What the workers do is divided by their number."""
    file = out.with_suffix(".yaml")
    file.write_text(config_file.dump(config_file.read(study)))
    command, began = [sys.executable, "-m", "msvr.tuning", "tune", file, "--out", out], time.time()
    subprocess.run(command, check=True, capture_output=True, cwd=out.parent)
    ended, rows, workers = time.time(), pd.read_parquet(out / "steps.parquet"), os.cpu_count() or 1
    stretches = rows.drop_duplicates(["pack", "began"])
    steps = rows.groupby(["trial", "seed"]).seconds.max().sum() / workers
    working = (stretches.ended - stretches.began).sum() / workers
    first, last = rows.began.min(), rows.ended.max()
    return [ended - began, first - began, steps, working - steps, last - first - working, ended - last]


def measured(data: Path, names: list[str], scratch: Path) -> Iterator[list[str]]:
    for name in names:
        out = scratch / name
        seconds = shares(studies(data)[name], out)
        test = pd.read_json(out / "summary.json", typ="series")["test"]
        yield [name, f"{test:.4f}", *(f"{x:.1f}" for x in seconds)]


if __name__ == "__main__":
    given = arguments(__doc__, "letter", "medquad", "ladder")
    with tempfile.TemporaryDirectory() as folder:
        print_table(HEADER, measured(given.data, given.only, Path(folder)))

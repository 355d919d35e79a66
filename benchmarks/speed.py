"""Every speed target, as ratios from one run. The studies start Ray. Leave the machine otherwise idle."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import steps
import torch
from common import ROOT, arguments, print_table, race, real_sets
from peers import learner
from steps import Row, row

from msvr.algorithms import Pack
from msvr.algorithms.models.dense import mlp
from msvr.tuning.config import config_file

MSVR = str(Path(sys.executable).with_name("msvr"))


def libauc_step() -> Iterator[Row]:
    problem = steps.ten_tasks(mlp, (784,), "cpu", hidden=[128])
    x, y = problem.data.x, problem.data.y.float()
    for update, mode in (("plain", "sgd"), ("adam", "adam")):
        model = torch.nn.Sequential(torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
        step = learner(model, 10, "libauc", {"lr": 1e-4, "mode": mode, "margin": 1.0, "epoch_decay": 2e-3})

        def theirs(step: Any = step) -> None:
            rows = torch.randint(len(x), (128,))
            step(x[rows], y[rows])

        times = race(Pack(problem, [replace(steps.SETTINGS, update=update)]).step, theirs)
        work = f"a `sox` step, `{update}`; MLP 784-128, 10 tasks, 128 rows"
        yield row(work, f"LibAUC's `MultiLabelAUCMLoss` with `PESG`, `{mode}`", *times, faster=3)


def watched(command: list[Any], log: Path) -> tuple[float, float, float]:
    """A command's seconds, its peak memory and that of its largest descendant, in GiB."""
    began, own, largest = time.perf_counter(), 0, 0
    with log.open("w") as output:
        process = psutil.Popen([*map(str, command)], stdout=output, cwd=ROOT / "benchmarks")
        while True:
            with suppress(psutil.TimeoutExpired):
                if code := process.wait(0.5):
                    raise RuntimeError(f"{command} ended with code {code}")
                return time.perf_counter() - began, own / 2**30, largest / 2**30
            with suppress(psutil.NoSuchProcess):
                own = max(own, process.memory_info().rss)
                largest = max([largest, *(child.memory_info().rss for child in process.children(recursive=True))])


def studies(data: dict[str, Any], scratch: Path, memory: list[list[str]]) -> Iterator[Row]:
    def ours(trials: int, samples: int) -> tuple[Path, float]:
        out, study = scratch / f"{trials}-{samples}", {"data": data, "model": {"name": "mlp", "hidden": [64]}}
        file = scratch / "letter.yaml"
        file.write_text(config_file.dump(config_file.read(study | {"budget": {"trials": trials, "samples": samples}})))
        seconds, driver, worker = watched([MSVR, "tune", file, "--out", out], scratch / "log")
        memory.append([f"{trials} trials of {samples:,} samples", f"{driver:.2f}", f"{worker:.2f}"])
        return out, seconds

    for loss, trials, target in (("libauc", 32, 6), ("cross-entropy", 256, 3)):
        out, seconds = ours(trials, 256_000)
        theirs = watched([sys.executable, "peers.py", loss, trials, out / "study.yaml"], scratch / "log")[0]
        quality = (
            json.loads((out / "summary.json").read_text())["val"],
            float((scratch / "log").read_text().split()[-1]),
        )
        work = f"a study on letter, {trials} trials of 256,000 samples: validation AUC {quality[0]:.4f}"
        against = (
            f"stock Tune round {'LibAUC' if loss == 'libauc' else 'softmax cross-entropy and Adam'}: {quality[1]:.4f}"
        )
        yield row(work, against, seconds, theirs, faster=target)
    ours(32, 1_024_000)


def start_up(scratch: Path) -> Iterator[Row]:
    (scratch / "bad.yaml").write_text("data: {name: digits}\nbudgte: {}\n")
    commands = [
        [MSVR, "--help"],
        [MSVR, "tune", str(scratch / "bad.yaml")],
        [sys.executable, "-c", "import torch, ray"],
    ]
    *times, imports = race(*(lambda c=c: subprocess.run(c, capture_output=True) for c in commands), rounds=3)
    for work, seconds in zip(("`msvr --help`", "an error in a study file"), times, strict=True):
        yield row(work, "importing torch and Ray", seconds, imports, at_most=1 / 3)


def main() -> None:
    given, memory = arguments(__doc__, "steps", "studies", "start-up"), []
    print(f"torch {torch.__version__}, {os.cpu_count()} cores\n")
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "steps": [libauc_step(), *(part("cpu") for part in steps.ON_ANY_DEVICE)],
            "studies": [studies(real_sets(given.data)["letter"], Path(folder), memory)],
            "start-up": [start_up(Path(folder))],
        }
        print_table(steps.HEADER, (line for name in given.only for part in parts[name] for line in part))
    if memory:
        print_table(["study on letter", "driver's peak, GiB", "largest worker's peak, GiB"], memory)


if __name__ == "__main__":
    main()

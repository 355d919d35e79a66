"""The example's training function in a study and under a stock Tuner; and `msvr status` on 5,000 trials.

Each search is a process of its own that starts its Ray, so start-up and the report are in its time.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from common import ROOT, arguments, print_table

from msvr.tuning.commands.tune import run_here

MSVR, ROUNDS = str(Path(sys.executable).with_name("msvr")), 3
STOCK = """
import sys; from pathlib import Path; from own_function import with_stock_tune
results = with_stock_tune(Path(sys.argv[1]), {options})
print("BEST", results.get_best_result(scope="all").metrics_dataframe["ap"].max())
"""


def timed(*command: object) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run([*map(str, command)], cwd=ROOT / "examples", capture_output=True, text=True, check=True)
    return time.perf_counter() - began, done.stdout


def search(options: str | None) -> tuple[float, float]:
    """The seconds and the best value of our study, or with `options` of a stock Tuner's."""
    with tempfile.TemporaryDirectory() as out:
        if options is None:
            seconds, _ = timed(MSVR, "tune", "own-function.yaml", "--out", out)
            return seconds, json.loads(Path(out, "summary.json").read_text())["val"]
        seconds, printed = timed(sys.executable, "-c", STOCK.format(options=options), out)
        return seconds, float(printed.partition("BEST")[2].split()[0])


def speed() -> None:
    rivals = {"msvr tune": None, "stock Tuner, reuse_actors": "reuse_actors=True, max_concurrent_trials=2"}
    rounds = [{name: search(options) for name, options in rivals.items()} for _ in range(ROUNDS)]
    found = {name: [median(each[name][i] for each in rounds) for i in (0, 1)] for name in rivals}
    found["stock Tuner, without"] = list(search("max_concurrent_trials=2"))  # once, since it is far behind
    ours = found["msvr tune"][0]
    rows = ([name, f"{seconds:.0f}", f"{seconds / ours:.2f}", f"{best:.3f}"] for name, (seconds, best) in found.items())
    print_table(["search", "seconds", "against ours", "best ap"], rows)


def square(config: dict[str, Any]) -> float:
    return float(config["x"] ** 2)


def status(out: Path) -> None:
    study = {"function": square, "metric": {"name": "y", "mode": "min"}, "space": {"x": {"low": 0.0, "high": 1.0}}}
    run_here(study | {"budget": {"trials": 5000}, "search": {"sampler": "random"}}, out)
    print(f"msvr status on 5,000 trials: {median(timed(MSVR, 'status', out)[0] for _ in range(9)):.2f} s")


if __name__ == "__main__":
    given = arguments(__doc__, "speed", "status")
    if "speed" in given.only:
        speed()
    if "status" in given.only:
        status(given.out.absolute() / "many-trials")

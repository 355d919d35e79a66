"""The example's training function in a study and under a stock Tuner; and what a trial costs beside its training.

Each search is a process of its own that starts its Ray, so start-up and the report are in its time.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import Any

import optuna
from common import ROOT, arguments, print_table

from msvr.tuning import tune
from msvr.tuning.commands.tune import run_here

MSVR, ROUNDS = str(Path(sys.executable).with_name("msvr")), 3
SETTINGS = "abc"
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
    with tempfile.TemporaryDirectory() as project, chdir(project):  # each trial would mirror the checkout
        run_here(study | {"budget": {"trials": 5000}, "search": {"sampler": "random"}}, out)
    print(f"msvr status on 5,000 trials: {median(timed(MSVR, 'status', out)[0] for _ in range(9)):.2f} s")


def ends_of_trials(code: str, trials: int, clock: Any, **study: Any) -> list[float]:
    """Tune a function of `SETTINGS` on one worker of a local Ray, and return the clock's time at each trial's end."""
    ends: list[float] = []
    study |= {"function": "mine:train", "metric": {"name": "y", "mode": "min"}, "budget": {"trials": trials}}
    study |= {"space": {name: {"low": -1.0, "high": 1.0} for name in SETTINGS}, "resources": {"workers": 1, "gpu": 0}}
    with tempfile.TemporaryDirectory() as project, chdir(project):
        Path("mine.py").write_text(code)
        tune(study, "out", callbacks=[lambda event: event["event"] == "trial_end" and ends.append(clock())])
    return ends


def isolation() -> None:
    code = "import torch\ndef train(c):\n    torch.optim.SGD(torch.nn.Linear(1, 1).parameters())\n    return c['a']"
    ends = ends_of_trials(code, 41, time.perf_counter, search={"sampler": "random"})
    print(f"a trial of a function that imports torch and does nothing: {(ends[-1] - ends[0]) / 40:.2f} s")


def driver(trials: int = 2000, last: int = 200) -> None:
    """Compare the CPU time that the driver and plain Optuna take for each of a large study's last trials."""
    ours = ends_of_trials("def train(c): return c['a'] ** 2 + c['b'] ** 2 + c['c'] ** 2", trials, time.process_time)
    plain: list[float] = []
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)).optimize(
        lambda trial: sum(trial.suggest_float(name, -1, 1) ** 2 for name in SETTINGS),
        trials,
        callbacks=[lambda *_: plain.append(time.process_time())],
    )
    ms = [1000 * (ends[-1] - ends[-1 - last]) / last for ends in (ours, plain)]
    print(f"at {trials:,} trials: the driver {ms[0]:.1f} ms, plain Optuna {ms[1]:.1f} ms; ratio {ms[0] / ms[1]:.2f}")


if __name__ == "__main__":
    given = arguments(__doc__, "speed", "isolation", "driver", "status")
    if "speed" in given.only:
        speed()
    if "isolation" in given.only:
        isolation()
    if "driver" in given.only:
        driver()
    if "status" in given.only:
        status(given.out.absolute() / "many-trials")

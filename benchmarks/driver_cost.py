"""The driver's CPU time for each trial, in a small and a large study on a local Ray, with packs of one.

Time is counted in all the driver's threads, from the first result to the last, without the sampler's share.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

from common import print_table

from msvr.tuning import tune
from msvr.tuning.search.ledger import Ledger
from msvr.tuning.search.samplers import LEARNERS, Sampler

#: Trials of one evaluation, which take the worker almost no time.
STUDY = {
    "data": {"name": "planted", "blocks": 8, "items": 4, "dim": 2},
    "methods": ["sox", "msvr-v2"],
    "rules": ["constant"],
    "space": {"blocks_per_step": 4, "samples_per_block": 4},
    "budget": {"samples": 100, "evaluations": 1},
    "search": {"sampler": "random", "pack": 1},
    "resources": {"workers": 1, "gpu": 0},
}
HEADER = ("trials", "driver, ms a trial", "one TPE proposal at the end, ms")


def measure(trials: int) -> tuple[float, float]:
    seen: dict[str, Any] = {"sampler": 0.0}
    record, propose = Ledger.record, Sampler.propose

    def timed_record(search: Ledger, *arguments: Any) -> Any:
        seen.setdefault("first", time.process_time())
        going_on = record(search, *arguments)
        seen.update(last=time.process_time(), search=search)
        return going_on

    def timed_propose(*arguments: Any) -> Any:
        began = time.thread_time()
        proposal = propose(*arguments)
        seen["sampler"] += time.thread_time() - began
        return proposal

    with (
        tempfile.TemporaryDirectory() as out,
        patch("msvr.tuning.commands.driver.write_report"),
        patch.object(Ledger, "record", timed_record),
        patch.object(Sampler, "propose", timed_propose),
    ):
        tune(STUDY, out, overrides=[f"budget.trials={trials}"])
    search = seen["search"]
    tpe, began = Sampler(LEARNERS["tpe"], search.strategy.goal, 0), time.process_time()
    for _ in range(10):
        tpe.propose(search.strategy.space, {}, search.journal.history(""))
    return (
        1000 * (seen["last"] - seen["first"] - seen["sampler"]) / trials,
        100 * (time.process_time() - began),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="*", default=[500, 5000])
    sizes, rows = parser.parse_args().trials, []
    for trials in sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            rows.append(fresh.submit(measure, trials).result())
    print_table(HEADER, ((f"{n:,}", *(f"{x:.1f}" for x in row)) for n, row in zip(sizes, rows, strict=True)))
    print(f"\nThe last costs {rows[-1][0] / rows[0][0]:.2f} times the first; the target is at most 2.")


if __name__ == "__main__":
    main()

"""Replays public sweeps of language models as a function to tune. It looks up the nearest run, and trains nothing."""

import csv
import math
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class Cell(NamedTuple):
    """A size at which the step size and the batch were swept."""

    weights: int
    tokens: int

    @property
    def work(self) -> int:
        return self.weights * self.tokens

    def __str__(self) -> str:
        return f"{self.weights / 1e6:,.0f}M weights, {self.tokens / 1e9:.3g}B tokens"


class Run(NamedTuple):
    lr: float
    batch: float
    loss: float


@cache
def sweeps(path: str) -> dict[Cell, list[Run]]:
    """Return the runs of each cell, the dearest cell first."""
    cells = defaultdict(list)
    with Path(path).open() as file:
        for row in csv.DictReader(file):
            cells[Cell(int(row["weights"]), int(row["tokens"]))].append(Run(*(float(row[key]) for key in Run._fields)))
    return dict(sorted(cells.items(), key=lambda item: -item[0].work))


def replay(config: dict[str, Any]) -> dict[str, float]:
    def distance(run: Run) -> float:
        return math.hypot(math.log(run.lr / config["lr"]), math.log(run.batch / config["batch"]))

    return {"loss": min(sweeps(config["sweeps"])[Cell(config["weights"], config["tokens"])], key=distance).loss}


def regret(path: str, cell: Cell, loss: float) -> float:
    """Return how far a loss lies above the cell's least, in percent."""
    return 100 * (loss / min(run.loss for run in sweeps(path)[cell]) - 1)

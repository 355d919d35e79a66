"""The default search for a loss on a few wide means, such as a covariance or a simulator's prices.

There a good estimate of the means needs far more rows than a good gradient does. So a corrected tracker with a long
memory wins, on small batches of every block. docs/when-it-pays.md has the evidence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from msvr.algorithms.engine.evaluator import Evaluator
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.statistics import StatisticsProblem
from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.problem import Problem, evaluating
from msvr.algorithms.schedules.costs import Planner

from ...config.domains import Range
from ...record.trial import Trial
from ...training.preflight import one_batch

#: The means are wide if one row feeds so many of their numbers.
WIDE = 8
#: With more blocks than this that have rows of their own, a step cannot draw them all.
MOST_BLOCKS = 256
METHODS, RULES = ("msvr-v1", "sox", "bsgd"), ("cosine-sqrt",)
PASSES = 600_000
#: The corrected methods' middle batch gives a run of about so many steps, within these numbers of rows.
STEPS, FEWEST_ROWS, MOST_ROWS = 1200, 32, 512
#: The largest step size under an update like Adam, for a model of up to so many weights. A larger one can win on
#: the study's own seed, and then fail on others.
LARGEST_LR, SMALL = 0.05, 100_000
#: The largest share of the trials that a method with no correction gets while it is behind.
TRAILING_SHARE = 1 / 8


def _rows_for_an_item(planner: Planner) -> float:
    """Return the samples that one more item of every block costs. That is about 1 if the blocks share their rows."""
    blocks = min(planner.problem.num_blocks, 4 * MOST_BLOCKS)
    return max(1, (planner.costs(blocks, 16, False).step - planner.costs(blocks, 8, False).step) / 8)


def _width(problem: Problem) -> int:
    """Return p, the numbers in a block's mean. If the problem raises, its trials will say why."""
    try:
        with evaluating(problem), Evaluator(problem).own_randomness():
            return int(torch.as_tensor(problem.inner(*one_batch(problem, 1, 4))).shape[-1])
    except Exception:
        return 0


@dataclass(frozen=True)
class WideMeans:
    """What the defaults need to know of such a problem."""

    rows_for_an_item: float

    @classmethod
    def of(cls, planner: Planner) -> "WideMeans | None":
        """Tell from its shape whether a problem is of this kind."""
        problem = planner.problem
        if isinstance(problem, Supervised | Planted) or problem.blocks_are_items:
            return None
        if problem.num_blocks > 4 * MOST_BLOCKS or (rows := _rows_for_an_item(planner)) > MOST_BLOCKS:
            return None
        is_wide = isinstance(problem, StatisticsProblem) or problem.num_blocks * _width(problem) >= WIDE * rows
        return cls(rows) if is_wide else None

    def sizes(self, samples: int, *, corrects: bool) -> list[int]:
        """Return the choices of B2, if the budget buys `sox` so many samples. With no correction they are larger."""
        rows = min(max(samples / 1.5 / STEPS, FEWEST_ROWS), MOST_ROWS)
        middle = max(4, 2 ** round(math.log2(rows / self.rows_for_an_item)))
        return [middle // 2, middle, 2 * middle] if corrects else [middle * 2**power for power in range(5)]


def corrects(method: str) -> bool:
    return method_named(method).tracker.corrects


def ranges(problem: Problem, *, adaptive: bool, corrected: bool) -> dict[str, Any]:
    """Return the domains that differ from those of any other problem. `adaptive` is true of an update like Adam."""
    weights = sum(p.numel() for p in problem.parameters() if p.requires_grad)
    largest = float(f"{LARGEST_LR * min(1, SMALL / weights) ** 0.5:.1g}")  # about as one over a network's width
    return {
        **({"lr": Range(low=float(f"{largest / 100:.1g}"), high=largest, log=True)} if adaptive else {}),
        "alpha": Range(low=0.02, high=0.5, log=True),
        "beta": Range(low=0.001, high=0.05, log=True) if corrected else Range(low=0.03, high=1.0, log=True),
        "gamma_scale": 1.0,
        "guards": True,
        "warmup": 0.05,
        "start": "average",
    }


def method_instead(drawn: str, leader: str, methods: Sequence[str], trials: Sequence[Trial]) -> str | None:
    """Name the method that should get a pack in place of the drawn one, if any should.

    The corrected methods get at least half of the trials, so that a poor first try cannot shut them out.
    """
    first = next(filter(corrects, methods), None)
    if first is None or corrects(drawn):
        return None
    if 2 * sum(corrects(trial.point["method"]) for trial in trials) < len(trials):
        return leader if corrects(leader) and leader in methods else first
    has_had_share = sum(trial.point["method"] == drawn for trial in trials) >= TRAILING_SHARE * len(trials)
    return leader if has_had_share and leader != drawn and leader in methods else None

"""Default budgets and ranges, fitted to the problem and the update."""

import math
from typing import Any

from msvr.algorithms.costs import Planner
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.supervised import Supervised, convolves
from msvr.algorithms.problem import Problem
from msvr.algorithms.rules import EXPONENTS

from ..config.domains import Range

TRIALS = 48
METHODS = ("sox", "msvr-v1", "msvr-v2", "msvr-v3")
PASSES = 30
#: Batches of shared rows are sized for a run of about so many steps.
STEPS = 1000
#: From this many weights on, a network takes smaller steps.
LARGE = 20_000
#: A pretrained network is trained briefly, in small batches, with a backbone that moves slowly.
FINE_TUNING_PASSES = 5
#: Further settings, by what is trained of such a network. A head often has more features than rows.
PRETRAINED: dict[str | None, dict[str, Any]] = {
    "whole": {"backbone_lr_scale": Range(low=0.003, high=0.3, log=True), "warmup": 0.1, "start": "lazy"},
    "head": {"weight_decay": Range(low=0.01, high=30.0, log=True)},
    None: {},
}


def _pretrained(problem: Problem) -> str | None:
    return problem.pretrained if isinstance(problem, Supervised) else None


def samples(problem: Problem) -> int:
    """About thirty passes over the data, within bounds that keep a first study short."""
    rows = problem.rows_per_pass or problem.num_blocks * (problem.items_per_block or 32)
    if _pretrained(problem) == "whole":
        return int(float(f"{max(FINE_TUNING_PASSES * rows, 2000):.2g}"))
    return int(float(f"{max(min(max(PASSES * rows, 100_000), 2_000_000), 4 * rows):.2g}"))


def updates(problem: Problem) -> list[str]:
    if isinstance(problem, Supervised):
        return ["adamw" if problem.pretrained else "adam"]
    return ["plain"] if isinstance(problem, Planted) else ["plain", "adam"]


def batches(planner: Planner, budget: int) -> tuple[list[int], list[int]]:
    """Choices of B1 and B2. They depend on what one more block costs."""
    problem = planner.problem
    m, cost = problem.num_blocks, planner.costs(min(problem.num_blocks, 4), 64, False).step
    shares = sorted({math.ceil(min(m, 1024) / part) for part in (2, 1)})
    if cost >= 128:  # each block has rows of its own
        return (shares, [16, 32, 64]) if m <= 32 else ([4, 8, 16], [4, 8, 16])
    rows = (
        32
        if _pretrained(problem) == "whole"
        else 2 ** round(math.log2(min(max(budget / STEPS, 128), 128 if convolves(problem) else 512)))
    )
    # Blocks that share their rows are free, unless each adds a row of its own.
    return shares if cost <= 64 else sorted({min(m, rows // part) for part in (4, 2)}), [rows // 2, rows, 2 * rows]


def ranges(problem: Problem, update: str) -> dict[str, Any]:
    supervised = isinstance(problem, Supervised)
    if update in ("adam", "amsgrad", "adamw"):
        large = sum(p.numel() for p in problem.parameters() if p.requires_grad) >= LARGE
        lr = (1e-4, 1e-2) if large else (3e-4, 3e-2) if supervised else (1e-4, 1e-1)
    elif update == "plain" and supervised:
        lr = (1e-2, 10.0)
    else:
        lr = (3e-3, 0.3) if isinstance(problem, Planted) else (1e-3, 1.0)
    return {
        "lr": Range(low=lr[0], high=lr[1], log=True),
        "alpha": Range(low=0.03 if supervised else 0.005, high=1.0, log=True),
        "beta": Range(low=0.04, high=0.5, log=True),
        "gamma_scale": Range(low=1e-3, high=1.0, log=True),
        "offset": Range(low=0.01, high=1.0, log=True),
        "stages": Range(low=2, high=6),
        "growth": [round(math.sqrt(2), 4), 2.0],
        **{name: Range(low=0.0, high=1.0 if name.endswith("c") else 1.5) for name in EXPONENTS},
        **PRETRAINED[_pretrained(problem)],
    }

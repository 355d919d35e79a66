"""The exponents that a ladder fits over batch shapes on planted, beside Theorem 3's. docs/benchmarks.md has the table.

A ladder's fit is drawn towards theory, so a plain least-squares fit through the same rungs stands next to it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from common import arguments, print_table

from msvr.tuning.commands.tune import run_here

SEEDS, AXES = range(3), {"blocks": "B1", "batch": "B2", "samples": "samples"}
#: B1, B2 and the steps of each rung. The last is the full size.
SHAPES = [(5, 4, 400), (20, 4, 500), (5, 16, 650), (2, 2, 800), (10, 8, 1000), (20, 8, 2000)]
*RUNGS, FULL = ({"blocks_per_step": b1, "samples_per_block": b2, "samples": b1 * b2 * t} for b1, b2, t in SHAPES)
STUDY = {
    "data": {"name": "planted"},
    "methods": "msvr-v2",
    "rules": "pl",
    "budget": {"samples": FULL["samples"], "full_runs": 40},
    "space": {key: FULL[key] for key in ("blocks_per_step", "samples_per_block")}
    | {"stages": 4, "growth": 2, "batch_growth": 1, "gamma_scale": 0.1},
    "ladder": RUNGS,
}


def rows(ladders: list[dict[str, Any]]) -> Iterator[list[object]]:
    for rate in ("lr", "alpha", "beta"):
        rungs = [rung for ladder in ladders for rung in ladder["rungs"][:-1] if rate in rung["good"]]
        sizes = np.log2([[*(rung["size"][axis] for axis in AXES), 2] for rung in rungs])
        plain = np.linalg.lstsq(sizes, np.log2([rung["good"][rate] for rung in rungs]))[0]
        for (axis, name), alone in zip(AXES.items(), plain, strict=False):
            fitted = ", ".join(f"{ladder['exponents'][rate][axis]:+.2f}" for ladder in ladders)
            yield [f"`{rate}`", name, f"{ladders[0]['theory'][rate][axis]:+.2f}", fitted, f"{alone:+.2f}"]


if __name__ == "__main__":
    out = arguments(__doc__).out / "exponents"
    ladders = [run_here(STUDY | {"seed": seed}, out / str(seed), workers=1)["ladder"] for seed in SEEDS]
    print_table(["rate", "grows with", "Theorem 3", "the ladder's, by seed", "least squares"], rows(ladders))

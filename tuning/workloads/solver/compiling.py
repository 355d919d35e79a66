"""Whether a study's run is long enough, and its step small enough, to repay the setting `compile`."""

from collections.abc import Sequence

from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.schedules.costs import Planner

from ...config import Shape

#: In so many steps, a compiled step saves more time than compiling it took. docs/benchmarks.md has the measurement.
FEWEST_STEPS = 30_000
#: With more weights times rows in a step, its time goes to matrix products, which compiling leaves as they are.
MOST_PRODUCTS = 2**24


def repays(planner: Planner, shapes: Sequence[Shape], samples: int) -> bool:
    """Tell whether compiling pays at every one of the `shapes`. It reads no clock, so that a study repeats."""
    problem = planner.problem
    in_memory = not isinstance(problem, Supervised) or problem.data.source is None
    if not (problem.broadcasts and in_memory):  # that leaves the linear model, the MLP and planted
        return False
    weights = sum(p.numel() for p in problem.parameters() if p.requires_grad)
    for shape in shapes:
        rows = planner.costs(shape.blocks_per_step, shape.samples_per_block, snapshots=False).step
        if (shape.samples or samples) < FEWEST_STEPS * rows or weights * rows > MOST_PRODUCTS:
            return False
    return True

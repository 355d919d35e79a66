"""Turns a budget in passes or in seconds into the samples that it buys a run, since a schedule is planned in those."""

import time
from bisect import bisect_right
from dataclasses import replace

from msvr.algorithms.engine.pack import Pack
from msvr.algorithms.errors import SettingError
from msvr.algorithms.problem import Problem, saved_buffers
from msvr.algorithms.schedules.costs import Planner
from msvr.algorithms.settings import Settings

from ..config.run import MAX_COUNT, RunBudget

#: A short run that takes at least this share of `budget.seconds` is timed.
TIMED_SHARE = 0.1


def samples_of(budget: RunBudget, problem: Problem, settings: Settings) -> int | None:
    """Return a run's length in samples. It is None if that follows from a target."""
    if budget.passes:
        return _within_passes(budget.passes, Planner(problem), settings)
    if budget.seconds:
        return _within_seconds(budget.seconds, problem, settings, budget.evaluations)
    return budget.samples


def _within_passes(passes: int, planner: Planner, settings: Settings) -> int:
    """Return the most samples whose run makes no more passes than these. A sample costs at least two."""

    def passes_of(samples: int) -> int:
        try:
            return planner.schedule(settings, samples=samples).passes
        except SettingError:  # the run is too short to plan; if all are, the pack says so
            return 0

    choices = range(max(1, passes // settings.passes_a_step), max(1, passes // 2) + 1)
    return choices[max(0, bisect_right(choices, passes, key=passes_of) - 1)]


def _within_seconds(seconds: float, problem: Problem, settings: Settings, evaluations: int) -> int:
    """Time a short run with the same settings on this machine, and scale it up."""
    short = replace(settings, changes=None, compile=False, cuda_graph=False)
    samples = fewest = _fewest_samples(Planner(problem), short, evaluations)
    taken = _timed(problem, short, samples)  # this first run also pays for what is done only once
    for _ in range(4):
        samples = max(fewest, min(int(1.2 * TIMED_SHARE * seconds / taken * samples), 100 * samples))
        taken = _timed(problem, short, samples)
        if taken >= TIMED_SHARE * seconds:
            break
    return min(max(fewest, int(samples * seconds / taken)), MAX_COUNT)


def _fewest_samples(planner: Planner, settings: Settings, evaluations: int) -> int:
    """Return about the shortest length at which a run can be planned."""
    samples = evaluations * planner.costs(settings.blocks_per_step, settings.samples_per_block, False).step
    while True:
        try:
            planner.schedule(settings, samples=samples).marks(evaluations)
            return samples
        except SettingError:
            if (samples := 2 * samples) > MAX_COUNT:
                raise


def _timed(problem: Problem, settings: Settings, samples: int) -> float:
    """Return the seconds that a run's steps take. The problem is left as it was."""
    buffers = {name: buffer.clone() for name, buffer in saved_buffers(problem).items()}
    pack, began = Pack(problem, [settings], samples=samples), time.perf_counter()
    for _ in range(pack.schedules[0].total_steps or 0):
        pack.step()
    pack.weights.now.sum().item()  # waits for a GPU
    taken = time.perf_counter() - began
    for name, buffer in saved_buffers(problem).items():
        buffer.copy_(buffers[name])
    return taken

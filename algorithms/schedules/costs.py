"""What the parts of a run cost on a given problem, in samples."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..errors import SettingError
from ..problem import Problem, device_of, overrides
from ..settings import Reference, Settings
from .schedule import Costs, Schedule


def batch_rows(problem: Problem, blocks: Tensor, batch: object, size: int) -> int:
    rows = problem.rows(blocks, batch)
    return len(blocks) * size if rows is None else int(rows)


def start_chunk(problem: Problem, b1: int, b2: int) -> int:
    """How many blocks share a batch in the start."""
    return min(problem.num_blocks, max(b1, problem.rows_per_chunk // b2))


def starts_lazily(problem: Problem, settings: Settings) -> bool:
    possible = not settings.parts.snapshots and settings.iterate == "last"
    return possible and (settings.start or problem.default_start) != "pass"


def measure_costs(problem: Problem, b1: int, b2: int, *, snapshots: bool) -> Costs:
    m = problem.num_blocks
    if b1 > m:
        raise SettingError(f"blocks_per_step is {b1}, but the problem has only {m} blocks (tasks); lower it")

    def rows(count: int) -> int:
        if count == 0 or not overrides(problem, "rows"):
            return count * b2
        if problem.blocks_are_items and count > b1:  # drawing so many would compare all of them with each other
            return max(count, rows(b1))
        blocks = torch.arange(count, device=device_of(problem))
        try:
            return batch_rows(problem, blocks, problem.sample(blocks, b2, torch.Generator()), b2)
        except SettingError:
            raise
        except Exception as error:
            raise SettingError(
                f"{type(problem).__name__} cannot draw {count} blocks of {b2} items: {error!r}"
            ) from error

    if snapshots:
        start = _pass_rows(problem, b2)
    else:
        chunk = start_chunk(problem, b1, b2)
        start = m // chunk * rows(chunk) + rows(m % chunk)
    return Costs(m=m, n=problem.items_per_block or start / m, start=start, step=rows(b1))


def _pass_rows(problem: Problem, b2: int) -> int:
    if problem.why_no_snapshots:
        raise SettingError(problem.why_no_snapshots)
    if not (
        overrides(problem, "full_pass") or (overrides(problem, "exact_inner") and overrides(problem, "exact_terms"))
    ):
        raise SettingError(
            f"a -v3 method needs {type(problem).__name__}.full_pass(), or exact_inner() and exact_terms()"
        )
    if problem.rows_per_pass is not None:
        return problem.rows_per_pass
    if overrides(problem, "full_pass") and (overrides(problem, "rows") or problem.items_per_block is None):
        return sum(batch_rows(problem, blocks, batch, b2) for blocks, batch in problem.full_pass())
    return problem.num_blocks * (problem.items_per_block or b2)


class Planner:
    """Makes schedules for one problem, and measures each batch shape once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._costs: dict[tuple[int, int, bool], Costs] = {}

    def costs(self, b1: int, b2: int, snapshots: bool) -> Costs:
        if (b1, b2, snapshots) not in self._costs:
            self._costs[b1, b2, snapshots] = measure_costs(self.problem, b1, b2, snapshots=snapshots)
        return self._costs[b1, b2, snapshots]

    def schedule(self, settings: Settings, *, samples: int | None = None, steps: int | None = None) -> Schedule:
        """The plan of the method's own steps, which follow those of a warm start."""
        for each in (settings, *(changed for _, changed in settings.changed())):  # this refuses too many blocks
            self.costs(each.blocks_per_step, each.samples_per_block, settings.parts.snapshots)
        lazy, reference = starts_lazily(self.problem, settings), settings.reference or Reference()
        if lazy and self.problem.default_start == "average":
            settings = replace(settings, start=settings.start or "average")

        def measure(b1: int, b2: int) -> Costs:
            drawn = min(b1, self.problem.num_blocks)  # a reference shape may come from other data
            costs = self.costs(drawn, b2, settings.parts.snapshots)
            return replace(costs, start=0) if lazy else costs

        own = measure(settings.blocks_per_step, settings.samples_per_block)
        if not settings.warm_start:
            return Schedule(settings, own, own, samples=samples, steps=steps, measure=measure)
        if not (length := steps or (samples or 0) // own.step):
            raise SettingError("warm_start needs the run's length; give steps or, to a Solver, samples")
        warm, rest = int(settings.warm_start * length), 1 - settings.warm_start
        shorter = {name: math.ceil(rest * x) for name in ("samples", "steps") if (x := getattr(reference, name))}
        settings = replace(settings, reference=replace(reference, **shorter))
        left = {"samples": samples and samples - warm * own.step, "steps": steps and steps - warm}
        return Schedule(settings, own, own, **left, warm_steps=warm, measure=measure)

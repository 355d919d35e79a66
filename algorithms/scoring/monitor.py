"""Measures a pack between steps, outside its budget and without touching its state."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..engine.pack import Pack
from ..problem import Problem, device_of, evaluating, has_exact_pass, mean_outer, overrides
from ..schedules.costs import batch_rows, start_chunk
from ..schedules.schedule import Schedule

# The fixed sample that stands in for an exact pass: at most so many blocks,
# until about so many chunks of rows have gone through the model.
SAMPLE_BLOCKS = 256
SAMPLE_CHUNKS = 8
# Where a user's `evaluate` gives the value, F is only a diagnostic. Its sample then takes this share of the run's
# samples, but at least so many rows, and has about so many items for each block.
DIAGNOSTIC_SHARE = 0.01
FEWEST_ROWS = 64
DIAGNOSTIC_ITEMS = 32


class Reading(NamedTuple):
    train_objective: float
    #: The mean over visited blocks of ‖u − g(w)‖². NaN during a warm start.
    tracker_error: float
    value: float


class _Sample(NamedTuple):
    """The blocks on which F is measured. Without an exact pass, batches of `size` are drawn until `rows` are spent."""

    blocks: Tensor
    size: int
    rows: int


def measure(pack: Pack, *, validate: bool = True, metric_only: bool = False) -> list[Reading]:
    """A reading for each member. Without `validate`, or a metric of the problem's own, the value is F.

    With `metric_only`, F and the tracker's error are NaN, unless F is the value.
    """
    problem = pack.problem
    has_metric = validate and overrides(problem, "evaluate")
    is_diagnostic = has_metric and not type(problem).evaluate.__module__.endswith(".objectives.supervised")
    sample = _small_sample(problem, pack.schedules[0]) if is_diagnostic else _full_sample(problem)
    blocks = sample.blocks

    def read(values: Sequence[Tensor], u: Tensor, visited: Tensor) -> list[Tensor]:
        pack.evaluator.reseed(0)
        if metric_only and has_metric:
            value = _metric(problem, "val")
            return [value * torch.nan, value * torch.nan, value]
        g, objective = _objective(problem, sample)
        value = _metric(problem, "val") if has_metric else objective
        errors = (u - g).where(visited, 0).double().square().sum(-1)
        return [objective, errors.mean(-1) / visited.double().mean((-2, -1)), value]

    warming = pack.t == 0 and pack.schedules[0].warm_steps > 0
    if not warming:
        pack.start()
    with evaluating(problem), pack.evaluator.own_randomness():
        u = pack.weights.now.new_full((len(pack), len(blocks), 1), torch.nan) if warming else pack.tracked(blocks)
        visited = pack.tracker.visited(blocks)
        visited = torch.ones_like(u[..., :1], dtype=torch.bool) if visited is None else visited
        columns = pack.evaluator.each(pack.weights.now, read, u, visited)
    return [Reading(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def score(problem: Problem, split: str, *, validate: bool = True) -> float:
    """The problem's metric at its own parameters. Without `validate`, or a metric of the problem's own, it is F."""
    with evaluating(problem), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if validate and overrides(problem, "evaluate"):
            return float(_metric(problem, split))
        return float(_objective(problem, _full_sample(problem))[1])


def _is_exact(problem: Problem) -> bool:
    return has_exact_pass(problem) and not problem.costly_pass


def _full_sample(problem: Problem) -> _Sample:
    if _is_exact(problem):
        blocks = torch.arange(problem.num_blocks)
    else:
        blocks = torch.randperm(problem.num_blocks, generator=torch.Generator().manual_seed(0))[:SAMPLE_BLOCKS]
    return _Sample(blocks.to(device_of(problem)), problem.items_per_reading, SAMPLE_CHUNKS * problem.rows_per_chunk)


def _small_sample(problem: Problem, schedule: Schedule) -> _Sample:
    """Return a sample that costs little beside the run. Runs with equal budgets get the same one."""
    full = _full_sample(problem)
    if _is_exact(problem) or overrides(problem, "sampled_inner"):
        return full
    rows = min(max(round(DIAGNOSTIC_SHARE * (schedule.budget or 0)), FEWEST_ROWS), full.rows)
    blocks = full.blocks[: max(1, rows // DIAGNOSTIC_ITEMS)]
    size = min(full.size, rows // len(blocks))
    return _Sample(blocks, size, rows - rows % (size * len(blocks)))


def _objective(problem: Problem, sample: _Sample) -> tuple[Tensor, Tensor]:
    """Return g of the sample's blocks, and F."""
    blocks = sample.blocks
    if _is_exact(problem):
        g = problem.exact_inner()
        return g, problem.exact_objective(g).double()
    g = problem.sampled_inner(blocks) if overrides(problem, "sampled_inner") else _sampled_inner(problem, sample)
    return g, mean_outer(problem, blocks, g).double()


def _metric(problem: Problem, split: str) -> Tensor:
    value = torch.as_tensor(problem.evaluate(split), dtype=torch.float64)
    return value if problem.broadcasts else value.reshape(())


def _sampled_inner(problem: Problem, sample: _Sample) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    rounds, rows, size = [], 0, sample.size
    while rows < sample.rows:
        pieces = []
        for part in sample.blocks.split(start_chunk(problem, 1, size)):
            batch = problem.sample(part, size, generator)
            pieces.append(problem.inner(part, batch))
            rows += max(size, batch_rows(problem, part, batch, size))
        rounds.append(torch.cat(pieces, -2))
    return torch.stack(rounds).mean(0)

"""A model's score on held-out rows, each task's, and how much it owes to the luck of those rows."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..rows import Rows
from .resampled import Resampler

RESAMPLES = 200
COUNTS_AT_ONCE = 2**20
#: A user's metric is shown about so many outputs at most. Beyond that, a resample has fewer rows, and the spread of
#: the resamples is narrowed to make up for it.
MOST_OUTPUTS = 200_000
FEWEST_ROWS = 500
OUTCOMES = ("y", "labelled", "time", "given_time", "event", "group", "sides")


class Assessment(NamedTuple):
    score: float
    #: The score on bootstrap resamples of the rows. They are the same resamples for every model, so they pair.
    resamples: list[float]
    #: For a metric that is a mean over tasks. NaN for a task with one class in these rows.
    tasks: list[float]


class Rarest(NamedTuple):
    """The fewest rows of any kind that a metric needs, such as 39 "positives"."""

    number: int
    kind: str


def rarest(kinds: Iterable[tuple[str, Tensor]], subjects: Tensor | None = None) -> Rarest:
    """Of a judge's `kinds_of_row`. Rows with one number in `subjects` count once."""
    counts = (
        Rarest(int(rows.sum()), kind)
        if subjects is None
        else Rarest(len(subjects[rows.cpu()].unique()), f"subjects with {kind}")
        for kind, rows in kinds
    )
    return min(counts, default=Rarest(0, "rows of each class"))


def quick_resamples(resampler: Resampler, subjects: Tensor) -> list[float]:
    """The score on each resample. Rows with one number in `subjects` are resampled together."""
    names, subject = subjects.unique(return_inverse=True)
    if len(names) == 1:
        return [torch.nan] * RESAMPLES
    generator, values = torch.Generator().manual_seed(0), []
    for group in torch.arange(RESAMPLES).split(max(8, COUNTS_AT_ONCE // len(subjects))):
        drawn = (torch.randint(len(names), (len(names),), generator=generator) for _ in group)
        counts = [each.bincount(minlength=len(names)).float().index_select(0, subject) for each in drawn]
        values += resampler(torch.stack(counts)).tolist()
    return values


def slow_resamples(
    judge: Callable[[Tensor, Rows], Tensor], outputs: Tensor, rows: Rows, score: float, subjects: Tensor
) -> list[float]:
    """As `quick_resamples`, for a metric of the user's, which is worked out anew on each."""
    sizes = subjects.unique(return_counts=True)[1]
    order, first = subjects.argsort(stable=True), sizes.cumsum(0) - sizes
    share = min(1.0, max(FEWEST_ROWS, MOST_OUTPUTS // len(outputs)) / len(rows))
    count, generator = max(1, round(share * len(sizes))), torch.Generator().manual_seed(0)
    values = torch.full((RESAMPLES,), torch.nan, dtype=torch.float64)
    for resample in range(RESAMPLES if len(sizes) > 1 else 0):
        drawn = torch.randint(len(sizes), (count,), generator=generator)
        lengths = sizes[drawn]
        starts = (first[drawn] - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
        index = order[starts + torch.arange(len(starts))].to(outputs.device)
        chosen = {name: None if (column := getattr(rows, name)) is None else column[index] for name in OUTCOMES}
        outcomes: Any = SimpleNamespace(**chosen)  # a metric reads nothing else of the rows
        with suppress(Exception):  # it may refuse a resample, as one without positives
            values[resample] = float(judge(outputs[:, index], outcomes))
    if count < len(sizes):
        values = score + (values - values.nanmean()) * (count / len(sizes)) ** 0.5
    return values.tolist()

"""A model's score on held-out rows, each task's, and how much it owes to the luck of those rows."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..rows import Rows

RESAMPLES = 200
#: A resample judges about so many outputs at most. Of more it draws fewer rows, and narrows its spread to match.
MOST_OUTPUTS = 200_000
FEWEST_ROWS = 5_000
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


def resampled_scores(
    judge: Callable[[Tensor, Rows], Tensor],
    outputs: Tensor,
    rows: Rows,
    score: float,
    *,
    by_row: Tensor | None = None,
    subjects: Tensor | None = None,
) -> list[float]:
    """The score on each resample. Rows with one number in `subjects` are resampled together.

    A metric that is a mean of values `by_row` is not worked out again. So in retrieval, all candidates stay.
    """

    def of_rows(index: Tensor) -> Tensor:
        if by_row is not None:
            return by_row[index].nanmean()
        index = index.to(outputs.device)
        chosen = {name: None if (column := getattr(rows, name)) is None else column[index] for name in OUTCOMES}
        outcomes: Any = SimpleNamespace(**chosen)  # a metric reads nothing else of the rows
        return judge(outputs[:, index], outcomes)

    most = MOST_OUTPUTS if by_row is not None else max(FEWEST_ROWS, MOST_OUTPUTS // len(outputs))
    subjects = torch.arange(len(rows)) if subjects is None else subjects
    return _bootstrap(of_rows, subjects, score, min(1.0, most / len(rows)))


def _bootstrap(judge: Callable[[Tensor], Tensor], subjects: Tensor, score: float, share: float) -> list[float]:
    sizes = subjects.unique(return_counts=True)[1]
    order, first = subjects.argsort(stable=True), sizes.cumsum(0) - sizes
    count, generator = max(1, round(share * len(sizes))), torch.Generator().manual_seed(0)
    values = torch.full((RESAMPLES,), torch.nan, dtype=torch.float64)
    for resample in range(RESAMPLES if len(sizes) > 1 else 0):
        drawn = torch.randint(len(sizes), (count,), generator=generator)
        lengths = sizes[drawn]
        starts = (first[drawn] - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
        with suppress(Exception):  # a user's metric may refuse a resample, as one without positives
            values[resample] = float(judge(order[starts + torch.arange(len(starts))]))
    if count < len(sizes):
        values = score + (values - values.nanmean()) * (count / len(sizes)) ** 0.5
    return values.tolist()

"""A model's score on held-out rows, each task's, and how much it owes to the luck of those rows."""

from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..objectives.supervised import Supervised
from ..problem import evaluating
from ..rows import Rows
from .retrieval import query_rows, retrieval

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


def assess(problem: Supervised, split: str, subjects: Tensor | None = None) -> Assessment:
    """Rows with one number in `subjects` are resampled together."""
    rows = problem.held_out[split]
    assert isinstance(rows, Rows)
    with evaluating(problem), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        outputs = problem.all_scores(rows)
        score = float(problem.judge(outputs, rows))
        tasks = problem.by_task(outputs, rows).tolist() if problem.metric in ("auc", "ap", "pauc") else []
        judge, most = _judge_of_rows(problem, outputs, rows)
        subjects = torch.arange(len(rows)) if subjects is None else subjects
        return Assessment(score, _bootstrap(judge, subjects, score, min(1.0, most / len(rows))), tasks)


def _judge_of_rows(problem: Supervised, outputs: Tensor, rows: Rows) -> tuple[Callable[[Tensor], Tensor], int]:
    """The metric of some rows, and how many it should be given at most. In retrieval, all candidates stay."""
    if problem.metric in ("ndcg", "recall"):
        a, b = outputs.chunk(2)
        values = torch.full((len(rows),), torch.nan, dtype=torch.float64)
        values[query_rows(len(rows))] = retrieval(a, b, rows.sides, problem.metric, vars(problem)["k"]).cpu()
        return lambda index: values[index].nanmean(), MOST_OUTPUTS

    def judge(index: Tensor) -> Tensor:
        index = index.to(outputs.device)
        chosen = {name: None if (column := getattr(rows, name)) is None else column[index] for name in OUTCOMES}
        outcomes: Any = SimpleNamespace(**chosen)  # a metric reads nothing else of the rows
        return problem.judge(outputs[:, index], outcomes)

    return judge, max(FEWEST_ROWS, MOST_OUTPUTS // len(outputs))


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

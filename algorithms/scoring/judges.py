"""A judge applies one metric to a model's (..., tasks, rows) outputs and the outcomes of those rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..rows import Rows
from . import metrics, resampled
from .resampled import Resampler
from .retrieval import query_rows, retrieval


@dataclass(frozen=True)
class Judge:
    max_fpr: float
    k: int
    #: Every row has exactly one of several labels.
    exclusive: bool

    def value(self, scores: Tensor, rows: Rows) -> Tensor:
        raise NotImplementedError

    def by_task(self, scores: Tensor, rows: Rows) -> Tensor | None:
        """For a metric that is a mean over tasks: (..., tasks). NaN for a task with one class in these rows."""
        return None

    def resampler(self, scores: Tensor, rows: Rows) -> Resampler | None:
        """The quick way to one model's value on many resamples, if the metric has one. It works on the CPU."""
        return None

    def by_chance(self, tasks: int, rows: Rows) -> float:
        """The value of a model that knows nothing, and so gives every row the same outputs."""
        return float(self.value(torch.zeros(tasks, len(rows), device=rows.x.device), rows))

    def kinds_of_row(self, rows: Rows) -> Iterator[tuple[str, Tensor]]:
        """Each kind of row that the metric needs enough of: a name in the plural, and which rows are of it."""
        if rows.y is not None:
            yield from _classes(rows)
        elif rows.event is not None:
            yield "events", rows.event
        else:
            yield "rows", torch.ones(len(rows), dtype=torch.bool)


def _classes(rows: Rows) -> Iterator[tuple[str, Tensor]]:
    """Of the tasks that have both, since a metric leaves out the others."""
    whose = " of one task" if rows.y.shape[1] > 1 else ""
    negative = ~rows.y if rows.labelled is None else ~rows.y & rows.labelled
    for positives, negatives in zip(rows.y.T, negative.T, strict=True):
        if positives.any() and negatives.any():
            yield f"positives{whose}", positives
            yield f"negatives{whose}", negatives


class RankingJudge(Judge):
    """For a metric of how each task ranks its positive rows among the others."""

    def ranked(self, scores: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def area(self, hits: Tensor, misses: Tensor) -> Tensor:
        raise NotImplementedError

    def resampler(self, scores: Tensor, rows: Rows) -> Resampler:
        labelled = None if rows.labelled is None else rows.labelled.T.cpu()
        return resampled.ranking(self.area, scores.cpu(), rows.y.T.cpu(), labelled)

    def value(self, scores: Tensor, rows: Rows) -> Tensor:
        return self.ranked(scores, rows.y.T) if rows.labelled is None else self.by_task(scores, rows).nanmean(-1)

    def by_task(self, scores: Tensor, rows: Rows) -> Tensor:
        values = scores.new_full(scores.shape[:-1], torch.nan, dtype=torch.float64)
        for task in range(scores.shape[-2]):
            own = slice(None) if rows.labelled is None else rows.labelled[:, task]
            if len(labels := rows.y[own, task]):
                values[..., task] = self.ranked(scores[..., task, None, :][..., own], labels[None])
        return values


class AUCJudge(RankingJudge):
    def ranked(self, scores: Tensor, labels: Tensor) -> Tensor:
        return metrics.roc_auc(scores, labels)

    def area(self, hits: Tensor, misses: Tensor) -> Tensor:
        return metrics.roc_area(hits, misses)


class PrecisionJudge(RankingJudge):
    def ranked(self, scores: Tensor, labels: Tensor) -> Tensor:
        return metrics.average_precision(scores, labels)

    def area(self, hits: Tensor, misses: Tensor) -> Tensor:
        return metrics.precision_area(hits, misses)


class PartialAUCJudge(RankingJudge):
    def ranked(self, scores: Tensor, labels: Tensor) -> Tensor:
        return metrics.partial_auc(scores, labels, self.max_fpr)

    def area(self, hits: Tensor, misses: Tensor) -> Tensor:
        return metrics.partial_area(hits, misses, self.max_fpr)


class ConcordanceJudge(Judge):
    def value(self, scores: Tensor, rows: Rows) -> Tensor:
        return metrics.concordance(scores[..., 0, :], rows.time, rows.event)

    def resampler(self, scores: Tensor, rows: Rows) -> Resampler:
        return resampled.concordance(scores[0].cpu(), rows.time.cpu(), rows.event.cpu())

    def kinds_of_row(self, rows: Rows) -> Iterator[tuple[str, Tensor]]:
        yield "events", rows.event


class AccuracyJudge(Judge):
    def value(self, scores: Tensor, rows: Rows) -> Tensor:
        labelled = None if rows.labelled is None else rows.labelled.T
        return metrics.accuracy(scores, rows.y.T, exclusive=self.exclusive, labelled=labelled)

    def resampler(self, scores: Tensor, rows: Rows) -> Resampler:
        labelled = None if rows.labelled is None else rows.labelled.T
        right, answers = metrics.right_answers(scores, rows.y.T, exclusive=self.exclusive, labelled=labelled)
        return resampled.worst_group(right.cpu(), answers.cpu(), torch.zeros(len(rows), dtype=torch.long))

    def by_chance(self, tasks: int, rows: Rows) -> float:
        """Return the accuracy of always giving the most common answer."""
        labelled = torch.ones_like(rows.y) if rows.labelled is None else rows.labelled
        lead = (rows.y & labelled).sum(0) - (~rows.y & labelled).sum(0)
        return float(self.value(lead[:, None].double().expand(-1, len(rows)), rows))

    def kinds_of_row(self, rows: Rows) -> Iterator[tuple[str, Tensor]]:
        yield "rows", torch.ones(len(rows), dtype=torch.bool)


class WorstGroupJudge(Judge):
    def value(self, scores: Tensor, rows: Rows) -> Tensor:
        labelled = None if rows.labelled is None else rows.labelled.T
        return metrics.worst_group_accuracy(scores, rows.y.T, rows.group, exclusive=self.exclusive, labelled=labelled)

    def resampler(self, scores: Tensor, rows: Rows) -> Resampler:
        labelled = None if rows.labelled is None else rows.labelled.T
        right, answers = metrics.right_answers(scores, rows.y.T, exclusive=self.exclusive, labelled=labelled)
        return resampled.worst_group(right.cpu(), answers.cpu(), rows.group.cpu())

    def by_chance(self, tasks: int, rows: Rows) -> float:
        """That of guessing. Always giving one answer can leave a group with no right one."""
        return 1 / tasks if self.exclusive else 0.5

    def kinds_of_row(self, rows: Rows) -> Iterator[tuple[str, Tensor]]:
        return (("rows of one group", rows.group == group) for group in rows.group.unique())


class RetrievalJudge(Judge):
    """The outputs are both embeddings of each pair, side by side."""

    gain: ClassVar[str]

    def _by_query(self, scores: Tensor, rows: Rows) -> Tensor:
        a, b = scores.chunk(2, -2)
        return retrieval(a, b, rows.sides, self.gain, self.k)

    def value(self, scores: Tensor, rows: Rows) -> Tensor:
        return self._by_query(scores, rows).mean(-1)

    def resampler(self, scores: Tensor, rows: Rows) -> Resampler:
        """The queries are resampled, and all candidates stay."""
        values = torch.full((len(rows),), torch.nan, dtype=torch.float64)
        values[query_rows(len(rows))] = self._by_query(scores, rows).cpu()
        return resampled.mean(values)

    def by_chance(self, tasks: int, rows: Rows) -> float:
        return super().by_chance(2, rows)  # the embeddings' size makes no difference

    def kinds_of_row(self, rows: Rows) -> Iterator[tuple[str, Tensor]]:
        yield "queries", torch.ones(len(rows), dtype=torch.bool)


class NDCGJudge(RetrievalJudge):
    gain = "ndcg"


class RecallJudge(RetrievalJudge):
    gain = "recall"


@dataclass(frozen=True)
class OwnJudge(Judge):
    """For a metric of the user's. `outcomes` gives what their function is shown of the rows."""

    metric: metrics.OwnMetric
    outcomes: Callable[[Rows], Tensor]

    def value(self, scores: Tensor, rows: Rows) -> Tensor:
        return self.metric.judge(scores, self.outcomes(rows))

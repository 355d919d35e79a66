"""Validation metrics, batched over members and tasks.

Scores are (..., tasks, rows) and labels (tasks, rows). A metric ranks the model's raw output, since a sigmoid
rounds large values into ties. It is the mean over the tasks that have both classes, and NaN if a score is.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

#: The most scores that are sorted at once.
CHUNK = 2**19
#: From the true and the false positives along a ROC curve, which begins at (0, 0), to its metric.
Area = Callable[[Tensor, Tensor], Tensor]


class OwnMetric(NamedTuple):
    """A user's `function(outputs, outcomes)`. Both are float tensors on the CPU, with a row for each row of data."""

    name: str
    mode: str
    function: Callable[[Tensor, Tensor], Any]

    def judge(self, scores: Tensor, outcomes: Tensor) -> Tensor:
        """A value for each member. One that has diverged gets NaN, and the function never sees it."""
        values = [
            float(self.function(h.T.contiguous(), outcomes.to(h, copy=True))) if h.isfinite().all() else torch.nan
            for h in scores.cpu().reshape(-1, *scores.shape[-2:])
        ]
        return torch.tensor(values, dtype=torch.float64).view(scores.shape[:-2])


def _task_chunks(scores: Tensor) -> list[slice]:
    size = max(1, CHUNK // scores[..., 0, :].numel())
    return [slice(first, first + size) for first in range(0, scores.shape[-2], size)]


def _per_task(function: Area, scores: Tensor, labels: Tensor) -> Tensor:
    """Apply `function(true positives, false positives)` to each task's ROC curve, and average.

    The curve has a point for each row, by falling score, after (0, 0). Tied rows all stand at their tie's end.
    """
    values = []
    for tasks in _task_chunks(scores):
        part, truth = scores[..., tasks, :], labels[tasks]
        ranked, order = part.contiguous().sort(-1, descending=True)
        hits = truth.expand_as(order).gather(-1, order).cumsum(-1, dtype=torch.float64)
        seen = torch.arange(1, part.shape[-1] + 1, device=part.device).expand_as(order)
        last = torch.ones_like(order, dtype=torch.bool)
        last[..., :-1] = ranked[..., :-1] != ranked[..., 1:]
        seen = seen.where(last, part.shape[-1]).flip(-1).cummin(-1).values.flip(-1)
        hits = hits.gather(-1, seen - 1)
        values.append(function(pad(hits, (1, 0)), pad(seen - hits, (1, 0))))
    return _macro(torch.cat(values, -1), scores, labels)


def _macro(values: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    usable = labels.any(-1) & ~labels.all(-1)
    mean = values.where(usable, 0).sum(-1) / usable.sum()
    return mean.where(~scores.isnan().flatten(-2).any(-1), torch.nan)


def roc_auc(scores: Tensor, labels: Tensor) -> Tensor:
    """Sorts only the rarer class of each task, and counts the rows of that class that each other row beats."""
    flipped = 2 * labels.sum(-1, keepdim=True) > labels.shape[-1]
    rare = labels ^ flipped
    counts = rare.sum(-1)
    index = rare.to(torch.int8).argsort(descending=True, stable=True)[:, : max(1, int(counts.max()))]
    values = []
    for tasks in _task_chunks(scores):
        part, places, own = scores[..., tasks, :].contiguous(), index[tasks], rare[tasks]
        ranked = part.gather(-1, places.expand(*part.shape[:-1], -1)).where(own.gather(-1, places), torch.inf)
        ranked = ranked.sort(-1).values
        doubled = torch.searchsorted(ranked, part, out_int32=True)
        doubled += torch.searchsorted(ranked, part, out_int32=True, right=True).minimum(counts[tasks, None].int())
        values.append(doubled.masked_fill_(own, 0).sum(-1))
    beaten = torch.cat(values, -1).double() / (2 * counts * (labels.shape[-1] - counts))
    return _macro(beaten.where(flipped[:, 0], 1 - beaten), scores, labels)


def roc_area(hits: Tensor, misses: Tensor) -> Tensor:
    return (misses.diff() * (hits[..., :-1] + hits[..., 1:])).sum(-1) / (2 * hits[..., -1] * misses[..., -1])


def partial_area(hits: Tensor, misses: Tensor, max_fpr: float) -> Tensor:
    tpr, fpr = hits / hits[..., -1:], misses / misses[..., -1:]
    width = fpr.clamp(max=max_fpr).diff()
    rise = tpr.diff() * (width / fpr.diff()).nan_to_num()
    raw, chance = (width * (tpr[..., :-1] + rise / 2)).sum(-1), max_fpr**2 / 2
    return (1 + (raw - chance) / (max_fpr - chance)) / 2


def precision_area(hits: Tensor, misses: Tensor) -> Tensor:
    return (hits.diff() * (hits / (hits + misses).clamp_(min=1))[..., 1:]).sum(-1) / hits[..., -1]


def partial_auc(scores: Tensor, labels: Tensor, max_fpr: float) -> Tensor:
    """The area under the ROC curve up to `max_fpr`, standardised as scikit-learn does: ½ is chance, 1 is perfect."""
    return _per_task(partial(partial_area, max_fpr=max_fpr), scores, labels)


def average_precision(scores: Tensor, labels: Tensor) -> Tensor:
    return _per_task(precision_area, scores, labels)


class Level(NamedTuple):
    """The rows in aligned runs of one length, a power of two, and within each run by rising risk."""

    order: Tensor
    #: For each event: whether one such run is among the rows that it is compared with; and as places in `order`, where
    #: that run begins, where its lower risks end, and where its equal ones do.
    counts: Tensor
    first: Tensor
    below: Tensor
    through: Tensor


def comparisons(risk: Tensor, time: Tensor, event: Tensor) -> tuple[Tensor, Tensor, Iterator[Level]]:
    """The rows by falling time; for each event, how many of the first of them it is compared with; and the levels.

    Those first rows are one aligned run for each bit of their number.
    """
    order = event.to(torch.int8).argsort(stable=True)
    order = order[time[order].argsort(descending=True, stable=True)]  # at one time, the censored come first
    risk, time, event = risk[..., order].contiguous(), time[order], event[order]
    rows = len(time)
    position = torch.arange(rows, device=time.device)
    opens = torch.ones_like(event)
    opens[1:] = (time[1:] != time[:-1]) | (event[1:] != event[:-1])
    prefix = position.where(opens, 0).cummax(0).values[event]
    rank = torch.searchsorted(risk.sort(-1).values, risk)

    def level(bit: int) -> Level:
        keys, places = ((position >> bit) * (rows + 1) + rank).sort(-1)
        run = (prefix >> bit) - 1
        wanted = run * (rows + 1) + rank[..., event]
        below, through = (torch.searchsorted(keys, wanted, right=right) for right in (False, True))
        return Level(places, ((prefix >> bit) & 1).bool(), run << bit, below, through)

    return order, prefix, map(level, range(rows.bit_length()))


def concordance(risk: Tensor, time: Tensor, event: Tensor) -> Tensor:
    """Harrell's index for (..., rows) risks, in O(n log² n). Tied risks count a half.

    An event is compared with every row that outlasts it, and with those censored at the same time.
    """
    _, prefix, levels = comparisons(risk, time, event)
    doubled = torch.stack([((x.below + x.through - 2 * x.first) * x.counts).sum(-1) for x in levels]).sum(0)
    return (doubled.double() / (2 * prefix.sum())).where(~risk.isnan().any(-1), torch.nan)


def right_answers(scores: Tensor, labels: Tensor, *, exclusive: bool, labelled: Tensor | None) -> tuple[Tensor, Tensor]:
    """For each row: how many of its answers are right, and how many it has."""
    if exclusive:
        right = (scores.argmax(-2) == labels.to(torch.int8).argmax(0)).double()
    elif labelled is None:
        right = ((scores > 0) == labels).double().mean(-2)
    else:
        right = (((scores > 0) == labels) & labelled).double().sum(-2)
    return right, right.new_ones(right.shape[-1]) if labelled is None else labelled.sum(0).double()


def accuracy(scores: Tensor, labels: Tensor, *, exclusive: bool, labelled: Tensor | None = None) -> Tensor:
    """The share of right answers. If `exclusive`, the highest score names a row's class.

    Otherwise each label of a row is one answer, which is yes for a score above 0.
    """
    right, answers = right_answers(scores, labels, exclusive=exclusive, labelled=labelled)
    return (right.sum(-1) / answers.sum()).where(~scores.isnan().flatten(-2).any(-1), torch.nan)


def worst_group_accuracy(
    scores: Tensor, labels: Tensor, group: Tensor, *, exclusive: bool, labelled: Tensor | None = None
) -> Tensor:
    """The lowest `accuracy` of any group of rows."""
    right, answers = right_answers(scores, labels, exclusive=exclusive, labelled=labelled)
    sizes = group.bincount(answers)
    by_group = right.new_zeros((*right.shape[:-1], len(sizes))).index_add_(-1, group, right) / sizes
    return by_group.where(sizes > 0, 1).amin(-1).where(~scores.isnan().flatten(-2).any(-1), torch.nan)

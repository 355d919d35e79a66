"""Validation metrics, batched over members and tasks.

Scores are (..., tasks, rows) and labels (tasks, rows). A metric ranks the model's raw output, since a sigmoid
rounds large values into ties. It is the mean over the tasks that have both classes, and NaN if a score is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

#: The most scores that are sorted at once.
CHUNK = 2**19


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


def _per_task(function: Callable[[Tensor, Tensor], Tensor], scores: Tensor, labels: Tensor) -> Tensor:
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


def partial_auc(scores: Tensor, labels: Tensor, max_fpr: float) -> Tensor:
    """The area under the ROC curve up to `max_fpr`, standardised as scikit-learn does: ½ is chance, 1 is perfect."""

    def area(hits: Tensor, misses: Tensor) -> Tensor:
        tpr, fpr = hits / hits[..., -1:], misses / misses[..., -1:]
        width = fpr.clamp(max=max_fpr).diff()
        rise = tpr.diff() * (width / fpr.diff()).nan_to_num()
        raw, chance = (width * (tpr[..., :-1] + rise / 2)).sum(-1), max_fpr**2 / 2
        return (1 + (raw - chance) / (max_fpr - chance)) / 2

    return _per_task(area, scores, labels)


def average_precision(scores: Tensor, labels: Tensor) -> Tensor:
    def area(hits: Tensor, misses: Tensor) -> Tensor:
        return (hits.diff() * (hits / (hits + misses))[..., 1:]).sum(-1) / hits[..., -1]

    return _per_task(area, scores, labels)


def concordance(risk: Tensor, time: Tensor, event: Tensor) -> Tensor:
    """Harrell's index for (..., rows) risks, in O(n log² n). Tied risks count a half.

    An event is compared with every row that outlasts it, and with those censored at the same time.
    """
    order = event.to(torch.int8).argsort(stable=True)
    order = order[time[order].argsort(descending=True, stable=True)]  # at one time, the censored come first
    risk, time, event = risk[..., order].contiguous(), time[order], event[order]
    rows = len(time)
    position = torch.arange(rows, device=time.device)
    opens = torch.ones_like(event)
    opens[1:] = (time[1:] != time[:-1]) | (event[1:] != event[:-1])
    prefix = position.where(opens, 0).cummax(0).values[event]  # an event is compared with the rows before this
    rank = torch.searchsorted(risk.sort(-1).values, risk)
    own = rank[..., event]
    doubled = torch.zeros_like(own)
    for level in range(rows.bit_length()):  # a prefix is one aligned run of rows for each of its bits
        keys = ((position >> level) * (rows + 1) + rank).sort(-1).values
        run = (prefix >> level) - 1
        wanted = run * (rows + 1) + own
        below = torch.searchsorted(keys, wanted) + torch.searchsorted(keys, wanted, right=True)
        doubled += (below - 2 * (run << level)) * ((prefix >> level) & 1)
    return (doubled.sum(-1).double() / (2 * prefix.sum())).where(~risk.isnan().any(-1), torch.nan)


def worst_group_accuracy(
    scores: Tensor, labels: Tensor, group: Tensor, *, exclusive: bool, labelled: Tensor | None = None
) -> Tensor:
    """If `exclusive`, the highest score names a row's class. Otherwise each score above 0 names a label."""
    if exclusive:
        right = (scores.argmax(-2) == labels.to(torch.int8).argmax(0)).double()
    elif labelled is None:
        right = ((scores > 0) == labels).double().mean(-2)
    else:
        right = (((scores > 0) == labels) & labelled).double().sum(-2)
    sizes = group.bincount(None if labelled is None else labelled.sum(0).double())
    accuracy = right.new_zeros((*right.shape[:-1], len(sizes))).index_add_(-1, group, right) / sizes
    return accuracy.where(sizes > 0, 1).amin(-1).where(~scores.isnan().flatten(-2).any(-1), torch.nan)

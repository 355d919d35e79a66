"""The metrics on bootstrap resamples. Each sorts the outputs once, and gives a function of the resamples.

That function takes (resamples, rows) counts of how often each row was drawn, and returns a value for each resample.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from .metrics import Area, comparisons

Resampler = Callable[[Tensor], Tensor]


def _bucket_sums(bucket: Tensor, buckets: int) -> Callable[[Tensor], Tensor]:
    """From (rows, resamples) counts to (buckets, resamples) sums. A row whose bucket is −1 is left out."""
    order, sizes = bucket.int().argsort(stable=True).int(), (bucket + 1).bincount(minlength=buckets + 1)
    order, firsts = order[sizes[0] :], (sizes[1:].cumsum(0) - sizes[1:]).int()
    return lambda counts: embedding_bag(order, counts, firsts, mode="sum")


def _curves(scores: Tensor, positive: Tensor, labelled: Tensor | None) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """One task's ROC curves. They turn only at the score of a positive, so all rows between two such are one bucket."""
    levels = scores[positive].neg().unique()
    above, reached = (torch.searchsorted(levels, scores.neg().contiguous(), right=right) for right in (False, True))
    # For each level: the negatives above it, the negatives at it, and the positives at it.
    bucket = 3 * above + (reached - above) + positive
    sums = _bucket_sums(bucket if labelled is None else bucket.where(labelled, -1), 3 * len(levels) + 3)

    def curves(counts: Tensor) -> tuple[Tensor, Tensor]:
        between, tied, found = sums(counts).unflatten(0, (-1, 3)).permute(1, 2, 0)
        steps = (torch.zeros_like(found), found), (between, tied)
        hits, misses = (pad(torch.stack(each, -1).flatten(1), (1, 0)).cumsum(1, dtype=torch.float64) for each in steps)
        return hits, misses

    return curves


def ranking(area: Area, scores: Tensor, labels: Tensor, labelled: Tensor | None) -> Resampler:
    """The mean `area` of the tasks that have both classes in a resample. The tensors are (tasks, rows)."""
    tasks = [_curves(scores[i], labels[i], None if labelled is None else labelled[i]) for i in range(len(scores))]

    def values(counts: Tensor) -> Tensor:
        by_row, areas = counts.T.contiguous(), []
        for hits, misses in (curves(by_row) for curves in tasks):
            areas.append(area(hits, misses).where(hits[:, -1] * misses[:, -1] > 0, torch.nan))
        return torch.stack(areas).nanmean(0)

    return values


def concordance(risk: Tensor, time: Tensor, event: Tensor) -> Resampler:
    order, prefix, levels = comparisons(risk, time, event)
    events = order[event[order]]
    # For each level: the rows in its order, and for the events that it counts for, three places in that order.
    kept = []
    for level in levels:
        places = torch.stack([level.first, level.below, level.through])[:, level.counts]
        kept.append((order[level.order].int(), events[level.counts].int(), places.int()))

    def values(counts: Tensor) -> Tensor:
        def running(rows: Tensor) -> Tensor:
            return pad(counts.index_select(1, rows), (1, 0)).cumsum(1, dtype=torch.int32)

        doubled = torch.zeros(len(counts), dtype=torch.float64)
        for rows, own, places in kept:
            first, below, through = running(rows).index_select(1, places.flatten()).view(len(counts), 3, -1).unbind(1)
            doubled += ((below + through - 2 * first) * counts.index_select(1, own).double()).sum(1)
        return doubled / (2 * (running(order)[:, prefix] * counts[:, events].double()).sum(1))

    return values


def worst_group(right: Tensor, answers: Tensor, group: Tensor) -> Resampler:
    """From each row's right answers, and the answers that it was asked for."""

    def values(counts: Tensor) -> Tensor:
        empty = torch.zeros(len(counts), int(group.max()) + 1, dtype=torch.float64)
        hits, sizes = (empty.index_add(1, group, counts * each) for each in (right, answers))
        return (hits / sizes).where(sizes > 0, 1).amin(1)

    return values


def mean(by_row: Tensor) -> Resampler:
    """Of the rows' values that are not NaN."""
    return lambda counts: (counts.double() @ by_row.nan_to_num()) / (counts.double() @ by_row.isfinite().double())

"""Means with intervals, and the variances that go into them.

A score varies for three reasons: with the seed, with the held-out rows, and with the search that found its config.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95
#: A bootstrap's variance is an estimate too, and with a rare class it rests on few rows.
ROW_FREEDOM = 30
#: The variance of a lone search is read from this share of its trials, those next behind the best.
RUNNERS_UP = 0.2
#: Trials share a seed and learn from one another, so more runners-up than this say little more.
MOST_RUNNERS_UP = 3
#: A trial was no contender if it lies so many times further behind its best than a close runner-up does.
NO_CONTENDER = 20
#: What a claim about an objective or a method needs: trials on each side, and test rows of the rarest kind.
#: The trials are as many as a default study's first pack, which covers the baseline's range of lr.
FEWEST_TRIALS = 6
FEWEST_ROWS = 10
#: A comparison averages over seeds, and its intervals allow for few rows, so it needs fewer.
FEWEST_ROWS_TO_COMPARE = 3
#: For each seed, a model's score on every resample of the test rows.
Resamples = Mapping[int, Sequence[float]]


class Variance(NamedTuple):
    """A variance of a score, and the degrees of freedom with which it was estimated."""

    variance: float
    freedom: float


def half_width(sources: Iterable[Variance], level: float = LEVEL) -> float:
    """Return half of Student's interval for a sum of variances, with Satterthwaite's degrees of freedom."""
    parts = [source for source in sources if source.variance]
    if not (total := sum(part.variance for part in parts)):
        return 0.0
    freedom = 1 / sum((part.variance / total) ** 2 / part.freedom for part in parts)
    return float(stdtrit(freedom, (1 + level) / 2)) * math.sqrt(total)


def interval(values: Sequence[float], *more: Variance, level: float = LEVEL) -> dict[str, Any]:
    """Return the mean of the values and its interval, which also covers `more` variances. It needs two values."""
    count, mean = len(values), fmean(values) if values else math.nan
    half = half_width([Variance(stdev(values) ** 2 / count, count - 1), *more], level) if count > 1 else math.nan
    return {"mean": mean, "low": mean - half, "high": mean + half, "n": count}


def paired(
    first: Mapping[int, float], second: Mapping[int, float], resamples: tuple[Resamples, Resamples] | None = None
) -> dict[str, Any]:
    """Return the interval of first − second over the seeds that both have, and over the rows if given `resamples`."""
    seeds = [seed for seed in first if seed in second]
    rows = [np.subtract(resamples[0][seed], resamples[1][seed]) for seed in seeds] if resamples else []
    return interval([first[seed] - second[seed] for seed in seeds], row_variance(rows))


def within(found: dict[str, Any], lowest: float, highest: float) -> dict[str, Any]:
    """Cut an interval off at the values that are possible."""
    return found | {end: float(np.clip(found[end], lowest, highest)) for end in ("low", "high")}


def row_variance(runs: Sequence[Any], rarest: float = math.inf) -> Variance:
    """Return the variance of the mean over runs, each given as its score on every resample of the rows.

    `rarest` counts the rarest kind of row, since a bootstrap of n rows finds only (n − 1)/n of their variance.
    """
    means = np.mean(runs, axis=0) if len(runs) else np.zeros(0)
    finite, rarest = means[np.isfinite(means)], max(2, rarest)
    variance = float(finite.var(ddof=1)) if len(finite) > 1 else 0.0
    return Variance(variance / (1 - 1 / rarest), min(ROW_FREEDOM, rarest - 1))


def gaps_behind_best(complete: Sequence[float], pruned: Sequence[float], mode: str) -> list[float]:
    """Return how far each other trial of a search lies from its best complete one, the nearest first.

    Pruned trials count too. Otherwise a bad trial that ended before pruning could act would pass for a runner-up.
    """
    if not complete:
        return []
    best, *others = sorted(complete, reverse=mode == "max")
    return sorted(abs(value - best) for value in (*others, *pruned))


def search_variance(complete: Sequence[float], pruned: Sequence[float], mode: str) -> Variance | None:
    """Estimate how far another search, with other draws and another seed, would end from this one's best value.

    That is taken to be as far as the runners-up ended from it. The result is None if there is no runner-up.
    """
    gaps = gaps_behind_best(complete, pruned, mode)[: max(2, int(RUNNERS_UP * (len(complete) + len(pruned))))]
    return Variance(fmean(gap**2 for gap in gaps), min(len(gaps), MOST_RUNNERS_UP)) if gaps else None


def tuning_variance(searches: Sequence[Sequence[float]], seed_spread: float, room: float = math.inf) -> Variance | None:
    """Estimate how much the difference between two tuned rivals would vary, if both were tuned again.

    Each search is given by its `gaps_behind_best`. A search whose runners-up lie close to its best has found what
    there is to find. The k-th squared gap counts 1/k, a choice made by simulation (docs/search.md). No gap counts
    for more than the `room` that the metric leaves for a gain. The result is None if there is no runner-up.
    """
    if not (closest := [gaps[0] for gaps in searches if gaps]):
        return None
    limit = NO_CONTENDER * max(seed_spread, min(closest))
    runners_up = [(k, gap) for gaps in searches for k, gap in enumerate(gaps[:MOST_RUNNERS_UP], 1) if gap <= limit]
    return Variance(2 * fmean(min(gap, room) ** 2 / k for k, gap in runners_up), len(runners_up))

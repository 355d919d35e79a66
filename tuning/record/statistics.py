"""Means with intervals, and whether one rival clearly beats the others.

A score owes something to three kinds of luck: that of the held-out rows, of the seed, and of the search.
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
#: The luck of a search is read from this share of its trials, those next behind the best.
RUNNERS_UP = 0.2
#: Trials share a seed and learn from one another, so many runners-up say little more than a few.
SEARCH_FREEDOM = 3
#: What a claim about an objective or a method needs: trials on each side, and test rows of the rarest kind.
#: The trials are as many as a default study's first pack, which covers the baseline's range of lr.
FEWEST_TRIALS = 6
FEWEST_ROWS = 10
#: A comparison averages over seeds, and its intervals allow for few rows, so it needs fewer.
FEWEST_ROWS_TO_COMPARE = 3

#: For each seed, a score on each bootstrap resample of the held-out rows.
Resamples = Mapping[int, Sequence[float]]


class Variance(NamedTuple):
    """A variance of a score, and the degrees of freedom with which it was estimated."""

    variance: float
    freedom: float


def half_width(lucks: Iterable[Variance]) -> float:
    """Of Student's interval for independent kinds of luck together, with Satterthwaite's degrees of freedom."""
    parts = [luck for luck in lucks if luck.variance]
    if not (total := sum(luck.variance for luck in parts)):
        return 0.0
    freedom = 1 / sum((luck.variance / total) ** 2 / luck.freedom for luck in parts)
    return float(stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(total)


def row_variance(runs: Sequence[Any], rarest: float = math.inf) -> Variance:
    """Of the mean over runs, each given as its score on every resample. `rarest` counts the rarest kind of row."""
    means = np.mean(runs, axis=0) if len(runs) else np.zeros(0)
    finite, rarest = means[np.isfinite(means)], max(2, rarest)
    variance = float(finite.var(ddof=1)) if len(finite) > 1 else 0.0
    return Variance(
        variance / (1 - 1 / rarest), min(ROW_FREEDOM, rarest - 1)
    )  # a bootstrap of n rows has (n − 1)/n of it


def search_variance(complete: Sequence[float], pruned: Sequence[float], mode: str) -> Variance | None:
    """How far another search, with other draws and another seed, might end from this one's best validation value.

    That is taken to be as far as the runners-up ended from it. A pruned trial had less training, so it stands in
    only where no second trial is complete. None if there is no runner-up.
    """
    values = sorted(complete, reverse=mode == "max")
    if len(values) == 1:
        values += sorted(pruned, reverse=mode == "max")[:1]
    runners_up = values[1 : 1 + max(2, int(RUNNERS_UP * (len(complete) + len(pruned))))]
    if not runners_up:
        return None
    return Variance(fmean((value - values[0]) ** 2 for value in runners_up), min(len(runners_up), SEARCH_FREEDOM))


def interval(values: Sequence[float], *more: Variance) -> dict[str, Any]:
    """The mean over seeds and its interval, which needs two values, and covers `more` kinds of luck too."""
    count, mean = len(values), fmean(values) if values else math.nan
    half = math.nan
    if count > 1 and any(luck.variance for luck in more):
        half = half_width([Variance(stdev(values) ** 2 / count, count - 1), *more])
    elif count > 1:
        half = float(stdtrit(count - 1, (1 + LEVEL) / 2)) * stdev(values) / math.sqrt(count)
    return {"mean": mean, "low": mean - half, "high": mean + half, "n": count}


def paired(
    first: Mapping[int, float],
    second: Mapping[int, float],
    resamples: tuple[Resamples, Resamples] | None = None,
    searches: Sequence[Variance] = (),
    rarest: float = math.inf,
) -> dict[str, Any]:
    """The interval of first − second, over the seeds that both have, and over the rows if they have `resamples`."""
    seeds = [seed for seed in first if seed in second]
    rows = [np.subtract(resamples[0][seed], resamples[1][seed]) for seed in seeds] if resamples else []
    return interval([first[seed] - second[seed] for seed in seeds], row_variance(rows, rarest), *searches)


def verdict(
    results: Mapping[str, Mapping[int, float]],
    mode: str,
    resamples: Mapping[str, Resamples] | None = None,
    searches: Mapping[str, Variance] | None = None,
    rarest: float = math.inf,
) -> dict[str, Any]:
    """Compare rivals, each given as {seed: value} with the seeds on which it failed left out.

    The leader has the fewest failures and then the best mean. It wins only if its paired interval against every
    other rival excludes zero. As it must pass all these tests, their number needs no correction: among equal
    rivals a winner is named about one time in twenty, or less. A rival's mean is that of one config, so only the
    differences cover the luck of the `searches` that found the configs.
    """
    sign = 1 if mode == "max" else -1

    def behind(leader: str, name: str) -> dict[str, Any]:
        rows = (resamples[leader], resamples[name]) if resamples else None
        found = [searches[each] for each in (leader, name) if searches and each in searches and name != leader]
        return paired(results[leader], results[name], rows, found, rarest)

    means = {
        name: interval(list(values.values()), row_variance(list(resamples[name].values()) if resamples else [], rarest))
        for name, values in results.items()
    }
    ranked = sorted(results, key=lambda name: (-means[name]["n"], -sign * means[name]["mean"] if results[name] else 0))
    leader, rivals = ranked[0], []
    for name in ranked:
        gap = behind(leader, name)
        clear = min(sign * gap["low"], sign * gap["high"]) > 0 if results[name] else len(results[leader]) > 1
        rivals.append({"name": name, **means[name], "difference": gap, "clearly_behind": clear})
    clear_win = all(rival["clearly_behind"] for rival in rivals[1:])
    return {"level": LEVEL, "leader": leader, "winner": leader if clear_win else None, "arms": rivals}

"""Means with intervals over seeds and rows, and whether one rival clearly beats the others."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95
#: A bootstrap's variance is an estimate too, and with a rare class it rests on few rows.
ROW_FREEDOM = 30


#: For each seed, a score on each bootstrap resample of the held-out rows.
Resamples = Mapping[int, Sequence[float]]


def interval(values: Sequence[float], row_variance: float = 0.0) -> dict[str, Any]:
    """The mean and its Student's t interval, which needs two values.

    `row_variance` is what the luck of the rows adds. The degrees of freedom are then Satterthwaite's.
    """
    mean = fmean(values) if values else math.nan
    half = math.nan
    if len(values) > 1:
        count, spread, freedom = len(values), stdev(values), len(values) - 1.0
        if row_variance:
            rows = count * row_variance / (spread**2 + count * row_variance)  # their share of the variance
            spread = math.sqrt(spread**2 + count * row_variance)
            freedom = 1 / ((1 - rows) ** 2 / freedom + rows**2 / ROW_FREEDOM)
        half = float(stdtrit(freedom, (1 + LEVEL) / 2)) * spread / math.sqrt(count)
    return {"mean": mean, "low": mean - half, "high": mean + half, "n": len(values)}


def _row_variance(runs: Sequence[Any]) -> float:
    """Of the mean over runs, from resample to resample."""
    means = np.mean(runs, axis=0) if len(runs) else np.zeros(0)
    finite = means[np.isfinite(means)]
    return float(finite.var(ddof=1)) if len(finite) > 1 else 0.0


def paired(
    first: Mapping[int, float], second: Mapping[int, float], resamples: tuple[Resamples, Resamples] | None = None
) -> dict[str, Any]:
    """The interval of first − second, over the seeds that both have, and over the rows if they have `resamples`."""
    seeds = [seed for seed in first if seed in second]
    rows = [np.subtract(resamples[0][seed], resamples[1][seed]) for seed in seeds] if resamples else []
    return interval([first[seed] - second[seed] for seed in seeds], _row_variance(rows))


def verdict(
    results: Mapping[str, Mapping[int, float]], mode: str, resamples: Mapping[str, Resamples] | None = None
) -> dict[str, Any]:
    """Compare rivals, each given as {seed: value} with the seeds on which it failed left out.

    The leader has the fewest failures and then the best mean. It wins only if its paired interval against every
    other rival excludes zero. As it must pass all these tests, their number needs no correction: among equal
    rivals a winner is named about one time in twenty, or less.
    """
    sign = 1 if mode == "max" else -1
    means = {
        name: interval(list(values.values()), _row_variance(list(resamples[name].values())) if resamples else 0)
        for name, values in results.items()
    }
    ranked = sorted(results, key=lambda name: (-means[name]["n"], -sign * means[name]["mean"] if results[name] else 0))
    leader, rivals = ranked[0], []
    for name in ranked:
        behind = paired(results[leader], results[name], (resamples[leader], resamples[name]) if resamples else None)
        clear = min(sign * behind["low"], sign * behind["high"]) > 0 if results[name] else len(results[leader]) > 1
        rivals.append({"name": name, **means[name], "difference": behind, "clearly_behind": clear})
    clear_win = all(rival["clearly_behind"] for rival in rivals[1:])
    return {"level": LEVEL, "leader": leader, "winner": leader if clear_win else None, "arms": rivals}

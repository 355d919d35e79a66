"""Means with intervals over seeds, and whether one rival clearly beats the others."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

LEVEL = 0.95


def interval(values: Sequence[float]) -> dict[str, Any]:
    """The mean and its Student's t interval, which needs two values."""
    mean = fmean(values) if values else math.nan
    half = math.nan
    if len(values) > 1:
        half = float(stdtrit(len(values) - 1, (1 + LEVEL) / 2)) * stdev(values) / math.sqrt(len(values))
    return {"mean": mean, "low": mean - half, "high": mean + half, "n": len(values)}


def paired(first: Mapping[int, float], second: Mapping[int, float]) -> dict[str, Any]:
    """The interval of first − second, over the seeds that both have."""
    return interval([first[seed] - second[seed] for seed in first if seed in second])


def verdict(results: Mapping[str, Mapping[int, float]], mode: str) -> dict[str, Any]:
    """Compare rivals, each given as {seed: value} with the seeds on which it failed left out.

    The leader has the fewest failures and then the best mean. It wins only if its paired interval against every
    other rival excludes zero. As it must pass all these tests, their number needs no correction: among equal
    rivals a winner is named at most one time in twenty.
    """
    sign = 1 if mode == "max" else -1
    means = {name: interval(list(values.values())) for name, values in results.items()}
    ranked = sorted(results, key=lambda name: (-means[name]["n"], -sign * means[name]["mean"] if results[name] else 0))
    leader, rivals = ranked[0], []
    for name in ranked:
        behind = paired(results[leader], results[name])
        clear = min(sign * behind["low"], sign * behind["high"]) > 0 if results[name] else len(results[leader]) > 1
        rivals.append({"name": name, **means[name], "difference": behind, "clearly_behind": clear})
    clear_win = all(rival["clearly_behind"] for rival in rivals[1:])
    return {"level": LEVEL, "leader": leader, "winner": leader if clear_win else None, "arms": rivals}

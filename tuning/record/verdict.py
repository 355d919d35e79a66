"""The verdict on configs that were rerun on fresh seeds: a comparison's rivals, or the top few trials of a search.

The intervals that are shown are those over the seeds, paired for a difference. To be clearly behind, a rival must also
be so once the test rows and the tuning are allowed for. The leader wins only if every rival is. As it must pass all
these tests, their number needs no correction.
"""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance
from typing import Any

import numpy as np

from ..config import LISTED
from . import statistics
from .goal import Goal
from .statistics import Variance
from .trial import Trial

#: Two searches are compared setting by setting if they have so many settings in common.
FEWEST_SHARED = 3
#: That is done twice, for the better settings and for all, so each look gets half of the allowed errors.
SHARED_LEVEL = (1 + statistics.LEVEL) / 2


@dataclass(frozen=True)
class Entrant:
    """One config and its results. All numbers are on the scale on which the metric is averaged."""

    name: str
    #: Its score on each fresh seed, but for those on which it failed.
    scores: Mapping[int, float]
    #: This is empty unless it was scored on rows.
    resamples: statistics.Resamples = field(default_factory=dict)
    #: How far the other trials of its search lay behind it; see `statistics.gaps_behind_best`.
    gaps: Sequence[float] = ()
    #: For each setting that its search tried, the value so far after each evaluation.
    tried: Mapping[str, Sequence[float]] = field(default_factory=dict)


def judge(
    entrants: Sequence[Entrant],
    sign: int,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    rarest: float = math.inf,
) -> dict[str, Any]:
    """Rank the entrants, with the fewest failures first and then the best mean, and say whether the leader wins.

    `sign` times a score is a loss. `bounds` are the metric's, and `rarest` counts the rarest kind of test row.
    """
    ranked = sorted(entrants, key=lambda each: (-len(each.scores), sign * fmean(each.scores.values() or [0])))
    arms = []
    for entrant in ranked:
        own = statistics.within(statistics.interval(list(entrant.scores.values())), *bounds)
        arms.append({"name": entrant.name, **own, **_against(ranked[0], entrant, sign, bounds, rarest)})
    wins = all(arm["clearly_behind"] for arm in arms[1:])
    return {
        "level": statistics.LEVEL,
        "leader": ranked[0].name,
        "winner": ranked[0].name if wins else None,
        "arms": arms,
    }


def _against(leader: Entrant, rival: Entrant, sign: int, bounds: tuple[float, float], rarest: float) -> dict[str, Any]:
    """Return the leader's score minus the rival's, what else could move that, and whether the gap is clear."""
    span = bounds[1] - bounds[0]
    found: dict[str, Any] = {
        "difference": statistics.within(statistics.paired(leader.scores, rival.scores), -span, span)
    }
    if rival is leader or not rival.scores:
        return found | {"clearly_behind": rival is not leader and len(leader.scores) > 1}
    seeds = [seed for seed in leader.scores if seed in rival.scores]
    resampled = [seed for seed in seeds if seed in leader.resamples and seed in rival.resamples]
    rows = [np.subtract(leader.resamples[seed], rival.resamples[seed]) for seed in resampled]
    others = {
        "rows": statistics.row_variance(rows, rarest) if rows else None,
        "tuning": _tuning(leader, rival, sign, bounds),
    }
    found |= {name: math.sqrt(source.variance) if source else None for name, source in others.items()}
    found["behind_at_same_settings"] = _is_behind_at_same_settings(leader, rival, sign)
    if found["behind_at_same_settings"]:  # then the leader does not owe its lead to a luckier search
        del others["tuning"]
    differences = [leader.scores[seed] - rival.scores[seed] for seed in seeds]
    full = statistics.interval(differences, *filter(None, others.values()))
    return found | {"clearly_behind": max(sign * full["low"], sign * full["high"]) < 0}


def _tuning(leader: Entrant, rival: Entrant, sign: int, bounds: tuple[float, float]) -> Variance | None:
    spreads = [variance(each.scores.values()) for each in (leader, rival) if len(each.scores) > 1]
    room = abs((bounds[0] if sign > 0 else bounds[1]) - fmean(rival.scores.values()))
    return statistics.tuning_variance([leader.gaps, rival.gaps], math.sqrt(fmean(spreads or [0])), room)


def _is_behind_at_same_settings(leader: Entrant, rival: Entrant, sign: int) -> bool:
    """Tell whether the rival was clearly behind at the settings that both searches tried, or at the better ones."""
    pairs = []
    for setting in leader.tried.keys() & rival.tried.keys():
        ours, theirs = leader.tried[setting], rival.tried[setting]
        last = min(len(ours), len(theirs)) - 1
        pairs.append((sign * ours[last], sign * theirs[last]))
    if len(pairs) < FEWEST_SHARED:
        return False
    pairs.sort(key=lambda pair: (sum(pair), pair))
    better = pairs[: max(FEWEST_SHARED, len(pairs) // 2)]
    looks = [[ours - theirs for ours, theirs in some] for some in (better, pairs)]
    return any(statistics.interval(differences, level=SHARED_LEVEL)["high"] < 0 for differences in looks)


@dataclass(frozen=True)
class Contest:
    """Some trials of a study that were each rerun on the same fresh seeds."""

    goal: Goal
    #: The number of the trial that stands for each rival. It is None for a rival with no complete trial.
    trial_numbers: Mapping[str, int | None]
    seeds: Sequence[int]
    #: All trials of the journal, with the reruns.
    trials: Sequence[Trial]
    #: The attribute of a rerun that is its score: "value" or "test".
    column: str = "value"

    def reruns_of(self, rival: str) -> dict[int, Trial]:
        """Return a rival's reruns that have a score, by their seeds."""
        own = {t.config["seed"]: t for t in self.trials if t.role == "rerun" and t.number == self.trial_numbers[rival]}
        scores = {seed: getattr(own[seed], self.column) for seed in self.seeds if seed in own}
        return {seed: own[seed] for seed, score in scores.items() if score is not None and math.isfinite(score)}

    def entrant(self, rival: str, pinned: Collection[str]) -> Entrant:
        """Gather a rival's results. If it had a search of its own, `pinned` are the settings that define it."""
        scaled, runs = self.goal.scale.apply, self.reruns_of(rival)
        searched = [t for t in self.trials if pinned and t.role == "search" and t.arm == rival and t.value is not None]
        complete, pruned = (
            [scaled(t.kept()["value"]) for t in searched if t.state == s] for s in ("complete", "pruned")
        )
        tried = {}
        for trial in searched:
            setting = json.dumps({key: x for key, x in trial.point.items() if key not in pinned}, sort_keys=True)
            tried[setting] = [scaled(trial.kept(done + 1)["value"]) for done in range(len(trial.evaluations))]
        return Entrant(
            rival,
            scores={seed: scaled(getattr(run, self.column)) for seed, run in runs.items()},
            resamples={seed: run.resamples for seed, run in runs.items() if run.resamples and self.column == "test"},
            gaps=statistics.gaps_behind_best(complete, pruned, self.goal.mode),
            tried=tried,
        )

    def bounds(self) -> tuple[float, float]:
        """Return the metric's range. It is taken to end at 0, and at 1, if no evaluation has gone beyond that."""
        values = [each["value"] for trial in self.trials for each in trial.evaluations if each["value"] is not None]
        values += [trial.test for trial in self.trials if trial.test is not None]
        if self.goal.scale.logarithmic or not values or min(values) < 0:
            return -math.inf, math.inf
        return 0.0, 1.0 if max(values) <= 1 else math.inf

    def verdict(self, pinned: Collection[str] = (), rarest: float = math.inf) -> dict[str, Any]:
        entrants = [self.entrant(rival, pinned) for rival in self.trial_numbers]
        found = judge(entrants, self.goal.sign, self.bounds(), rarest)
        for arm in found["arms"]:
            arm["trial"] = self.trial_numbers[arm["name"]]
            if warm := [run for run in self.reruns_of(arm["name"]).values() if run.kept_warm_start]:
                arm["warm_starts"] = {"seeds": len(warm), "objective": warm[0].earned_by}
        return {"column": self.column, "scale": self.goal.scale.name, "seeds": list(self.seeds), **found}


def comparison(contest: Contest, by: Collection[str], rarest: tuple[int, str] | None = None) -> dict[str, Any]:
    """Return the summary's key `comparison`, for rivals that differ in the settings `by`, and each had a search.

    `rarest` counts and names the rarest kind of test row.
    """
    verdict = contest.verdict(by, rarest[0] if rarest else math.inf)
    leader, lacking = verdict["arms"][0], []
    warm = leader.get("warm_starts", {}).get("seeds", 0)
    if 2 * warm > leader["n"] and not LISTED.keys().isdisjoint(by):  # none of those acts during a warm start
        lacking.append(f"{warm} of its {leader['n']} scores come from its warm start; set space.warm_start to 0")
    if rarest and rarest[0] < statistics.FEWEST_ROWS_TO_COMPARE:
        lacking.append(f"the test split has too few {rarest[1]} ({rarest[0]})")
    return verdict | {"winner": None, "lacking": lacking} if verdict["winner"] and lacking else verdict

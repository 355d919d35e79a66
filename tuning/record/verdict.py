"""The verdict on the trials that were rerun on fresh seeds: a comparison's rivals, or the top few of a search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import statistics
from .goal import Goal
from .trial import Trial


@dataclass(frozen=True)
class Contest:
    """Some configs that were each rerun on the same fresh seeds."""

    goal: Goal
    #: The number of the trial that stands for each rival. It is None for a rival with no complete trial.
    entrants: Mapping[str, int | None]
    seeds: Sequence[int]
    #: All trials of the journal, with the reruns.
    trials: Sequence[Trial]
    #: The attribute of a rerun that is its score: "value" or "test".
    column: str = "value"

    def reruns_of(self, rival: str) -> dict[int, Trial]:
        """Return a rival's reruns that have a score, by their seeds."""
        own = {t.config["seed"]: t for t in self.trials if t.role == "rerun" and t.number == self.entrants[rival]}
        scores = {seed: getattr(own[seed], self.column) for seed in self.seeds if seed in own}
        return {seed: own[seed] for seed, score in scores.items() if score is not None and math.isfinite(score)}

    def search_variance(self, rival: str) -> statistics.Variance | None:
        def values(state: str) -> list[float]:
            own = (t.value for t in self.trials if t.role == "search" and t.arm == rival and t.state == state)
            return [self.goal.scale.apply(value) for value in own if value is not None]

        return statistics.search_variance(values("complete"), values("pruned"), self.goal.mode)


def confirmation(contest: Contest) -> dict[str, Any]:
    """Return the summary's key `confirmation`, for the top trials of one search."""
    return _judge(contest, {}, math.inf)


def comparison(contest: Contest, *, by_training: bool, rarest: tuple[int, str] | None = None) -> dict[str, Any]:
    """Return the summary's key `comparison`, for rivals that each had a search of their own.

    With `by_training` they are objectives, methods or rules, none of which acts during a warm start. `rarest` counts
    and names the rarest kind of test row.
    """
    searches = {name: found for name in contest.entrants if (found := contest.search_variance(name))}
    verdict = _judge(contest, searches, rarest[0] if rarest else math.inf)
    leader, lacking = verdict["arms"][0], []
    warm = leader.get("warm_starts", {}).get("seeds", 0)
    if by_training and 2 * warm > leader["n"]:
        lacking.append(f"{warm} of its {leader['n']} scores come from its warm start; set space.warm_start to 0")
    if rarest and rarest[0] < statistics.FEWEST_ROWS_TO_COMPARE:
        lacking.append(f"the test split has too few {rarest[1]} ({rarest[0]})")
    return verdict | {"winner": None, "lacking": lacking} if verdict["winner"] and lacking else verdict


def _judge(contest: Contest, searches: Mapping[str, statistics.Variance], rarest: float) -> dict[str, Any]:
    goal, column = contest.goal, contest.column
    runs = {name: contest.reruns_of(name) for name in contest.entrants}
    results = {
        name: {seed: goal.scale.apply(getattr(run, column)) for seed, run in own.items()} for name, own in runs.items()
    }
    resamples = {name: {seed: run.resamples for seed, run in own.items()} for name, own in runs.items()}
    over_rows = column == "test" and all(each for own in resamples.values() for each in own.values())
    found = statistics.verdict(results, goal.mode, resamples if over_rows else None, searches, rarest)
    found |= {key: True for key, holds in {"over_rows": over_rows, "over_search": searches}.items() if holds}
    for arm in found["arms"]:
        arm["trial"] = contest.entrants[arm["name"]]
        if warm := [run for run in runs[arm["name"]].values() if run.kept_warm_start]:
            arm["warm_starts"] = {"seeds": len(warm), "objective": warm[0].earned_by}
    return {"column": column, "scale": goal.scale.name, "seeds": list(contest.seeds), **found}

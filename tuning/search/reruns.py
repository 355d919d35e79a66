"""The verdict on the trials that were rerun on fresh seeds: a comparison's rivals, or the top few of a search."""

import math
from typing import Any

from msvr.algorithms.scoring.held_out import Rarest

from ..config import LISTED
from ..storage.trial import Trial
from . import statistics
from .state import SearchState


def verdict(search: SearchState, *, has_test: bool) -> dict[str, Any]:
    """A comparison is judged on the test split. Confirming the top few is a choice, so it sees validation only."""
    space, comparing = search.space, search.study.compare is not None
    column = "test" if comparing and space.metric != "objective" and has_test else "value"
    leaders = {t.arm if comparing else f"trial {t.number}": t for best in search.leaders.values() for t in best}
    runs: dict[str, dict[int, Trial]] = {name: {} for name in (search.arms if comparing else leaders)}
    for name, leader in leaders.items():
        for seed in search.seeds:
            rerun = search.reruns[leader.number][seed]
            if (value := getattr(rerun, column)) is not None and math.isfinite(value):
                runs[name][seed] = rerun
    results = {
        name: {seed: space.scale.apply(getattr(run, column)) for seed, run in own.items()} for name, own in runs.items()
    }
    resamples = {name: {seed: run.resamples for seed, run in own.items()} for name, own in runs.items()}
    over_rows = column == "test" and all(each for own in resamples.values() for each in own.values())
    strict = comparing and space.edition.doubts_searches
    searches = {name: luck for name in leaders if strict and (luck := _search_luck(search, name))}
    rarest = space.rarest_in_test() if strict and over_rows else None
    found = statistics.verdict(
        results, space.mode, resamples if over_rows else None, searches, rarest.number if rarest else math.inf
    )
    found |= {key: True for key, holds in {"over_rows": over_rows, "over_search": searches}.items() if holds}
    for arm in found["arms"]:
        arm["trial"] = leaders[arm["name"]].number if arm["name"] in leaders else None
        if warm := [run for run in runs[arm["name"]].values() if run.kept_warm_start]:
            arm["warm_starts"] = {"seeds": len(warm), "objective": warm[0].earned_by}
    if strict and found["winner"] and (lacking := _lacking(search, found["arms"][0], rarest)):
        found |= {"winner": None, "lacking": lacking}
    return {"column": column, "scale": space.scale.name, "seeds": search.seeds, **found}


def _search_luck(search: SearchState, arm: str) -> statistics.Luck | None:
    def values(state: str) -> list[float]:
        own = (trial.value for trial in search.trials if trial.arm == arm and trial.state == state)
        return [search.space.scale.apply(value) for value in own if value is not None]

    return statistics.search_luck(values("complete"), values("pruned"), search.space.mode)


def _lacking(search: SearchState, leader: dict[str, Any], rarest: Rarest | None) -> list[str]:
    """Why a leader that is clearly ahead still does not win."""
    assert search.study.compare
    lacking, warm = [], leader.get("warm_starts", {}).get("seeds", 0)
    if 2 * warm > leader["n"] and LISTED.keys() & search.study.compare.by:
        lacking.append(f"{warm} of its {leader['n']} scores come from its warm start; set space.warm_start to 0")
    if rarest and rarest.number < statistics.FEWEST_ROWS_TO_COMPARE:
        lacking.append(f"the test split has too few {rarest.kind} ({rarest.number})")
    return lacking

"""What may change in the search of a study that has trials, and what would make their scores incomparable."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msvr.algorithms.objectives import OBJECTIVES

from ..config import BATCH
from ..storage.fingerprint import Difference
from ..storage.trial import Trial

KEYS = ("space", "methods", "rules", "search.start", "search.learn_from")


def _searched(study: Mapping[str, Any]) -> dict[str, Any]:
    domains = {f"space.{key}": domain for key, domain in study["space"].items()}
    given = {f"search.{key}": study["search"][key] for key in ("start", "learn_from")}
    return domains | {"methods": study["methods"], "rules": study["rules"]} | given


def between(before: Mapping[str, Any], now: Mapping[str, Any], written: Collection[str]) -> list[Difference]:
    """Both studies have their defaults filled in, and `written` has the keys that the user now has in `space`."""
    old, new = _searched(before), _searched(now)
    found = [Difference(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
    if {"methods", "rules", "space.update"}.isdisjoint(each.key for each in found):
        return found

    def follows(edit: Difference) -> bool:
        """A default range comes and goes with the methods, rules and updates that have it."""
        section, _, key = edit.key.partition(".")
        return section == "space" and key not in written and None in (edit.was, edit.now)

    return [each for each in found if not follows(each)]


def refused(
    edits: Sequence[Difference], study: Mapping[str, Any], trials: Sequence[Trial], arms: Collection[str]
) -> Iterator[str]:
    for edit in edits:
        key = edit.key.removeprefix("space.")
        owner, _, option = key.partition(".")
        incidental = any(option in entry.incidental for entry in OBJECTIVES.values())
        if owner == "objective" and study["record"]["metric"] == "objective" and not (incidental or study["function"]):
            yield f"{edit}, which changes the objective that judges the trials"
        if study["ladder"] and (key in BATCH or owner in ("model", "problem")):
            yield f"{edit}, which changes the sizes of the ladder's rungs"
    for arm in dict.fromkeys(trial.arm for trial in trials if trial.arm not in arms):
        yield f"{arm} has trials, and would no longer be searched"

"""Sentences on how trials came by their scores."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..record.credit import Row, Standing, chance_of, last_ran, warm_name


def remark(standing: Standing) -> str | None:
    """Say what the value in a row of best trials would hide, if anything."""
    trial = standing.trial
    if standing.warm or standing.value is None:
        return None
    facts = []
    if trial["kept_warm_start"]:
        facts.append(f"did not improve on its warm start's {trial['value']:.3g}")
    if trial.get("collapsed"):
        facts.append(f"collapsed to {trial['last_value']:.3g}")
    if trial["state"] != "complete":
        facts.append(f"was {trial['state']}")
    return f"Trial {trial['trial']} ({trial['method']}) {', and '.join(facts)}." if facts else None


def fate(standing: Standing) -> str:
    """Say why a row of best trials has no value."""
    return "pruned in its warm start" if standing.trial["state"] == "pruned" else str(standing.trial["state"])


def collapse_sentence(trials: Iterable[Row], summary: Mapping[str, Any]) -> str | None:
    """Say how many trials collapsed, and of which methods. Return None if none did."""
    methods = [last_ran(trial, trial["method"]) for trial in trials if trial.get("collapsed")]
    if not methods:
        return None
    floor = "chance" if summary.get("chance") is not None else "the value at the starting weights"
    value = f" ({summary['metric']} {value:.3g})" if (value := chance_of(summary)) is not None else ""
    each = ", ".join(f"{methods.count(name):,} of {name}" for name in sorted(set(methods)))
    return f"{len(methods):,} trial{'s' * (len(methods) > 1)} ended near {floor}{value}: {each}"


def warm_reruns(verdict: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each rival some of whose scores on fresh seeds were earned by its warm start."""
    return [
        f"On {warm['seeds']} of {arm['n']} seeds, the score of {arm['name']} was earned by its "
        f"{warm_name(warm['objective'])}."
        for arm in verdict["arms"]
        if (warm := arm.get("warm_starts"))
    ]


def luck_covered(verdict: Mapping[str, Any]) -> str:
    rows = " and of the test rows" if verdict.get("over_rows") else ", and not that of the rows"
    search = " The differences also cover that of each search." if verdict.get("over_search") else ""
    return f"The intervals cover the luck of the seeds{rows}.{search}"


def trained_with(trial: Row) -> str:
    """Say how the model that a trial keeps was trained, to follow the word "trained"."""
    own = f"{trial['objective']} with {trial['method']}" if trial.get("objective") else trial["method"]
    if trial["kept_warm_start"]:
        return f"by {trial['earned_by']} in its warm start, before {own} began"
    warmed = ", after a warm start" if trial.get("warm_start") else ""
    return f"by {own}{warmed}"

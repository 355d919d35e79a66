"""Sentences on how trials came by their scores."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..config.run import LENGTHS
from ..config.scales import enough_digits
from ..record.credit import Row, Standing, chance_of, last_ran

#: What the names in a table of methods stand for.
GLOSSARY = {
    "bsgd": "bsgd is ordinary mini-batch training.",
    "sox": "sox keeps a running estimate of each inner mean.",
    "msvr": "The msvr methods keep running estimates, and correct them as the weights move.",
    "warm start": "A warm start is ordinary training before a trial's own; the other rows show what came after it.",
}


def figure(value: float | None, *others: float | None, digits: int = 5) -> str:
    """Write a score with enough digits to tell it from 1, and from the `others`."""
    return "-" if value is None else f"{value:.{enough_digits([value, 1, *others], digits)}g}"


def length(budget: Mapping[str, Any]) -> str:
    """Say how long a trial is, as in "100,000 samples". The text is empty if the budget does not say."""
    amounts = {key: budget[key] for key in LENGTHS if budget.get(key)}
    return "".join(f"{amount:,.15g} {key}" for key, amount in amounts.items())


def explained(names: Iterable[str]) -> list[str]:
    """Return a sentence for each method among these names that a newcomer would not know."""
    text = " ".join(names)
    return [sentence for word, sentence in GLOSSARY.items() if word in text]


def remark(standing: Standing) -> str | None:
    """Say what the value in a row of best trials would hide, if anything."""
    trial = standing.trial
    if standing.warm or standing.value is None:
        return None
    facts = []
    if trial["kept_warm_start"]:
        facts.append(f"did not improve on its warm start's {figure(trial['value'], trial['own_value'])}")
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


def trained_with(trial: Row) -> str:
    """Say how the model that a trial keeps was trained, to follow the word "trained"."""
    own = f"{trial['objective']} with {trial['method']}" if trial.get("objective") else trial["method"]
    if trial["kept_warm_start"]:
        return f"by {trial['earned_by']} in its warm start, before {own} began"
    warmed = ", after a warm start" if trial.get("warm_start") else ""
    return f"by {own}{warmed}"

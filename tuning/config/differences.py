"""Compares two configs or study files, and knows which of their keys may change while the work goes on."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from msvr.datasets.spec import PATH_KEYS


class Effect(Enum):
    """What the change of a key means for the work that has been done."""

    #: It says where files lie, or how the same steps are computed. The files' content is compared instead.
    NONE = auto()
    #: It says how much a study does, or on which machines.
    EFFORT = auto()
    #: It says what a study tries next. Such a change is recorded as an edit.
    SEARCH = auto()
    #: Old scores and new ones would no longer measure the same thing.
    MEANING = auto()


_KEYS = {
    Effect.NONE: (
        *("imports", *(f"data.{key}" for key in PATH_KEYS), "data.table", "data.loaders"),
        *("model.weights", "model.id", "model.second.weights", "model.second.id"),
        *("threads", "solver.micro_batch", "solver.compile", "solver.cuda_graph", "record", "format"),
        "same_scores",
    ),
    Effect.EFFORT: (
        *("budget.trials", "budget.minutes", "budget.trial_minutes", "budget.full_runs"),
        "budget.forecast_only",
        *("resources", "search.pack", "search.confirm", "compare.seeds"),
    ),
    Effect.SEARCH: ("space", "methods", "rules", "search.start", "search.learn_from"),
}


def effect_of(key: str) -> Effect:
    """Look up a dotted key. A key that is not listed has the effect of its section, or else changes the meaning."""
    for effect, listed in _KEYS.items():
        if any(key == each or key.startswith(f"{each}.") for each in listed):
            return effect
    return Effect.MEANING


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key that is set, with its value. A range, or the options of a part, count as one value."""
    for key, value in config.items():
        if isinstance(value, Mapping) and "low" not in value and not key.endswith("_options"):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


class Difference(NamedTuple):
    """A dotted key with its value in each of two configs. None stands for a key that is not set."""

    key: str
    was: Any
    now: Any

    def __str__(self) -> str:
        was, now = ("not set" if value is None else value for value in (self.was, self.now))
        return f"{self.key} was {was} and is {now}"


def differences(before: Mapping[str, Any], now: Mapping[str, Any], effect: Effect) -> list[Difference]:
    """Return the keys with this effect in which two configs differ. Both are plain values, with defaults filled in."""
    old, new = dict(flattened(before)), dict(flattened(now))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return [Difference(key, old.get(key), new.get(key)) for key in changed if effect_of(key) is effect]

"""The edits of a study's search between two starts, and those that would make its scores incomparable."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..config.differences import Difference, Effect, differences
from ..record.trial import Trial
from ..search.strategy import Strategy


def between(
    before: Mapping[str, Any], now: Mapping[str, Any], strategy: Strategy, trials: Sequence[Trial]
) -> list[Difference]:
    """Return the edits between two studies that have their defaults filled in. `trials` are those so far."""
    edits = differences(before, now, Effect.SEARCH)
    if {"methods", "rules", "space.update"}.isdisjoint(edit.key for edit in edits):
        return edits
    space = strategy.space

    def only_follows(edit: Difference) -> bool:
        """Tell whether a default range has only come or gone with the methods, rules and updates that have it."""
        section, _, key = edit.key.partition(".")
        if section != "space" or key in space.written or key.startswith(("model.", "objective.")):
            return False
        if edit.was is None:  # it is news only if earlier trials could have had it, and did not
            return any(key in t.point for t in trials) or not any(space.acts(key, t.point) for t in trials)
        return edit.now is None

    return [edit for edit in edits if not only_follows(edit)]


def refusals(edits: Sequence[Difference], strategy: Strategy, trials: Sequence[Trial]) -> Iterator[str]:
    """Yield a reason for each edit after which the old trials could not be set against new ones."""
    for edit in edits:
        section, _, key = edit.key.partition(".")
        if section == "space" and (why := strategy.workload.why_incomparable(key) or strategy.why_incomparable(key)):
            yield f"{edit}, which {why}"
    for arm in dict.fromkeys(trial.arm for trial in trials if trial.arm not in strategy.arms):
        yield f"{arm} has trials, and would no longer be searched"

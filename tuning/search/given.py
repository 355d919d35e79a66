"""Settings that the user gives a search: those of `search.start`, and trials enqueued through Optuna."""

import json
from collections.abc import Sequence

from ..config.domains import Range, as_list
from ..errors import InputError
from ..record.journal import Enqueued
from ..record.trial import Trial
from .space import Given, Point, Space


def from_enqueued(space: Space, enqueued: Enqueued, pinned: Point) -> Given:
    """Turn an enqueued trial into one of ours, or raise why it cannot run."""
    start = _plain_settings(space, enqueued)
    search = space.study.search.model_copy(update={"start": [start]})
    try:
        space.study.model_copy(update={"search": search}).check_values(own_parts=True)
    except ValueError as error:
        raise InputError(str(error).removeprefix("search.start").lstrip(".: ")) from None
    space.check_given("it", start)
    return space.given(start | pinned)._replace(origin="enqueued", enqueued=enqueued.id)


def _plain_settings(space: Space, enqueued: Enqueued) -> Point:
    """Undo how Optuna knows settings: with their branch before them, as in sox/lr, and a list as text."""
    domains, start = dict(space.domains()), {}
    branches = {str(head[key]): key for head in space.heads() for key in head if key != "rule"}
    for name, value in enqueued.params.items():
        *branch, key = [name] if name in domains else name.split("/")
        choices = [] if isinstance(domains.get(key), Range) else as_list(domains.get(key))
        start[key] = next((each for each in choices if json.dumps(each) == value), value)
        start |= {branches[part]: part for part in branch if part in branches and branches[part] not in start}
    return start


def _has_run(space: Space, start: Given, trial: Trial) -> bool:
    if trial.state == "failed" and not trial.origin:  # the user may have mended the cause, and asks for it again
        return False
    point = trial.point
    return all(point[key] == x if key in point else not space.acts(key, point) for key, x in start.asked.items())


def not_yet_run(space: Space, starts: Sequence[Given], trials: Sequence[Trial]) -> list[Given]:
    """Return the starts that no trial has run.

    A trial stands for one start at most, so a start that leaves settings open may be listed and run twice.
    """
    unclaimed, left = list(trials), dict(enumerate(starts))
    for place in sorted(left, key=lambda each: -len(starts[each].asked)):
        for index, trial in enumerate(unclaimed):
            if _has_run(space, starts[place], trial):
                del unclaimed[index], left[place]
                break
    return list(left.values())

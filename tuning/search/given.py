"""Settings that the user gives a search: those of `search.start`, and trials enqueued through Optuna."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msvr.algorithms.settings import Settings

from ..config import LISTED, exported
from ..config.domains import Range, as_list, holds, nearest
from ..errors import InputError
from ..storage.trial import Trial
from .base_space import BaseSpace
from .journal import Enqueued
from .points import Point


class Given(NamedTuple):
    """A trial to run before the sampler has its turn. That draws whatever `pins` leaves open."""

    #: The settings that the user named. A trial that has them all has run this.
    asked: Point
    pins: Point
    origin: str
    #: A run config's own, so that its trial repeats it.
    reference: dict[str, int] | None = None
    #: Its id in the journal, if it was enqueued.
    enqueued: int | None = None


def _is_config(space: BaseSpace, start: Point) -> bool:
    return not space.study.function and exported.is_exported(start)


def in_space(space: BaseSpace, settings: Point) -> Point:
    """The point of this space that is most like these settings."""
    return space.build(lambda key, domain: nearest(key, domain, settings.get(key)))


def from_start(space: BaseSpace, start: Point, origin: str = "start") -> Given:
    if not _is_config(space, start):
        asked = {key: value for key, value in start.items() if key != "seed"}
        return Given(asked, _placed(space, asked), origin)
    point = in_space(space, start)
    point |= {key: start[key] for key in point if space.is_free(key) and start.get(key) is not None}
    return Given({key: point[key] for key in point if key in start}, point, origin, start[exported.REFERENCE])


def from_enqueued(space: BaseSpace, enqueued: Enqueued, pinned: Point) -> Given:
    """Optuna may know a setting with its branch before it, as in sox/lr, and a choice that is a list as text."""
    domains, start = dict(space.domains()), {}
    branches = {str(head[key]): key for head in space.heads() for key in head if key != "rule"}
    for name, value in enqueued.params.items():
        *branch, key = [name] if name in domains else name.split("/")
        choices = [] if isinstance(domains.get(key), Range) else as_list(domains.get(key))
        start[key] = next((each for each in choices if json.dumps(each) == value), value)
        start |= {branches[part]: part for part in branch if part in branches and branches[part] not in start}
    search = space.study.search.model_copy(update={"start": [start]})
    try:
        space.study.model_copy(update={"search": search}).check_values(own_parts=True)
    except ValueError as error:
        raise InputError(str(error).removeprefix("search.start").lstrip(".: ")) from None
    check_starts(space, "it", [start])
    return from_start(space, start | pinned, "enqueued")._replace(enqueued=enqueued.id)


def not_yet_run(space: BaseSpace, starts: Sequence[Given], trials: Sequence[Trial]) -> list[Given]:
    """A trial stands for one start at most, so a start that leaves settings open may be listed and run twice."""

    def has_run(start: Given, trial: Trial) -> bool:
        if trial.state == "failed" and not trial.origin and space.edition.marks_starts:  # the cause may be mended
            return False
        point = trial.point
        return all(point[k] == x if k in point else not space.acts(k, point) for k, x in start.asked.items())

    unclaimed, left = list(trials), dict(enumerate(starts))
    for place in sorted(left, key=lambda each: -len(starts[each].asked)):
        if (found := next((i for i, trial in enumerate(unclaimed) if has_run(starts[place], trial)), None)) is not None:
            del unclaimed[found], left[place]
    return list(left.values())


def _domains_for(space: BaseSpace, start: Point) -> dict[str, list[Any]]:
    """Each setting's, in those branches that the start allows; or in all, if none of those has the setting."""
    own: dict[str, list[Any]] = defaultdict(list)
    every: dict[str, list[Any]] = defaultdict(list)
    for head in space.heads():
        is_allowed = all(start.get(key, value) == value for key, value in head.items())
        for key, domain in space.domains_at(head).items():
            (own if is_allowed else every)[key].append(domain)
    return {**every, **own}


def check_starts(space: BaseSpace, source: str, starts: Sequence[Point]) -> None:
    """A rate may leave its range. Other settings must be ones that the study has checked."""
    for start in starts:
        find = _outside_of_config if _is_config(space, start) else _outside
        for key in find(space, source, start):
            home = LISTED.get(key, "space")
            raise InputError(f"{source} has {key} {start[key]}, which is outside the study's {home} or its budget")


def _outside(space: BaseSpace, source: str, start: Point) -> Iterator[str]:
    domains = _domains_for(space, start)
    for key, value in from_start(space, start).asked.items():
        anywhere = any if key in ("method", "blocks_per_step") else all
        if key not in domains and any(space.is_linear(head) and not space.acts(key, head) for head in space.heads()):
            space.inputs.note(f"{source}: {key} has no effect under these objectives and methods")
        elif key not in domains or not (space.is_free(key) or anywhere(holds(d, value) for d in domains[key])):
            yield key


def _outside_of_config(space: BaseSpace, source: str, start: Point) -> Iterator[str]:
    """A config spells out more than is searched. That gets a note where the study would have it otherwise."""
    point = from_start(space, start).pins
    yield from (key for key in point if start.get(key) not in (None, point[key]))
    fixed = exported.settings_of(space.run_config(point))
    for key in (each for each in start if each not in (*point, exported.REFERENCE) and space.acts(each, point)):
        if start[key] != fixed.get(key, getattr(Settings, key, None)):
            space.inputs.note(f"{source}: this study does not search {key}, so a config's {start[key]} is left out")


def _placed(space: BaseSpace, start: Point) -> Point:
    """A start, with an objective, a method and a rule under which all its settings apply, unless any would do."""
    choices = (*LISTED, "update") if any(key.startswith("update.") for key in start) else LISTED
    heads = [{key: head[key] for key in choices if key in head} for head in space.heads()]
    heads = [head for head in heads if all(start.get(key, value) == value for key, value in head.items())]
    fit = [head for head in heads if all(space.acts(key, head) for key in start)]
    if "blocks_per_step" in start:
        fit = [head for head in fit if holds(space.domain("blocks_per_step", head), start["blocks_per_step"])]
    return start if not fit or (len(fit) == len(heads) and len(space.study.objectives) < 2) else fit[0] | start

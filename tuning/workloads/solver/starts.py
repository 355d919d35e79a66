"""Settings to try first in a study of our solver. They are written by hand, or come from an exported run config."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msvr.algorithms.settings import Settings, applies

from ...config import LISTED, exported
from ...config.domains import holds, nearest
from ...errors import InputError
from ...notes import note
from ...search.space import Given, Point, Space


def given(space: Space, start: Point) -> Given:
    """Turn a start into a trial. Of a run config, the study takes the settings that it searches."""
    if not exported.is_exported(start):
        asked = {key: value for key, value in start.items() if key != "seed"}
        return Given(asked, _with_branch(space, asked))
    point = space.build(lambda key, domain: nearest(key, domain, start.get(key)))
    point |= {key: start[key] for key in point if space.takes_any_value(key) and start.get(key) is not None}
    return Given({key: point[key] for key in point if key in start}, point, reference=start[exported.REFERENCE])


def _with_branch(space: Space, start: Point) -> Point:
    """Add an objective, a method and a rule under which all of a start's settings apply, unless any would do."""
    choices = (*LISTED, "update") if any(key.startswith("update.") for key in start) else LISTED
    heads = [{key: head[key] for key in choices if key in head} for head in space.heads()]
    heads = [head for head in heads if all(start.get(key, value) == value for key, value in head.items())]
    fit = [head for head in heads if all(space.acts(key, head) for key in start)]
    if "blocks_per_step" in start:
        fit = [head for head in fit if holds(space.domain("blocks_per_step", head), start["blocks_per_step"])]
    any_would_do = len(fit) == len(heads) and len(space.study.objectives) < 2
    return start if not fit or any_would_do else fit[0] | start


def check(space: Space, source: str, start: Point, *, has_baseline: bool) -> None:
    """Refuse a start outside the space. A rate may leave its range; other settings were checked only within theirs."""
    if exported.is_exported(start):
        outside = _outside_for_config(space, source, start)
    else:
        outside = _outside(space, source, start, has_baseline)
    if (key := next(outside, None)) is not None:
        home = LISTED.get(key, "space")
        raise InputError(f"{source} has {key} {start[key]}, which is outside the study's {home} or its budget")


def _domains_for(space: Space, start: Point) -> dict[str, list[Any]]:
    """Map each setting to its domains in the branches that fit `start`, or in the others if none of those has it."""
    fitting: dict[str, list[Any]] = defaultdict(list)
    others: dict[str, list[Any]] = defaultdict(list)
    for head in space.heads():
        fits = all(start.get(key, value) == value for key, value in head.items())
        for key, domain in space.domains_at(head).items():
            (fitting if fits else others)[key].append(domain)
    return {**others, **fitting}


def _outside(space: Space, source: str, start: Point, has_baseline: bool) -> Iterator[str]:
    """Yield the settings of a hand-written start that the space does not allow."""
    domains = _domains_for(space, start)
    for key, value in given(space, start).asked.items():
        if key in domains:
            allowed = [holds(domain, value) for domain in domains[key]]
            is_allowed = any(allowed) if key in ("method", "blocks_per_step") else all(allowed)
            if not is_allowed and not space.takes_any_value(key):
                yield key
        elif has_baseline and _is_idle_in_baseline(space, key):
            note(f"{source}: {key} has no effect under these objectives and methods")
        else:
            yield key


def _is_idle_in_baseline(space: Space, key: str) -> bool:
    return any(not applies(key, head["method"], head["rule"], linear=True) for head in space.heads())


def _outside_for_config(space: Space, source: str, start: Point) -> Iterator[str]:
    """Yield the searched settings of a run config that the space does not allow. Note those that it does not search."""
    point = given(space, start).pins
    yield from (key for key in point if start.get(key) not in (None, point[key]))
    fixed = exported.settings_of(space.run_config(point))
    for key in start:
        is_searched = key in (*point, exported.REFERENCE)
        if not is_searched and space.acts(key, point) and start[key] != fixed.get(key, getattr(Settings, key, None)):
            note(f"{source}: this study does not search {key}, so a config's {start[key]} is left out")

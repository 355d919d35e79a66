"""`search.learn_from`: the settings of earlier studies, in the order of their scores. The scores stay behind."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from msvr.algorithms.objectives import OBJECTIVES

from ..config import exported
from ..config.domains import varies
from ..errors import InputError
from ..storage import locations, record
from .base_space import BaseSpace
from .given import in_space
from .points import Point

#: Of one study. TPE's time grows with them, and more would say little more.
MOST_TRIALS = 200


class Lesson(NamedTuple):
    #: Among its study's trials, from 0 for the best to 1.
    rank: float
    #: Among its study's complete trials, from 0. None if it is not complete.
    place: int | None
    settings: Point

    def point_in(self, space: BaseSpace, pinned: Point) -> Point:
        return in_space(space, self.settings | _like_objective(space, self.settings.get("objective")) | pinned)


def _like_objective(space: BaseSpace, name: object) -> Point:
    """If the space lacks this objective, one of its own stands in: a baseline for a baseline."""
    heads = [head for head in space.heads() if "objective" in head]
    if not heads or any(head["objective"] == name for head in heads):
        return {}
    was_baseline = isinstance(name, str) and name in OBJECTIVES and OBJECTIVES[name].baseline
    return {"objective": min(heads, key=lambda head: space.is_linear(head) != was_baseline)["objective"]}


def _lessons(location: str) -> Iterator[Lesson]:
    """Of a ladder, only the full size counts, since the stand-ins' rates hold at other sizes."""
    about = record.read_manifest(location)["record"]
    rows = record.read_table(location, "trials.parquet", record.TRIAL_HEAD | record.TRIAL_TAIL).to_pylist()
    rows = [row for row in rows if row["state"] != "failed" and row.get("rung") == about.get("full_rung")]
    sign = -1 if about["mode"] == "max" else 1
    rows.sort(key=lambda row: (record.STATES.index(row["state"]), sign * (row["value"] or 0)))
    if not rows or rows[0]["state"] != "complete":
        raise InputError(f"{locations.shown(location)} has no complete trial")
    best = MOST_TRIALS // 4
    stride = 1 + max(0, len(rows) - best - 1) // (MOST_TRIALS - best)
    for place in (*range(min(best, len(rows))), *range(best, len(rows), stride)):
        config = json.loads(rows[place]["config"])
        settings = exported.settings_of(config) if exported.is_run_config(config) else config
        yield Lesson(place / len(rows), place if rows[place]["state"] == "complete" else None, settings)


def read(space: BaseSpace) -> list[Lesson]:
    searched, lessons = {key for key, domain in space.domains() if varies(domain)}, []
    for location in space.study.search.learn_from:
        try:
            found = list(_lessons(location))
        except InputError as error:
            raise InputError(f"search.learn_from: {error}, or take it out of the list") from None
        if searched.isdisjoint(found[0].settings):
            space.inputs.note(f"{locations.shown(location)} has none of the settings searched here, so it is left out")
        else:
            lessons += found
    return lessons

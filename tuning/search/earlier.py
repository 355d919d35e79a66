"""`search.learn_from`: the settings of earlier studies, in the order of their scores. The scores stay behind."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from ..config.domains import nearest, varies
from ..errors import InputError
from ..notes import note
from ..record.reader import ended_trials
from ..record.schema import STATES
from ..storage import locations
from .space import Point, Space

#: So many trials are read from one study. TPE's time grows with them, and more would say little more.
MOST_TRIALS = 200


class PriorTrial(NamedTuple):
    """A trial of an earlier study."""

    #: Its rank among that study's trials, from 0 for the best to 1.
    rank: float
    #: Its place among that study's complete trials, from 0. None if it is not complete.
    place: int | None
    settings: Point

    def point_in(self, space: Space, pinned: Point) -> Point:
        """Return the point of this space that is most like it, among those with the pinned settings."""
        settings = space.adapted(self.settings) | pinned
        return space.build(lambda key, domain: nearest(key, domain, settings.get(key)))


def _trials_of(location: str, space: Space) -> Iterator[PriorTrial]:
    """Yield a study's trials, the best first. A ladder's stand-ins are left out, since they had other sizes."""
    study, rows, *_ = ended_trials(location)
    about = study["record"]
    rows = [row for row in rows if row["state"] != "failed" and row.get("rung") == about.get("full_rung")]
    sign = -1 if about["mode"] == "max" else 1
    rows.sort(key=lambda row: (STATES.index(row["state"]), sign * (row["value"] or 0)))
    if not rows or rows[0]["state"] != "complete":
        raise InputError(f"{locations.shown(location)} has no complete trial")
    best = MOST_TRIALS // 4
    stride = 1 + max(0, len(rows) - best - 1) // (MOST_TRIALS - best)
    for place in (*range(min(best, len(rows))), *range(best, len(rows), stride)):
        settings = space.settings_in(json.loads(rows[place]["config"]))
        yield PriorTrial(place / len(rows), place if rows[place]["state"] == "complete" else None, settings)


def prior_trials(space: Space) -> list[PriorTrial]:
    """Read the studies that `search.learn_from` names."""
    searched, trials = {key for key, domain in space.domains() if varies(domain)}, []
    for location in space.study.search.learn_from:
        try:
            found = list(_trials_of(location, space))
        except InputError as error:
            raise InputError(f"search.learn_from: {error}, or take it out of the list") from None
        if searched.isdisjoint(found[0].settings):
            note(f"{locations.shown(location)} has none of the settings searched here, so it is left out")
        else:
            trials += found
    return trials

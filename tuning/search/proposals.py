"""Decides what an arm of a study tries next. A plain study has one arm; a comparison has one for each rival."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.errors import unknown

from ..config import LISTED, MAX_TRIALS
from ..config.domains import as_list
from ..console import say
from ..errors import InputError
from ..storage.trial import Trial
from . import defaults, given, samplers
from .base_space import BaseSpace
from .earlier import Lesson
from .given import Given
from .journal import Journal
from .points import Point

#: `pack: auto` leaves the sampler at least so many rounds of proposals to learn from.
ROUNDS = 4
#: A method that is behind the leader, and slower, gets no more trials while it has had this share of the passes.
SLOW_SHARE = 0.08
#: A space is listed whole if it has no more than so many points for each trial. In a larger one, a draw that
#: repeats a trial is made again at random, at most so many times.
POINTS_A_TRIAL, REDRAWS = 4, 50
#: So many of the best settings of earlier studies are tried first, and no more than half of the budget.
LEARNT = 4
#: With fewer trials than this, a study that learns from others has only the first of the first packs.
ENOUGH_TO_DOUBT = 16

#: A point, with its parameters and distributions as Optuna stores them.
Draw = tuple[Point, dict[str, Any], dict[str, Any]]


def _text(point: Point) -> str:
    """Equal for equal points, such as with 1 and 1.0."""
    return json.dumps({key: int(x) if isinstance(x, float) and x % 1 == 0 else x for key, x in sorted(point.items())})


class Arm:
    """One search, with some settings pinned. It tries no point twice, since all its trials have one seed."""

    def __init__(self, space: BaseSpace, pinned: Point) -> None:
        study = space.study
        self.space, self.pinned = space, pinned
        self.name = ", ".join(str(value) if key in LISTED else f"{key}={value}" for key, value in pinned.items())
        self.grid = samplers.grid(space, pinned, study.seed) if study.search.sampler == "grid" else None
        starts = (start for start in study.search.start if all(start.get(k, v) == v for k, v in pinned.items()))
        self.starts = [given.from_start(space, start | pinned) for start in starts]
        self._limit = study.budget.trials or (defaults.TRIALS if self.grid is None else MAX_TRIALS)
        if len(self.starts) > self._limit:
            which = f"the first {self._limit} of {len(self.starts)} settings in search.start"
            space.inputs.note(f"only {which} run; raise budget.trials")
        self.budget = self._limit if self.grid is None else min(self._limit, len(self.starts) + len(self.grid))
        # The first packs go through the objectives and methods in turn, so that each is tried.
        self._branches = branches(space, pinned)
        self._openings = list(self._branches) if len(self._branches) > 1 or "method" not in pinned else []
        #: Time is short, so no untried method gets a pack of its own, and none that is slower than the leader's.
        self.frugal = False
        self.lessons: Sequence[Lesson] = ()
        self.trials: list[Trial] = []
        #: What the user has asked for, and has yet to run. It runs even if the budget is spent.
        self.wanted: list[Given] = []
        self._learnt: list[Given] = []
        self._tried: set[str] = set()
        #: The points that are left, by their texts, if the space is a grid or small enough to be listed.
        self._untried: dict[str, Point] | None = None
        self._waiting: dict[str, list[Point]] = defaultdict(list)

    def resume(self, trials: Sequence[Trial], journal: Journal) -> None:
        self.trials, space, study = list(trials), self.space, self.space.study
        space.go_on_from(trials)
        # A sampler that began again from the same seed would propose the same settings again.
        seed = stream_seed(study.seed, f"sampler {len(trials)}")
        self._sampler = samplers.Sampler("random" if self.grid else study.search.sampler, space.mode, seed)
        if trials and study.search.sampler == "tpe":
            self._sampler.recall(space, journal.history(self.name))
        # If nothing has worked, the user may have mended the cause, so what failed may be drawn again.
        forgives = self.grid is None and not any(trial.state == "complete" for trial in trials)
        self._tried = {_text(trial.point) for trial in trials if not (forgives and trial.state == "failed")}
        most = min(POINTS_A_TRIAL * self._limit, MAX_TRIALS)
        if points := self.grid or samplers.every_point(space, self.pinned, most, study.seed):
            self._untried = {text: point for point in points if (text := _text(point)) not in self._tried}
        for start in given.not_yet_run(space, self.starts[: self._limit], trials):
            self.want(start)
        self._fit_grid()
        self._openings = [o for o in self._openings if not any(o.items() <= _heads(t).items() for t in self._drawn)]
        self._learn()

    def _fit_grid(self) -> None:
        if self.grid is not None:
            self.budget = min(self._limit, len(self.trials) + len(self.wanted) + len(self._untried or ()))

    def _learn(self) -> None:
        points = [lesson.point_in(self.space, self.pinned) for lesson in self.lessons]
        self._sampler.borrow(self.space, zip((lesson.rank for lesson in self.lessons), points, strict=True))
        places = [(each.place, index) for index, each in enumerate(self.lessons) if each.place is not None]
        best = {_text(points[index]): points[index] for _, index in sorted(places)}
        first = itertools.islice(best.items(), min(LEARNT, max(1, self.budget // 2)))
        self._learnt = [Given(point, point, "learnt") for text, point in first if text not in self._tried]
        if self.lessons and self.budget < ENOUGH_TO_DOUBT:
            self._openings = [] if self._drawn else self._openings[:1]

    @property
    def _drawn(self) -> list[Trial]:
        """The trials that owe nothing to earlier studies."""
        return [trial for trial in self.trials if trial.origin != "learnt"]

    def want(self, wish: Given) -> bool:
        """Returns false if it leaves nothing open, and has been run or asked for already. What failed may run again."""
        for text in map(_text, samplers.every_point(self.space, wish.pins, 1) or ()):
            has_run = text in self._tried and any(_text(t.point) == text for t in self.trials if t.state != "failed")
            if has_run or any(other.pins == wish.pins for other in self.wanted):
                return False
            self._tried.discard(text)
            if self._untried:
                self._untried.pop(text, None)
        self.wanted.append(wish)
        self._fit_grid()
        return True

    @property
    def left(self) -> int:
        room = self.budget - len(self.trials)
        if self._untried is not None:
            room = min(room, len(self._untried) + len(self.wanted))
        return max(room, len(self.wanted))

    @property
    def has_tried_all(self) -> bool:
        """Whether it ends short of its budget, for lack of points. A grid's budget is its size."""
        return self.grid is None and len(self.trials) + self.left < self._limit

    def pack_size(self, largest: int, workers: float) -> int:
        """For `pack: auto`. Smaller packs give the sampler more rounds, and more tries at what members share."""
        if self.grid is not None:
            return max(1, min(largest, int(self.budget / max(1, workers))))
        return max(1, min(largest, int(self.budget / max(ROUNDS * max(1, workers), 2 * len(self._branches)))))

    def propose(self, journal: Journal, size: int, limit: int, number: int) -> list[Trial]:
        """The next pack, entered in the journal under the trial numbers from `number` on.

        It has `size` members if it can, and never more than `limit`. It has none if no point is left to try.
        """
        members: list[Trial] = []
        while self.left and not members:
            if waiting := self.wanted or self._learnt:
                members = self._enter_given(journal, waiting.pop(0), number)
                continue
            pins = self._next_pins(min(size, limit, self.left), limit)
            for pin in pins:
                shared = self.space.pack_key(members[0].point) if members else {}
                if draw := self._draw_new(journal, pin | shared):
                    members.append(self._add(journal, draw, number, members))
            if not members and not pins[0]:
                self.budget = len(self.trials)
        return members

    def _enter_given(self, journal: Journal, wish: Given, number: int) -> list[Trial]:
        """Alone, so that `msvr train` repeats it exactly."""
        draw = self._draw_new(journal, wish.pins)
        if wish.enqueued is not None:
            journal.dismiss(wish.enqueued, f"it ran as trial {number}" if draw else "it had been run already")
        if not draw and wish.origin != "learnt":
            say(f"note: {json.dumps(wish.asked)} has been run already, and is not run again")
        return [self._add(journal, draw, number, [], wish)] if draw else []

    def _next_pins(self, size: int, limit: int) -> list[Point]:
        if self.grid is not None:
            return self._next_of_grid(size)
        if not (opening := self._openings.pop(0) if self._openings and not self.frugal else {}):
            return [{}] * size
        # TPE learns a method's rates once it has so many trials, so more would be spent blindly.
        learns = self.space.study.search.pack == "auto" and self.space.study.search.sampler == "tpe"
        if learns and self.space.pooled and not self._drawn:
            # Beside settings that were learnt, and may mislead, it is as wide as it can be.
            size = min(
                limit, self.left, samplers.STARTUP, self.left if self.lessons else max(size, self.budget // ROUNDS)
            )
            return samplers.first_pack(self.space, opening | self.pinned, size)
        return [opening] * (min(size, samplers.STARTUP) if learns else size)

    def _next_of_grid(self, size: int) -> list[Point]:
        for point in () if self._waiting else itertools.islice((self._untried or {}).values(), self.left):
            self._waiting[_text(self.space.pack_key(point))].append(point)
        key, points = next(iter(self._waiting.items()))
        pins, rest = points[:size], self._waiting.pop(key)[size:]
        self._waiting.update({key: rest} if rest else {})
        return pins

    def _draw_new(self, journal: Journal, pin: Point) -> Draw | None:
        """A point with these settings that has not been tried, if one is found."""
        space, propose = self.space, self._sampler.propose
        history = journal.history(self.name) if space.study.search.sampler == "tpe" else ()
        draw = propose(space, pin | self.pinned, history)
        if not pin and history and (leader := self._in_place_of(draw[0])):
            draw = propose(space, leader | self.pinned, history)
        if _text(draw[0]) not in self._tried:
            return draw
        kept = {key: value for key, value in pin.items() if key in draw[0]}
        listed = (point for point in (self._untried or {}).values() if kept.items() <= point.items())
        others = itertools.chain(listed, [pin | self.pinned] * REDRAWS)
        draws = (propose(space, other, ()) for other in others)
        return next((each for each in draws if _text(each[0]) not in self._tried), None)

    def enter(self, journal: Journal, points: Sequence[Point], number: int) -> list[Trial]:
        """A pack of these whole points, which the caller has chosen."""
        members: list[Trial] = []
        for point in points:
            members.append(self._add(journal, (point, *samplers.stored(self.space, point)), number, members))
        return members

    def _add(self, journal: Journal, draw: Draw, number: int, pack: list[Trial], wish: Given | None = None) -> Trial:
        """As the next member of the pack, whose first has this number."""
        point, params, distributions = draw
        fields: dict[str, Any] = {
            "number": number + len(pack),
            "arm": self.name,
            "point": point,
            **self.describe(point),
        }
        if wish:
            fields["origin"] = wish.origin
        if wish and wish.reference:
            fields["config"]["solver"]["reference"] = wish.reference
        self.trials.append(journal.add(params, distributions, **fields, pack=pack[0].id if pack else journal.next_id))
        self._tried.add(_text(point))
        if self._untried:
            self._untried.pop(_text(point), None)
        return self.trials[-1]

    def describe(self, point: Point) -> dict[str, Any]:
        """The fields of this point's trial that depend on the arm."""
        return {"config": self.space.run_config(point)}

    def _in_place_of(self, point: Point) -> Point | None:
        """The leader's objective and method, if this point's method is slower, behind, and has had its share."""
        sign, passes = -1 if self.space.mode == "max" else 1, self.space.passes
        complete = [trial for trial in self.trials if trial.state == "complete"]
        leader = min(complete, key=lambda trial: sign * (trial.value or 0), default=None)
        if leader is None or passes(point) <= passes(leader.point):
            return None
        if leader.point["method"] not in self.space.domain("method", leader.point):  # the space has changed
            return None
        own = sum(trial.point["method"] == point["method"] for trial in self.trials)
        if not self.frugal and own * passes(point) < SLOW_SHARE * sum(passes(trial.point) for trial in self.trials):
            return None
        return {key: leader.point[key] for key in ("objective", "method") if key in leader.point}


def branches(space: BaseSpace, pinned: Point) -> list[Point]:
    """The pairs of an objective and a method: a baseline first, and then the quickest."""
    heads = (
        head for head in space.heads() if all(pinned.get(key, head[key]) == head[key] for key in LISTED if key in head)
    )
    pairs: list[Point] = [{key: head[key] for key in ("objective", "method") if key in head} for head in heads]
    distinct = {_text(pair): pair for pair in pairs}.values()
    return sorted(distinct, key=lambda pair: (not space.is_linear(pair), space.passes(pair)))


def _heads(trial: Trial) -> Point:
    return {key: trial.point.get(key) for key in LISTED}


def make_arms(space: BaseSpace) -> list[Arm]:
    study, lists = space.study, space.lists()
    given.check_starts(space, "search.start", study.search.start)
    for key in (each for each in (study.compare.by if study.compare else ()) if each not in lists):
        raise InputError(f"compare.by: {unknown('key', key, lists)}")
    choices = {key: as_list(lists[key]) for key in study.compare.by} if study.compare else {}
    arms = [Arm(space, dict(zip(choices, values, strict=True))) for values in itertools.product(*choices.values())]
    given.check_starts(space, "compare.by", [arm.pinned for arm in arms])
    if study.compare and len(arms) < 2:
        raise InputError(f"there is nothing to compare: the study has only one {' and one '.join(choices)}")
    if sum(arm.budget for arm in arms) > MAX_TRIALS:
        raise InputError(f"the study has more than {MAX_TRIALS:,} trials in all; lower budget.trials")
    return arms

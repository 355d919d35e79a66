"""An arm is one search over a space. A plain study has one; a comparison has one a rival, and a ladder one a rung."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from msvr.algorithms.engine.draws import stream_seed

from ..config import LISTED, MAX_TRIALS
from ..console import say
from ..notes import note
from ..record.journal import Journal
from ..record.trial import Trial
from . import given, grids, samplers
from .earlier import PriorTrial
from .leaderboard import Leaderboard
from .samplers import Learner, Sampler
from .space import Given, Point, Space

#: The default of `budget.trials`.
TRIALS = 48
#: `pack: auto` leaves the sampler at least so many rounds of proposals to learn from.
ROUNDS = 4
#: A space is listed whole if it has no more than so many points for each trial.
POINTS_A_TRIAL = 4
#: In a larger space, a draw that repeats a trial is made again at random, at most so many times.
REDRAWS = 50
#: So many of the best settings of earlier studies are tried first, and no more than half of the budget.
MOST_PRIOR_POINTS = 4
#: With fewer trials than this, a study that learns from earlier ones opens only its first branch.
MIN_TRIALS_FOR_ALL_BRANCHES = 16
#: A point, with its parameters and distributions as Optuna stores them.
Draw = tuple[Point, dict[str, Any], dict[str, Any]]


class Sampling(NamedTuple):
    """Where an arm's proposals come from."""

    learner: Learner | None
    prior_trials: Sequence[PriorTrial] = ()


class Capacity(NamedTuple):
    """What the workers can take, which bounds the next pack."""

    #: The most members that pay and fit in memory, for `pack: auto`.
    largest: int
    #: The workers that the arm can count on.
    workers: float
    #: No pack may have more members, whatever `search.pack` says.
    limit: float


def _text(point: Point) -> str:
    """Write a point so that equal points give equal texts, as with 1 and 1.0."""
    return json.dumps({key: int(x) if isinstance(x, float) and x % 1 == 0 else x for key, x in sorted(point.items())})


class Arm:
    """Decides what to try next, with some settings pinned. It tries no point twice, since all trials have one seed."""

    def __init__(self, space: Space, sampling: Sampling, pinned: Point | None = None, top: int = 1) -> None:
        """`top` is the number of leaders that it remembers."""
        study = space.study
        self.space, self._sampling, self.board = space, sampling, Leaderboard(space, top)
        self.pinned = pinned = pinned or {}
        self.name = ", ".join(str(value) if key in LISTED else f"{key}={value}" for key, value in pinned.items())
        #: The number of its rung, if it is one of a ladder.
        self.rung: int | None = None
        self._grid = grids.grid(space, pinned, study.seed) if study.search.is_grid else None
        starts = (start for start in study.search.start if all(start.get(k, v) == v for k, v in pinned.items()))
        self._starts = [space.given(start | pinned) for start in starts]
        self._limit = study.budget.trials or (TRIALS if self._grid is None else MAX_TRIALS)
        if len(self._starts) > self._limit:
            note(
                f"only the first {self._limit} of {len(self._starts)} settings in search.start run; raise budget.trials"
            )
        self.budget = self._limit if self._grid is None else min(self._limit, len(self._starts) + len(self._grid))
        self._openings = space.openings(pinned)
        self._branches = len(self._openings)
        #: If it is set, no untried branch gets a pack of its own, nor does one that costs more than the leader's.
        self.short_of_time = False
        self.trials: list[Trial] = []
        #: The ids of its trials that have not ended.
        self.running: set[int] = set()
        #: What the user has asked for, and has yet to run. It runs even if the budget is spent.
        self.requested: list[Given] = []
        self._prior_points: list[Given] = []
        self._tried: set[str] = set()
        #: The points that are left, by their texts, if the space is a grid or small enough to be listed.
        self._untried: dict[str, Point] | None = None
        self._grid_packs: dict[str, list[Point]] = defaultdict(list)

    def resume(self, journal: Journal) -> None:
        """Take up the arm's trials in the journal. Call this once, before any proposal."""
        space, study, self._journal = self.space, self.space.study, journal
        self.trials = trials = [trial for trial in journal.trials if trial.role == "search" and trial.arm == self.name]
        self.running = {trial.id for trial in trials if trial.state == "running"}
        space.resume(trials)
        # If nothing has worked, the user may have mended the cause, so what failed may be drawn again.
        retries = self._grid is None and not any(trial.state == "complete" for trial in trials)
        self._tried = {_text(trial.point) for trial in trials if not (retries and trial.state == "failed")}
        most = min(POINTS_A_TRIAL * self._limit, MAX_TRIALS)
        if points := self._grid or grids.every_point(space, self.pinned, most, study.seed):
            self._untried = {text: point for point in points if (text := _text(point)) not in self._tried}
        for start in given.not_yet_run(space, self._starts[: self._limit], trials):
            self.request(start)
        self._fit_budget_to_grid()
        self._begin_sampling()

    def _begin_sampling(self) -> None:
        """Set up the sampler and the untried branches, from the trials so far and nothing else."""
        space, own = self.space, self._own_trials
        # A sampler that began again from the same seed would propose the same settings again.
        seed = stream_seed(space.study.seed, f"sampler {len(self.trials)}")
        self._sampler = Sampler(self._sampling.learner, space.goal, seed)
        if self.trials:
            self._sampler.recall(space, self._history())
        self._openings = [each for each in self._openings if not any(each.items() <= t.point.items() for t in own)]
        self._use_prior_trials()

    def _history(self) -> Sequence[Any]:
        """Return the trials from which the sampler learns, as Optuna has them."""
        return self._journal.history(self.name) if self._sampling.learner else ()

    def _fit_budget_to_grid(self) -> None:
        if self._grid is not None:
            self.budget = min(self._limit, len(self.trials) + len(self.requested) + len(self._untried or ()))

    def _use_prior_trials(self) -> None:
        """Let earlier studies guide the sampler, and queue their best points."""
        prior = self._sampling.prior_trials
        points = [trial.point_in(self.space, self.pinned) for trial in prior]
        self._sampler.borrow(self.space, zip((trial.rank for trial in prior), points, strict=True))
        places = [(trial.place, index) for index, trial in enumerate(prior) if trial.place is not None]
        best = {_text(points[index]): points[index] for _, index in sorted(places)}
        first = itertools.islice(best.items(), min(MOST_PRIOR_POINTS, max(1, self.budget // 2)))
        self._prior_points = [Given(point, point, "learnt") for text, point in first if text not in self._tried]
        if prior and self.budget < MIN_TRIALS_FOR_ALL_BRANCHES:
            self._openings = [] if self._own_trials else self._openings[:1]

    @property
    def _own_trials(self) -> list[Trial]:
        """The trials that owe nothing to earlier studies."""
        return [trial for trial in self.trials if trial.origin != "learnt"]

    def request(self, start: Given) -> bool:
        """Queue settings of the user's. Return false if they leave nothing open, and have run or are queued already.

        Settings whose trial has failed may run again.
        """
        if only := grids.every_point(self.space, start.pins, 1):
            text = _text(only[0])
            has_run = text in self._tried and any(_text(t.point) == text for t in self.trials if t.state != "failed")
            if has_run or any(other.pins == start.pins for other in self.requested):
                return False
            self._tried.discard(text)
            if self._untried:
                self._untried.pop(text, None)
        self.requested.append(start)
        self._fit_budget_to_grid()
        return True

    @property
    def left(self) -> int:
        """The number of trials that it has yet to propose."""
        room = self.budget - len(self.trials)
        if self._untried is not None:
            room = min(room, len(self._untried) + len(self.requested))
        return max(room, len(self.requested))

    @property
    def has_tried_all(self) -> bool:
        """Whether it ends short of its budget, for lack of points. A grid's budget is its size."""
        return self._grid is None and len(self.trials) + self.left < self._limit

    def has_tried(self, point: Point) -> bool:
        return _text(point) in self._tried

    def pack_size(self, largest: int, workers: float) -> int:
        """Choose a size for `pack: auto`. Smaller packs give the sampler more rounds to learn from."""
        rounds = max(1, workers) if self._grid is not None else max(ROUNDS * max(1, workers), 2 * self._branches)
        return max(1, min(largest, int(self.budget / rounds)))

    def propose(self, capacity: Capacity) -> list[Trial]:
        """Enter the next pack in the journal, and return its members. It has none if no point is left to try."""
        pack = self.space.study.search.pack
        size = self.pack_size(capacity.largest, capacity.workers) if pack == "auto" else pack
        limit = int(min(capacity.largest if pack == "auto" else size, capacity.limit))
        members: list[Trial] = []
        while self.left and not members:
            if waiting := self.requested or self._prior_points:
                members = self._enter_given(waiting.pop(0))
                continue
            pins = self._next_pins(min(size, limit, self.left), limit)
            for pin in pins:
                shared = self.space.pack_key(members[0].point) if members else {}
                if draw := self._draw_new(pin | shared):
                    members.append(self._add(draw, members))
            if not members and not pins[0]:  # even a free draw found nothing new
                self.budget = len(self.trials)
        return members

    def _enter_given(self, start: Given) -> list[Trial]:
        """Enter given settings as a pack of one, so that `msvr train` repeats their trial exactly."""
        draw = self._draw_new(start.pins)
        if start.enqueued is not None:
            outcome = f"it ran as trial {self._journal.next_number}" if draw else "it had been run already"
            self._journal.dismiss(start.enqueued, outcome)
        if not draw and start.origin != "learnt":
            say(f"note: {json.dumps(start.asked)} has been run already, and is not run again")
        return [self._add(draw, [], start)] if draw else []

    def _next_pins(self, size: int, limit: int) -> list[Point]:
        """Return the settings to pin for each member of the next pack, which has about `size` and at most `limit`."""
        if self._grid is not None:
            return self._next_of_grid(size)
        if not self._openings or self.short_of_time:
            return [{}] * size
        opening = self._openings.pop(0)
        size = self.space.opening_size(opening, size)
        if self.space.study.search.pack != "auto" or not self._sampling.learner:
            return [opening] * size
        # The sampler learns a branch's settings once it has STARTUP trials, so more would be spent blindly.
        if self.space.pooled and not self._own_trials:
            # Settings from earlier studies may mislead, so beside them this pack is as wide as it can be.
            width = self.left if self._sampling.prior_trials else max(size, self.budget // ROUNDS)
            return self.space.first_pack(opening | self.pinned, min(limit, self.left, samplers.STARTUP, width))
        size = min(size, samplers.STARTUP)
        return (
            self.space.first_pack(opening | self.pinned, size) if self.space.sweeps_every_opening else [opening] * size
        )

    def _next_of_grid(self, size: int) -> list[Point]:
        """Take up to `size` of the grid's points that can share a pack."""
        if not self._grid_packs:
            for point in itertools.islice((self._untried or {}).values(), self.left):
                self._grid_packs[_text(self.space.pack_key(point))].append(point)
        key = next(iter(self._grid_packs))
        points = self._grid_packs.pop(key)
        if len(points) > size:
            self._grid_packs[key] = points[size:]
        return points[:size]

    def _draw_new(self, pin: Point) -> Draw | None:
        """Draw a point with these settings that has not been tried. Return None if none is found."""
        space, propose, history = self.space, self._sampler.propose, self._history()
        draw = propose(space, pin | self.pinned, history)
        if not pin and history and self.board.leaders:
            leader = self.board.leaders[0]
            if branch := space.branch_instead(draw[0], leader, self.trials, short_of_time=self.short_of_time):
                draw = propose(space, branch | self.pinned, history)
        if not self.has_tried(draw[0]):
            return draw
        kept = {key: value for key, value in pin.items() if key in draw[0]}
        listed = (point for point in (self._untried or {}).values() if kept.items() <= point.items())
        for other in itertools.chain(listed, [pin | self.pinned] * REDRAWS):
            draw = propose(space, other, ())
            if not self.has_tried(draw[0]):
                return draw
        return None

    def _add(self, draw: Draw, pack: list[Trial], start: Given | None = None, **fields: Any) -> Trial:
        """Enter a trial in the journal, as the next member of this pack, and with any further fields."""
        (point, params, distributions), journal = draw, self._journal
        trial = journal.add(
            params,
            distributions,
            role="search",
            number=journal.next_number,
            arm=self.name,
            rung=self.rung,
            pack=pack[0].id if pack else journal.next_id,
            point=point,
            config=self.space.config_of_given(point, start) if start else self.space.run_config(point),
            origin=start.origin if start else None,
            **fields,
        )
        self.trials.append(trial)
        self.running.add(trial.id)
        self._tried.add(_text(point))
        if self._untried:
            self._untried.pop(_text(point), None)
        return trial

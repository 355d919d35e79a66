"""Decides what an arm of a study tries next. A plain study has one arm; a comparison has one for each rival."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.errors import unknown
from msvr.algorithms.parts.methods import method_named

from ..config import LISTED, MAX_TRIALS
from ..config.domains import Range, as_list, holds
from ..errors import InputError
from ..storage.trial import Trial
from . import defaults, samplers
from .journal import Journal
from .points import Point
from .space import RATE_KEYS, Space

#: `pack: auto` leaves the sampler at least so many rounds of proposals to learn from.
ROUNDS = 4
#: A method that is behind the leader, and slower, gets no more trials while it has had this share of the passes.
SLOW_SHARE = 0.08


def _text(point: Point) -> str:
    return json.dumps(point, sort_keys=True)


class Arm:
    """One search, with some settings pinned."""

    def __init__(self, space: Space, pinned: Point) -> None:
        study = space.study
        self.space, self.pinned = space, pinned
        self.name = ", ".join(str(value) if key in LISTED else f"{key}={value}" for key, value in pinned.items())
        self.grid = samplers.grid(space, pinned, study.seed) if study.search.sampler == "grid" else None
        starts = (start for start in study.search.start if all(start.get(k, v) == v for k, v in pinned.items()))
        self.starts = [_placed(space, start | pinned) for start in starts]
        self.budget = study.budget.trials or (defaults.TRIALS if self.grid is None else MAX_TRIALS)
        if self.grid is not None:
            self.budget = min(self.budget, len(self.starts) + len(self.grid))
        # The first packs go through the objectives and methods in turn, so that each is tried.
        self._branches = branches(space, pinned)
        self._openings = list(self._branches) if len(self._branches) > 1 or "method" not in pinned else []
        #: Time is short, so no untried method gets a pack of its own, and none that is slower than the leader's.
        self.frugal = False
        self.trials: list[Trial] = []
        self._waiting: dict[str, list[Point]] = defaultdict(list)

    def resume(self, trials: Sequence[Trial]) -> None:
        self.trials = list(trials)
        study = self.space.study
        # A sampler that began again from the same seed would propose the same settings again.
        seed = stream_seed(study.seed, f"sampler {len(trials)}")
        self._sampler = samplers.Sampler("random" if self.grid else study.search.sampler, self.space.mode, seed)
        tried = {_text(trial.point) for trial in trials[len(self.starts) :]}
        untried = [point for point in self.grid or () if _text(point) not in tried]
        for point in untried[: max(0, self.budget - max(len(trials), len(self.starts)))]:
            self._waiting[_text(self.space.pack_key(point))].append(point)
        self._openings = [o for o in self._openings if not any(o.items() <= _heads(t).items() for t in trials)]

    @property
    def left(self) -> int:
        return max(0, self.budget - len(self.trials))

    def pack_size(self, largest: int, workers: float) -> int:
        """For `pack: auto`. Smaller packs give the sampler more rounds, and more tries at what members share."""
        if self.grid is not None:
            return max(1, min(largest, int(self.budget / max(1, workers))))
        return max(1, min(largest, int(self.budget / max(ROUNDS * max(1, workers), 2 * len(self._branches)))))

    def propose(self, journal: Journal, size: int, limit: int, number: int) -> list[Trial]:
        """The next pack, entered in the journal under the trial numbers from `number` on.

        It has `size` members if it can, and never more than `limit`.
        """
        size = min(size, limit, self.left)
        if len(self.trials) < len(self.starts):  # alone, so that `msvr train` repeats it exactly
            pins = [self.starts[len(self.trials)]]
        elif self.grid is not None:
            key, points = next(iter(self._waiting.items()))
            pins, rest = points[:size], self._waiting.pop(key)[size:]
            self._waiting.update({key: rest} if rest else {})
        elif opening := self._openings.pop(0) if self._openings and not self.frugal else {}:
            # TPE learns a method's rates once it has so many trials, so more would be spent blindly.
            learns = self.space.study.search.pack == "auto" and self.space.study.search.sampler == "tpe"
            pins = [opening] * (min(size, samplers.STARTUP) if learns else size)
            if learns and self.space.pools and not self.trials:
                size = min(limit, samplers.STARTUP, max(size, self.budget // ROUNDS))
                pins = samplers.first_pack(self.space, opening | self.pinned, size)
        else:
            pins = [{}] * size
        return self.enter(journal, pins, number)

    def enter(self, journal: Journal, pins: Sequence[Point], number: int) -> list[Trial]:
        """A pack with a member for each of these. The sampler draws the settings that they leave open."""
        members: list[Trial] = []
        for pin in pins:
            shared = self.space.pack_key(members[0].point) if members else {}
            history = journal.history(self.name) if self.space.study.search.sampler == "tpe" else ()
            point, params, distributions = self._sampler.propose(self.space, pin | shared | self.pinned, history)
            if not (pin or members) and history and (leader := self._in_place_of(point)):
                point, params, distributions = self._sampler.propose(self.space, leader | self.pinned, history)
            fields = {"number": number + len(members), "arm": self.name, "point": point} | self.describe(point)
            pack = members[0].id if members else len(journal.trials)
            members.append(journal.add(params, distributions, **fields, pack=pack))
        self.trials += members
        return members

    def describe(self, point: Point) -> dict[str, Any]:
        """The fields of this point's trial that depend on the arm."""
        return {"config": self.space.run_config(point)}

    def _in_place_of(self, point: Point) -> Point | None:
        """The leader's objective and method, if this point's method is slower, behind, and has had its share."""
        sign = -1 if self.space.mode == "max" else 1
        complete = [trial for trial in self.trials if trial.state == "complete"]
        leader = min(complete, key=lambda trial: sign * (trial.value or 0), default=None)
        if leader is None or _passes(point) <= _passes(leader.point):
            return None
        own = sum(trial.point["method"] == point["method"] for trial in self.trials)
        if not self.frugal and own * _passes(point) < SLOW_SHARE * sum(_passes(trial.point) for trial in self.trials):
            return None
        return {key: leader.point[key] for key in ("objective", "method") if key in leader.point}


def branches(space: Space, pinned: Point) -> list[Point]:
    """The pairs of an objective and a method: a baseline first, and then the quickest."""
    heads = (
        head for head in space.heads() if all(pinned.get(key, head[key]) == head[key] for key in LISTED if key in head)
    )
    pairs: list[Point] = [{key: head[key] for key in ("objective", "method") if key in head} for head in heads]
    distinct = {_text(pair): pair for pair in pairs}.values()
    return sorted(distinct, key=lambda pair: (not space.is_linear(pair), _passes(pair)))


def _passes(point: Point) -> int:
    return method_named(point["method"]).passes


def _heads(trial: Trial) -> Point:
    return {key: trial.point.get(key) for key in LISTED}


def make_arms(space: Space) -> list[Arm]:
    study = space.study
    _check_pins(space, "search.start", study.search.start)
    choices = {key: _choices(space, key) for key in study.compare.by} if study.compare else {}
    arms = [Arm(space, dict(zip(choices, values, strict=True))) for values in itertools.product(*choices.values())]
    _check_pins(space, "compare.by", [arm.pinned for arm in arms])
    if study.compare and len(arms) < 2:
        raise InputError(f"there is nothing to compare: the study has only one {' and one '.join(choices)}")
    if sum(arm.budget for arm in arms) > MAX_TRIALS:
        raise InputError(f"the study has more than {MAX_TRIALS:,} trials in all; lower budget.trials")
    return arms


def _choices(space: Space, key: str) -> list[Any]:
    lists = [*LISTED, *(name for name, domain in space.study.space.items() if not isinstance(domain, Range))]
    if key not in lists:
        raise InputError(f"compare.by: {unknown('key', key, lists)}")
    return as_list(space.domain(key, {}) if key in LISTED else space.study.space[key])


def _check_pins(space: Space, source: str, pins: Sequence[Point]) -> None:
    """A pinned rate may leave its range. Other settings must be ones that the study has checked."""
    domains = defaultdict(list)
    for key, domain in space.domains():
        domains[key].append(domain)
    for key, value in (item for pin in pins for item in pin.items()):
        if key not in domains and any(space.is_linear(head) and not space.acts(key, head) for head in space.heads()):
            space.inputs.note(f"{source}: {key} has no effect under these objectives and methods")
            continue
        anywhere = any if key in ("method", "blocks_per_step") else all
        if key not in domains or not (key in RATE_KEYS or anywhere(holds(d, value) for d in domains[key])):
            home = LISTED.get(key, "space")
            raise InputError(f"{source} has {key} {value}, which is outside the study's {home} or its budget")


def _placed(space: Space, start: Point) -> Point:
    """A start, with an objective, a method and a rule under which all its settings apply, unless any would do."""
    choices = (*LISTED, "update") if any(key.startswith("update.") for key in start) else LISTED
    heads = [{key: head[key] for key in choices if key in head} for head in space.heads()]
    heads = [head for head in heads if all(start.get(key, value) == value for key, value in head.items())]
    fit = [head for head in heads if all(space.acts(key, head) for key in start)]
    if "blocks_per_step" in start:
        fit = [head for head in fit if holds(space.domain("blocks_per_step", head), start["blocks_per_step"])]
    return start if not fit or (len(fit) == len(heads) and len(space.study.objectives) < 2) else fit[0] | start

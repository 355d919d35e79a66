"""Chooses values for a space's settings: Optuna's TPE and random samplers, and the grid."""

import copy
import itertools
import json
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from ..config import MAX_TRIALS
from ..config.domains import Range, as_list, extremes, holds, middle, nearest, varies
from ..errors import InputError
from .base_space import BaseSpace
from .optuna_internals import StudyView
from .points import Point

#: TPE draws a group of settings at random until so many trials with that group have ended.
STARTUP = 6
#: With so many trials, a branch no longer learns from the others.
OWN_TRIALS = 24
#: A grid takes so many step sizes from the default range of lr, and the middle of the other default ranges.
GRID_STEPS = 5
#: Until TPE has trials enough of its own, this share of its draws follows earlier studies. The rest are random, in
#: case those studies mislead.
GUIDED = 0.5

#: A point's settings as Optuna stores them, and their distributions.
Stored = tuple[dict[str, Any], dict[str, BaseDistribution]]


def _distribution(key: str, domain: Any) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution([_plain(value) for value in as_list(domain)])
    if domain.is_whole(key):
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def _plain(value: Any) -> Any:
    """Optuna stores only scalars, so a choice such as [64, 64] goes as text."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def _as_seen(trial: FrozenTrial) -> FrozenTrial:
    """TPE ignores a failed trial, so its settings would look untried and be tried again. It is shown as the worst."""
    if trial.state == TrialState.FAIL:
        trial = copy.copy(trial)
        trial.state = TrialState.PRUNED
    return trial


def _renamed(trial: FrozenTrial, prefix: str, wanted: dict[str, BaseDistribution]) -> FrozenTrial:
    """The trial as if it had drawn the wanted settings under this prefix."""
    seen = copy.copy(trial)
    found = {_key_of(name): name for name in trial.params}
    keys = [key for key in wanted if key in found and trial.distributions[found[key]] == wanted[key]]
    seen.params = {prefix + key: trial.params[found[key]] for key in keys}
    seen.distributions = {prefix + key: wanted[key] for key in keys}
    return seen


def first_pack(space: BaseSpace, head: Point, size: int) -> list[Point]:
    """A study's first trials lie in the middle of the space, but for lr, whose range they cover evenly."""
    point = space.centre(head)
    rates = space.domain("lr", point)
    if "lr" in head or not isinstance(rates, Range) or not rates.log:
        return [head] * size
    return [point | {"lr": rates.low * (rates.high / rates.low) ** ((i + 0.5) / size)} for i in range(size)]


def stored(space: BaseSpace, point: Point) -> Stored:
    """Those of its settings that are searched, and lie in their domains."""
    params, distributions = {}, {}
    for prefix, keys in (group(point) for group in space.groups):
        for key in (each for each in keys if each in point):
            if varies(domain := space.domain(key, point)) and holds(domain, point[key]):
                params[prefix + key] = _plain(nearest(key, domain, point[key]))
                distributions[prefix + key] = _distribution(key, domain)
    return params, distributions


def _key_of(name: str) -> str:
    return name.rpartition("/")[2]


class Sampler:
    def __init__(self, kind: str, mode: str, seed: int) -> None:
        storage = optuna.storages.InMemoryStorage()
        name = optuna.create_study(storage=storage, direction="maximize" if mode == "max" else "minimize").study_name
        self._view = StudyView(name, storage)
        self._trial = storage.get_trial(storage.create_new_trial(storage.get_study_id_from_name(name)))
        self._trial.number = -1  # TPE leaves out the trial with this number
        self._random, self._coin = optuna.samplers.RandomSampler(seed % 2**32), random.Random(seed)
        self._tpe, self._sign = None, -1 if mode == "max" else 1
        if kind == "tpe":
            self._tpe = optuna.samplers.TPESampler(seed=seed % 2**32, multivariate=True, n_startup_trials=STARTUP)
        #: Trials from before the space changed, by their numbers in Optuna, as this space would have stored them.
        self._translated: dict[int, Stored] = {}
        #: Settings that some of those lack. They are drawn apart, so that all others still learn from every trial.
        self._apart: set[str] = set()
        self._borrowed: list[FrozenTrial] = []

    def recall(self, space: BaseSpace, history: Sequence[FrozenTrial]) -> None:
        """Prepare to learn from trials that may have been drawn from another space."""
        for trial in (each for each in history if "msvr" in each.user_attrs):
            point = trial.user_attrs["msvr"]["point"]
            if (now := stored(space, point)) != (trial.params, trial.distributions):
                self._translated[trial.number] = now
            domains = space.domains_at(point)
            self._apart |= {k for k, d in domains.items() if varies(d) and not (k in point and holds(d, point[k]))}

    def borrow(self, space: BaseSpace, ranked: Iterable[tuple[float, Point]]) -> None:
        """Be guided by another study's points, each with its rank there, from 0 for the best to 1."""
        for rank, point in ranked:
            params, distributions = stored(space, point)
            trial = optuna.trial.create_trial(params=params, distributions=distributions, value=self._sign * rank)
            trial.number = len(self._borrowed)
            self._borrowed.append(trial)

    def propose(
        self, space: BaseSpace, pinned: Point, history: Sequence[FrozenTrial]
    ) -> tuple[Point, dict[str, Any], dict[str, BaseDistribution]]:
        """A point that keeps the pinned settings; then its parameters and distributions, as Optuna stores them."""
        point: Point = {}
        history = [*map(self._in_this_space, history)] if self._translated else history
        for group in space.groups:
            prefix, keys = group(point)
            domains = {key: space.domain(key, point) for key in keys}
            free = {key: _distribution(key, d) for key, d in domains.items() if varies(d) and key not in pinned}
            drawn: dict[str, Any] = {}
            for pooled, apart in itertools.product((False, True), repeat=2):
                part = {
                    k: d for k, d in free.items() if (k.startswith(space.pooled), k in self._apart) == (pooled, apart)
                }
                drawn |= self._draw(space, prefix, part, history, pooled=pooled) if part else {}
            for key, domain in domains.items():
                if key in drawn and not isinstance(domain, Range):
                    point[key] = next(value for value in domain if _plain(value) == drawn[key])
                else:
                    point[key] = drawn.get(key, pinned.get(key, extremes(domain)[0]))
        return point, *stored(space, point)

    def _in_this_space(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number in self._translated:
            trial = copy.copy(trial)
            trial.params, trial.distributions = self._translated[trial.number]
        return trial

    def _draw(
        self,
        space: BaseSpace,
        prefix: str,
        free: dict[str, BaseDistribution],
        history: Sequence[FrozenTrial],
        *,
        pooled: bool,
    ) -> Point:
        """Until a branch has trials enough of its own, it learns `pooled` settings from those of all branches."""
        named = {prefix + key: distribution for key, distribution in free.items()}
        if pooled and sum(named.keys() <= trial.params.keys() for trial in history) < OWN_TRIALS:
            history = [_renamed(trial, prefix, free) for trial in history]
        drawn = self._by_tpe(named, history)
        if not drawn and self._borrowed and self._coin.random() < GUIDED:
            drawn = self._by_tpe(
                named, [_renamed(t, prefix, free) for t in self._borrowed] if pooled else self._borrowed
            )
        if drawn:
            return {key: drawn[prefix + key] for key in free}
        left = {key: _least_tried(key, d, history) if space.is_free(key) else d for key, d in free.items()}
        return {key: self._random.sample_independent(self._view, self._trial, key, d) for key, d in left.items()}

    def _by_tpe(self, free: dict[str, BaseDistribution], trials: Sequence[FrozenTrial]) -> dict[str, Any]:
        """Nothing, if too few of the trials have these settings."""
        if not self._tpe:
            return {}
        self._view.shown = [_as_seen(trial) for trial in trials if free.keys() <= trial.params.keys()]
        return self._tpe.sample_relative(self._view, self._trial, free)


def _least_tried(key: str, distribution: BaseDistribution, history: Sequence[FrozenTrial]) -> BaseDistribution:
    """Of a list, only the choices that the fewest trials have had, so that the first trials cover it."""
    if not isinstance(distribution, CategoricalDistribution):
        return distribution
    counts = Counter(x for trial in history for name, x in trial.params.items() if key in (name, _key_of(name)))
    fewest = min(counts[choice] for choice in distribution.choices)
    return CategoricalDistribution([choice for choice in distribution.choices if counts[choice] == fewest])


def _grid_values(key: str, domain: Any) -> list[Any]:
    if not isinstance(domain, Range):
        return as_list(domain)
    if key != "lr":
        return [middle(key, domain)]
    return [
        float(f"{domain.low * (domain.high / domain.low) ** (i / (GRID_STEPS - 1)):.2g}") for i in range(GRID_STEPS)
    ]


def _all_values(key: str, domain: Any) -> Sequence[Any] | None:
    """None for a range of fractions."""
    if not isinstance(domain, Range):
        return as_list(domain)
    if domain.is_whole(key):
        return range(int(domain.low), int(domain.high) + 1)
    return None if varies(domain) else [domain.low]


def _combinations(
    space: BaseSpace, pinned: Point, values_of: Callable[[str, Any], Sequence[Any] | None], most: int, seed: int
) -> list[Point] | None:
    """In a seeded random order, so that a part of them is a fair sample. None if there are more than `most`."""
    points: list[Point] = [{}]
    for group in space.groups:
        wider: list[Point] = []
        for point in points:
            keys = group(point).keys
            found = ([pinned[key]] if key in pinned else values_of(key, space.domain(key, point)) for key in keys)
            values = [each for each in found if each is not None]
            if len(values) < len(keys) or len(wider) + math.prod(len(each[: most + 1]) for each in values) > most:
                return None
            wider += (point | dict(zip(keys, each, strict=True)) for each in itertools.product(*values))
        points = wider
    random.Random(seed).shuffle(points)
    return points


def grid(space: BaseSpace, pinned: Point, seed: int) -> list[Point]:
    if (points := _combinations(space, pinned, _grid_values, MAX_TRIALS, seed)) is None:
        raise InputError(f"the grid has more than {MAX_TRIALS:,} points; list fewer values, or use tpe")
    return points


def every_point(space: BaseSpace, pinned: Point, most: int, seed: int = 0) -> list[Point] | None:
    """All that keep the pinned settings, or None if there are more than `most`."""
    return _combinations(space, pinned, _all_values, most, seed)

"""Chooses values for a space's settings: Optuna's TPE and random samplers, and the grid."""

import copy
import itertools
import json
import math
import random
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from ..config import MAX_TRIALS
from ..config.domains import Range, as_list, extremes, holds, is_whole, middle, varies
from ..errors import InputError
from .optuna_internals import StudyView
from .points import Point
from .space import POOLED, Space

#: TPE draws a group of settings at random until so many trials with that group have ended.
STARTUP = 6
#: With so many trials, a branch no longer learns from the others.
OWN_TRIALS = 24
#: A grid takes so many step sizes from the default range of lr, and the middle of the other default ranges.
GRID_STEPS = 5


def _distribution(key: str, domain: Any) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution([_plain(value) for value in as_list(domain)])
    if is_whole(key, domain):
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
    found = {name.rpartition("/")[2]: name for name in trial.params}
    keys = [key for key in wanted if key in found and trial.distributions[found[key]] == wanted[key]]
    seen.params = {prefix + key: trial.params[found[key]] for key in keys}
    seen.distributions = {prefix + key: wanted[key] for key in keys}
    return seen


def first_pack(space: Space, head: Point, size: int) -> list[Point]:
    """A study's first trials lie in the middle of the space, but for lr, whose range they cover evenly."""
    point = space.centre(head)
    rates = space.domain("lr", point)
    if "lr" in head or not isinstance(rates, Range) or not rates.log:
        return [head] * size
    return [point | {"lr": rates.low * (rates.high / rates.low) ** ((i + 0.5) / size)} for i in range(size)]


class Sampler:
    def __init__(self, kind: str, mode: str, seed: int) -> None:
        storage = optuna.storages.InMemoryStorage()
        name = optuna.create_study(storage=storage, direction="maximize" if mode == "max" else "minimize").study_name
        self._view = StudyView(name, storage)
        self._trial = storage.get_trial(storage.create_new_trial(storage.get_study_id_from_name(name)))
        self._trial.number = -1  # TPE leaves out the trial with this number
        self._random = optuna.samplers.RandomSampler(seed % 2**32)
        self._tpe = None
        if kind == "tpe":
            self._tpe = optuna.samplers.TPESampler(seed=seed % 2**32, multivariate=True, n_startup_trials=STARTUP)

    def propose(
        self, space: Space, pinned: Point, history: Sequence[FrozenTrial]
    ) -> tuple[Point, dict[str, Any], dict[str, BaseDistribution]]:
        """A point that keeps the pinned settings; then its parameters and distributions, as Optuna stores them."""
        params: dict[str, Any] = {}
        distributions: dict[str, BaseDistribution] = {}
        point: Point = {}
        for group in space.groups:
            prefix, keys = group(point)
            domains = {key: space.domain(key, point) for key in keys}
            searched = {key: _distribution(key, domain) for key, domain in domains.items() if varies(domain)}
            free = {key: distribution for key, distribution in searched.items() if key not in pinned}
            pooled = {key: free.pop(key) for key in list(free) if space.pools and key.startswith(POOLED)}
            drawn = self._draw({prefix + key: d for key, d in free.items()}, history)
            drawn |= self._draw_pooled(prefix, pooled, history)
            for key, domain in domains.items():
                name = prefix + key
                if name in drawn and not isinstance(domain, Range):
                    point[key] = next(value for value in domain if _plain(value) == drawn[name])
                else:
                    point[key] = drawn.get(name, pinned.get(key, extremes(domain)[0]))
                if key in searched and holds(domain, point[key]):
                    params[name], distributions[name] = _plain(point[key]), searched[key]
        return point, params, distributions

    def _draw_pooled(self, prefix: str, free: dict[str, BaseDistribution], history: Sequence[FrozenTrial]) -> Point:
        """Until a branch has trials enough of its own, it learns these settings from those of all branches."""
        named = {prefix + key: distribution for key, distribution in free.items()}
        if free and sum(named.keys() <= trial.params.keys() for trial in history) < OWN_TRIALS:
            history = [_renamed(trial, prefix, free) for trial in history]
        return self._draw(named, history)

    def _draw(self, free: dict[str, BaseDistribution], history: Sequence[FrozenTrial]) -> dict[str, Any]:
        drawn = {}
        if self._tpe and free:
            self._view.shown = [_as_seen(trial) for trial in history if free.keys() <= trial.params.keys()]
            drawn = self._tpe.sample_relative(self._view, self._trial, free)
        return drawn or {n: self._random.sample_independent(self._view, self._trial, n, d) for n, d in free.items()}


def _grid_values(key: str, domain: Any) -> list[Any]:
    if not isinstance(domain, Range):
        return as_list(domain)
    if key != "lr":
        return [middle(key, domain)]
    return [
        float(f"{domain.low * (domain.high / domain.low) ** (i / (GRID_STEPS - 1)):.2g}") for i in range(GRID_STEPS)
    ]


def grid(space: Space, pinned: Point, seed: int) -> list[Point]:
    """Every point of the grid, in a seeded random order, so that a part of it is a fair sample."""
    points: list[Point] = [{}]
    for group in space.groups:
        wider: list[Point] = []
        for point in points:
            keys = group(point).keys
            values = [[pinned[key]] if key in pinned else _grid_values(key, space.domain(key, point)) for key in keys]
            if len(wider) + math.prod(map(len, values)) > MAX_TRIALS:
                raise InputError(f"the grid has more than {MAX_TRIALS:,} points; list fewer values, or use tpe")
            wider += (point | dict(zip(keys, each, strict=True)) for each in itertools.product(*values))
        points = wider
    random.Random(seed).shuffle(points)
    return points

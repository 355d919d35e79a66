"""Draws values for a space's settings, through Optuna's samplers."""

import copy
import json
import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from ..config import functions
from ..config.domains import Range, as_list, extremes, holds, nearest, varies
from ..errors import InputError
from ..record.goal import Goal
from .optuna_internals import StudyView
from .own_sampler import OwnSampler
from .space import Point, Space

#: TPE draws a group of settings at random until so many trials with that group have ended.
STARTUP = 6
#: With so many trials, a branch no longer learns from the others.
OWN_TRIALS = 24
#: Until TPE has trials enough of its own, this share of its draws follows earlier studies. The rest are random, in
#: case those studies mislead.
GUIDED = 0.5
#: A sampler's time grows with the trials that it is shown. Of more than so many it sees the best, and a sample.
MOST_SHOWN, BEST_SHOWN = 400, 25
#: A Gaussian process sees no loss further above the median than so many times the best one lies below it.
OUTLIER = 10

#: A point's settings as Optuna stores them, and their distributions.
Stored = tuple[dict[str, Any], dict[str, BaseDistribution]]

#: Builds from a seed the Optuna sampler that learns from earlier trials.
Learner = Callable[[int], BaseSampler]
#: For each value of `search.sampler`, its learner. Without one, settings are drawn at random, or taken from a grid.
LEARNERS: dict[str, Learner | None] = {
    "tpe": lambda seed: TPESampler(seed=seed, multivariate=True, n_startup_trials=STARTUP),
    "gp": lambda seed: GPSampler(seed=seed, n_startup_trials=STARTUP),
    "random": None,
    "grid": None,
}


class _Passed:
    """The learner for a sampler that the user has passed from Python."""

    def __init__(self, sampler: BaseSampler) -> None:
        self._sampler, self._is_taken = sampler, False

    def __call__(self, seed: int) -> BaseSampler:
        """Return it for the first search, and a copy for each further one, such as a comparison's next rival."""
        if self._is_taken:
            with suppress(TypeError):  # some hold a lock, and have to be shared
                return copy.deepcopy(self._sampler)
        self._is_taken = True
        return self._sampler


def learner_named(name: str) -> Learner | None:
    """Return the learner for a value of `search.sampler`."""
    if name in LEARNERS:
        return LEARNERS[name]
    if name not in functions.registered:
        raise InputError(f"search.sampler: {name} was passed from Python, so pass it again from there")
    return _Passed(functions.registered[name])


def _distribution(key: str, domain: Any) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution([_plain(value) for value in as_list(domain)])
    low, high = extremes(domain)
    step = None if domain.log else domain.step  # Optuna takes only one of the two, so such a draw is rounded afterwards
    if domain.is_whole(key):
        return IntDistribution(int(low), int(high), log=domain.log, step=int(step or 1))
    return FloatDistribution(low, high, log=domain.log, step=step)


def _plain(value: Any) -> Any:
    """Optuna stores only scalars, so a choice such as [64, 64] goes as text."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def _as_seen(trial: FrozenTrial) -> FrozenTrial:
    """TPE ignores a failed trial, so its settings would look untried and be tried again. It is shown as the worst."""
    if trial.state == TrialState.FAIL:
        trial = copy.copy(trial)
        trial.state = TrialState.PRUNED
    return trial


def _thinned(trials: list[FrozenTrial], sign: float) -> list[FrozenTrial]:
    """Return about `MOST_SHOWN` of the trials, in their order: the best, the latest, and others at even distances."""
    if len(trials) <= MOST_SHOWN:
        return trials
    complete = TrialState.COMPLETE
    losses = [(sign * trial.values[0], place) for place, trial in enumerate(trials) if trial.state is complete]
    best = [trials[place] for _, place in sorted(losses)[:BEST_SHOWN]]
    others = trials[: -2 * BEST_SHOWN : math.ceil(len(trials) / MOST_SHOWN)] + trials[-2 * BEST_SHOWN :]
    return sorted({trial.number: trial for trial in best + others}.values(), key=lambda trial: trial.number)


def _all_with_values(trials: list[FrozenTrial], sign: float) -> list[FrozenTrial]:
    """A Gaussian process reads only complete trials, so it would return to where the others ended.

    Those are shown as complete, with the worst value. A huge value is cut, since it would flatten all others.
    """
    losses = {trial.number: sign * (trial.value or 0) for trial in trials if trial.state == TrialState.COMPLETE}
    if not losses:
        return trials
    best, median, worst = min(losses.values()), statistics.median_low(losses.values()), max(losses.values())
    worst = min(worst, median + OUTLIER * (median - best)) if median > best else worst
    shown = [copy.copy(trial) for trial in trials]
    for trial in (each for each in shown if each.state.is_finished()):
        trial.state, trial.values = TrialState.COMPLETE, [sign * min(losses.get(trial.number, worst), worst)]
    return shown


def _renamed(trial: FrozenTrial, prefix: str, wanted: dict[str, BaseDistribution]) -> FrozenTrial:
    """Return the trial as if it had drawn the wanted settings under this prefix."""
    seen = copy.copy(trial)
    found = {_key_of(name): name for name in trial.params}
    keys = [key for key in wanted if key in found and trial.distributions[found[key]] == wanted[key]]
    seen.params = {prefix + key: trial.params[found[key]] for key in keys}
    seen.distributions = {prefix + key: wanted[key] for key in keys}
    return seen


def stored(space: Space, point: Point) -> Stored:
    """Return a point as Optuna stores it: only the settings that are searched, and that lie in their domains."""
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
    """Draws a point a group of settings at a time. Each group learns from the trials that have it."""

    def __init__(self, learner: Learner | None, goal: Goal, seed: int) -> None:
        self._view, self._sign = StudyView.empty(goal.mode), goal.sign
        self._random, self._coin = optuna.samplers.RandomSampler(seed % 2**32), random.Random(seed)
        self._learner = learner(seed % 2**32) if learner else None
        self._own = OwnSampler(self._learner, goal.mode) if self._learner and isinstance(learner, _Passed) else None
        #: Trials from before the space changed, by their numbers in Optuna, as this space would have stored them.
        self._translated: dict[int, Stored] = {}
        #: Settings that some of those lack. They are drawn apart, so that all others still learn from every trial.
        self._apart: set[str] = set()
        self._borrowed: list[FrozenTrial] = []

    @property
    def is_the_users(self) -> bool:
        return self._own is not None

    def recall(self, space: Space, history: Sequence[FrozenTrial]) -> None:
        """Prepare to learn from trials that may have been drawn from another space."""
        for trial in (each for each in history if "msvr" in each.user_attrs):
            point = trial.user_attrs["msvr"]["point"]
            if (now := stored(space, point)) != (trial.params, trial.distributions):
                self._translated[trial.number] = now
            domains = space.domains_at(point)
            self._apart |= {k for k, d in domains.items() if varies(d) and not (k in point and holds(d, point[k]))}

    def borrow(self, space: Space, ranked: Iterable[tuple[float, Point]]) -> None:
        """Be guided by another study's points, each with its rank there, from 0 for the best to 1."""
        for rank, point in ranked:
            params, distributions = stored(space, point)
            trial = optuna.trial.create_trial(params=params, distributions=distributions, value=self._sign * rank)
            trial.number = len(self._borrowed)
            self._borrowed.append(trial)

    def propose(
        self, space: Space, pinned: Point, history: Sequence[FrozenTrial]
    ) -> tuple[Point, dict[str, Any], dict[str, BaseDistribution]]:
        """Draw a point that keeps the pinned settings. Return it, and its parameters and distributions for Optuna."""
        point: Point = {}
        own = None if history == () else self._own  # with (), the caller asks for a random draw
        history = [*map(self._in_this_space, history)] if self._translated else history
        if own:
            own.begin(history)
        for group in space.groups:
            prefix, keys = group(point)
            domains = {key: space.domain(key, point) for key in keys}
            free = {key: _distribution(key, d) for key, d in domains.items() if varies(d) and key not in pinned}
            drawn: dict[str, Any] = {}
            parts: dict[tuple[bool, bool], dict[str, BaseDistribution]] = defaultdict(dict)
            for key, distribution in free.items():
                parts[key.startswith(space.pooled), key in self._apart][key] = distribution
            for (pooled, _), part in sorted(parts.items()):
                if own:
                    drawn |= {key: own.draw(prefix + key, distribution) for key, distribution in part.items()}
                else:
                    drawn |= self._draw(space, prefix, part, history, pooled=pooled)
            for key, domain in domains.items():
                if key not in drawn:
                    point[key] = pinned.get(key, extremes(domain)[0])
                elif isinstance(domain, Range):
                    point[key] = domain.rounded(key, drawn[key]) if domain.step else drawn[key]
                else:
                    point[key] = next(value for value in domain if _plain(value) == drawn[key])
        return point, *stored(space, point)

    def _in_this_space(self, trial: FrozenTrial) -> FrozenTrial:
        if trial.number in self._translated:
            trial = copy.copy(trial)
            trial.params, trial.distributions = self._translated[trial.number]
        return trial

    def _draw(
        self,
        space: Space,
        prefix: str,
        free: dict[str, BaseDistribution],
        history: Sequence[FrozenTrial],
        *,
        pooled: bool,
    ) -> Point:
        """Draw some settings. If `pooled`, they are learnt from all branches until this one has enough trials."""
        named = {prefix + key: distribution for key, distribution in free.items()}
        if pooled and sum(named.keys() <= trial.params.keys() for trial in history) < OWN_TRIALS:
            history = [_renamed(trial, prefix, free) for trial in history]
        drawn = self._learnt(named, history)
        if not drawn and self._borrowed and self._coin.random() < GUIDED:
            drawn = self._learnt(
                named, [_renamed(t, prefix, free) for t in self._borrowed] if pooled else self._borrowed
            )
        if drawn:
            return {key: drawn[prefix + key] for key in free}
        left = {key: _least_tried(key, d, history) if space.takes_any_value(key) else d for key, d in free.items()}
        return {key: self._view.draw_one(self._random, key, d) for key, d in left.items()}

    def _learnt(self, free: dict[str, BaseDistribution], trials: Sequence[FrozenTrial]) -> dict[str, Any]:
        """Draw these settings by what the trials show. The result is empty if too few of the trials have them."""
        if not self._learner or self._own:
            return {}
        names = set(free)
        shown = _thinned([trial for trial in trials if names <= trial.params.keys()], self._sign)
        is_gp = isinstance(self._learner, GPSampler)
        self._view.shown = _all_with_values(shown, self._sign) if is_gp else [*map(_as_seen, shown)]
        return self._view.draw_together(self._learner, free)


def _least_tried(key: str, distribution: BaseDistribution, history: Sequence[FrozenTrial]) -> BaseDistribution:
    """Narrow a list to the choices that the fewest trials have had, so that the first trials cover it."""
    if not isinstance(distribution, CategoricalDistribution):
        return distribution
    counts = Counter(x for trial in history for name, x in trial.params.items() if key in (name, _key_of(name)))
    fewest = min(counts[choice] for choice in distribution.choices)
    return CategoricalDistribution([choice for choice in distribution.choices if counts[choice] == fewest])

"""Drives a sampler that the user has passed from Python, through Optuna's public `ask` and `tell`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState


class OwnSampler:
    """Keeps a copy of the search as a study in memory, since samplers such as NSGA-II store their state in trials."""

    def __init__(self, sampler: BaseSampler, mode: str) -> None:
        self._study = optuna.create_study(sampler=sampler, direction="maximize" if mode == "max" else "minimize")
        #: What was asked for, by the number that its trial gets in the journal; and the numbers that have been told.
        self._asked: dict[int, optuna.Trial] = {}
        self._told: set[int] = set()

    def begin(self, history: Sequence[FrozenTrial]) -> None:
        """Tell the sampler of the trials that have ended since, and begin the trial that follows them."""
        for trial in history:
            if trial.state.is_finished() and trial.number not in self._told:
                self._told.add(trial.number)
                self._tell(trial)
        if unused := self._asked.get(len(history)):  # it repeated an earlier trial
            self._end(unused, TrialState.FAIL)
        self._trial = self._asked[len(history)] = self._study.ask()

    def _tell(self, trial: FrozenTrial) -> None:
        asked = self._asked.pop(trial.number, None)
        if asked and asked.params.items() <= trial.params.items():
            for step, value in trial.intermediate_values.items():
                asked.report(value, step)
            self._end(asked, trial.state, trial.value if trial.state == TrialState.COMPLETE else None)
            return
        if asked:
            self._end(asked, TrialState.FAIL)
        self._study.add_trial(trial)

    def _end(self, asked: optuna.Trial, state: TrialState, value: float | None = None) -> None:
        with suppress(RuntimeError):  # a sampler that has run out of points tries to stop `optimize`
            self._study.tell(asked, value, state)

    def draw(self, name: str, distribution: BaseDistribution) -> Any:
        if isinstance(distribution, CategoricalDistribution):
            return self._trial.suggest_categorical(name, distribution.choices)
        assert isinstance(distribution, IntDistribution | FloatDistribution)
        suggest: Any = (
            self._trial.suggest_int if isinstance(distribution, IntDistribution) else self._trial.suggest_float
        )
        return suggest(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)

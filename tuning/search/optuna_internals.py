"""The one private part of Optuna that we use. pyproject.toml caps Optuna at the minor version tested with it."""

from collections.abc import Container, Sequence
from typing import Any, Self

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState


class StudyView(optuna.Study):
    """Shows TPE only the trials that have the settings being drawn.

    TPE takes the best tenth of a study as its good trials. Over the whole study, a method that is behind would
    have none, and would never learn its own lr. The public way, a new study with these trials added,
    would copy every trial for every proposal.
    """

    shown: Sequence[FrozenTrial] = ()
    _next: FrozenTrial

    @classmethod
    def empty(cls, mode: str) -> Self:
        storage = optuna.storages.InMemoryStorage()
        study = optuna.create_study(storage=storage, direction="maximize" if mode == "max" else "minimize")
        view = cls(study.study_name, storage)
        # Optuna's samplers draw for a running trial, and pass over any shown trial that has the same number.
        view._next = storage.get_trial(storage.create_new_trial(storage.get_study_id_from_name(study.study_name)))
        view._next.number = -1
        return view

    def draw_together(self, sampler: BaseSampler, distributions: dict[str, BaseDistribution]) -> dict[str, Any]:
        return sampler.sample_relative(self, self._next, distributions)

    def draw_one(self, sampler: BaseSampler, name: str, distribution: BaseDistribution) -> Any:
        return sampler.sample_independent(self, self._next, name, distribution)

    def _get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: bool = False
    ) -> list[FrozenTrial]:
        return [trial for trial in self.shown if states is None or trial.state in states]

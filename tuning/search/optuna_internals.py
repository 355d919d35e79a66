"""The one private part of Optuna that we use. pyproject.toml caps Optuna at the minor version tested with it."""

from collections.abc import Container, Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState


class StudyView(optuna.Study):
    """Shows TPE only the trials that have the settings being drawn.

    TPE takes the best tenth of a study as its good trials. Over the whole study, a method that is behind would
    have none, and would never learn its own lr. The public way, a new study with these trials added,
    would copy every trial for every proposal.
    """

    shown: Sequence[FrozenTrial] = ()

    def _get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: bool = False
    ) -> list[FrozenTrial]:
        return [trial for trial in self.shown if states is None or trial.state in states]

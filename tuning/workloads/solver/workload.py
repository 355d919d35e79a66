"""The workload of our own solver."""

from msvr.algorithms.objectives import OBJECTIVES

from ...config import Study
from ...errors import InputError
from ...record.credit import warm_name
from ...record.trial import Trial
from ...search.results import Results
from ...search.sizes import Sizes
from ...search.workload import Workload
from ...storage.folder import Folder
from ...training.worker import Worker
from .baseline import is_ordinary
from .points import with_numbers
from .results import SolverResults
from .sizes import SolverSizes
from .space import SolverSpace


class SolverWorkload(Workload):
    name = "solver"
    worker = Worker
    has_weights = True
    space: SolverSpace

    @staticmethod
    def takes(study: Study) -> bool:
        return True

    @staticmethod
    def with_defaults(study: Study) -> Study:
        return with_numbers(study)

    def space_of(self, study: Study) -> SolverSpace:
        space = SolverSpace(study, self.inputs)
        if study.search.pack not in ("auto", 1) and (reason := space.feasible.why_not_packed()):
            raise InputError(f"search.pack is {study.search.pack}, but this model cannot be packed: {reason}")
        return space

    def results(self, folder: Folder) -> Results:
        return SolverResults(self.space, folder)

    def sizes(self) -> Sizes:
        return SolverSizes(self.space)

    def side_of(self, trial: Trial) -> bool | None:
        """Tell whether a trial is ordinary training, which is the baseline on data. Elsewhere there are no sides."""
        return is_ordinary(self.space, trial) if self.space.study.supervised else None

    def name_of(self, trial: Trial) -> str:
        return warm_name(trial.warm_objective) if trial.kept_warm_start else str(trial.point["method"])

    def why_incomparable(self, key: str) -> str | None:
        owner, _, option = key.partition(".")
        is_incidental = any(option in entry.incidental for entry in OBJECTIVES.values())
        if owner == "objective" and self.space.goal.metric == "objective" and not is_incidental:
            return "changes the objective that judges the trials"
        return None

"""The workload of the user's training function, which gets the settings that the study file lists, and no others."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msvr.algorithms.scoring import METRICS

from ...config import Study
from ...config.domains import Range
from ...config.run import MAX_EVALUATIONS
from ...console import say
from ...errors import InputError
from ...record.trial import Trial
from ...search.results import Results
from ...search.space import Point, Space
from ...search.workload import Workload
from ...storage.folder import Folder
from ...training import user_code
from .worker import FunctionWorker


def _check_function(name: str, imports: Path | None) -> None:
    function = user_code.find(name, imports)
    if inspect.isclass(function) or not callable(function):
        raise InputError(f"{name} must be a function, such as def train(config), that yields its numbers")
    try:
        inspect.signature(function).bind({})
    except TypeError as error:
        raise InputError(f"{name} must take one argument, the config ({error})") from None


class FunctionSpace(Space):
    def __init__(self, study: Study) -> None:
        assert study.metric
        known = METRICS.get(study.metric.name)
        goal = self.written_goal(study, known.mode) if known else self.written_goal(study)
        super().__init__(study, goal, keep=study.search.keep or "best", length=str(study.function))

    def resume(self, trials: Sequence[Trial]) -> None:
        """Point out a range of whole numbers that was probably meant for fractions."""
        for key, domain in self.domains():
            if isinstance(domain, Range) and domain.is_whole(key):
                had_fractions = any(isinstance(trial.point.get(key), float) for trial in trials)
                if had_fractions or (domain.low, domain.high) == (0, 1):
                    say(f"note: space.{key} draws whole numbers; for fractions, write high: {domain.high}.0")

    def run_config(self, point: Point) -> dict[str, Any]:
        study = self.study
        return {
            "function": study.function,
            "imports": study.imports and str(study.imports),
            "directory": str(Path.cwd()),
            "settings": point,
            "seed": study.seed,
            "metric": self.goal.metric,
            "budget": {"evaluations": study.budget.evaluations, "keep": self.keep},
        }


class FunctionResults(Results):
    def warnings(self, leaders: Sequence[Trial]) -> list[str]:
        if not any(trial.evaluations[-1]["rows"][0].get("cut") for trial in leaders):
            return []
        return [
            f"the function yields more than the {self.space.study.budget.evaluations:,} of budget.evaluations, so it "
            "was ended at the next yield, which is not scored, and what follows its loop did not run"
        ]


class FunctionWorkload(Workload):
    name = "function"
    worker = FunctionWorker

    @staticmethod
    def takes(study: Study) -> bool:
        return study.function is not None

    @staticmethod
    def with_defaults(study: Study) -> Study:
        """Fill in the defaults. The function decides how often it yields, so `budget.evaluations` is only a limit."""
        if "evaluations" in study.budget.model_fields_set:
            return study
        return study.model_copy(update={"budget": study.budget.model_copy(update={"evaluations": MAX_EVALUATIONS})})

    def space_of(self, study: Study) -> Space:
        _check_function(str(study.function), study.imports)
        return FunctionSpace(study)

    def results(self, folder: Folder) -> Results:
        return FunctionResults(self.space, folder)

"""The space of a training function: the settings that the study file lists, and no others."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msvr.algorithms.scoring import METRICS

from ..config import Study
from ..config.domains import FunctionRange, Range
from ..config.run import MAX_EVALUATIONS
from ..config.scales import Scale
from ..console import say
from ..errors import InputError
from ..search.base_space import BaseSpace, Group
from ..search.points import Point
from ..storage.trial import Trial
from ..training import user_code
from ..training.inputs import Inputs


def _check_function(name: str, imports: Path | None) -> None:
    function = user_code.find(name, imports)
    if inspect.isclass(function) or not callable(function):
        raise InputError(f"{name} must be a function, such as def train(config), that yields its numbers")
    try:
        inspect.signature(function).bind({})
    except TypeError as error:
        raise InputError(f"{name} must take one argument, the config ({error})") from None


class FunctionSpace(BaseSpace):
    def __init__(self, study: Study, inputs: Inputs) -> None:
        _check_function(str(study.function), study.imports)
        if "evaluations" not in study.budget.model_fields_set:
            budget = study.budget.model_copy(update={"evaluations": MAX_EVALUATIONS})
            study = study.model_copy(update={"budget": budget})
        super().__init__(study, inputs)
        assert study.metric
        self.metric, self.mode = study.metric.name, study.metric.mode or METRICS[study.metric.name].mode
        self.scale, self.length, self.keep = Scale(self.metric), str(study.function), study.search.keep or "best"
        self.groups = (lambda point: Group("", list(study.space)),)
        self._domains = {
            key: FunctionRange(**dict(domain)) if isinstance(domain, Range) else domain
            for key, domain in study.space.items()
        }

    def domain(self, key: str, point: Point) -> Any:
        return self._domains[key]

    def acts(self, key: str, point: Point) -> bool:
        return key in self._domains

    def is_free(self, key: str) -> bool:
        return True

    def is_limit(self, key: str, side: str, end: float) -> bool:
        """Nothing is known of the setting, but few can go below 0, and few counts below 1."""
        return side == "low" and (end == 0 or (end == 1 and isinstance(end, int)))

    def go_on_from(self, trials: Sequence[Trial]) -> None:
        for key, domain in self._domains.items():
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
            "metric": self.metric,
            "budget": {"evaluations": study.budget.evaluations, "keep": self.keep},
        }

    def filled(self, trials: int) -> Study:
        budget = self.study.budget.model_copy(update={"trials": trials})
        search = self.study.search.model_copy(update={"keep": self.keep})
        return self.study.model_copy(update={"budget": budget, "search": search})

"""The workload of the user's function or command, which gets the settings that the study file lists, and no others."""

from collections.abc import Mapping, Sequence
from typing import Any

from msvr.algorithms.scoring import METRICS

from ...config import Study, command
from ...config.domains import Range, varies
from ...config.nested import NestedSpace
from ...config.study import UNLIMITED
from ...console import say
from ...errors import InputError, StudyError
from ...notes import note
from ...record import upgrade
from ...record.trial import Trial
from ...search.results import Results
from ...search.space import Point, Space
from ...search.workload import Workload
from ...storage.folder import Folder
from ...training import own_sources
from ...training.inputs import Inputs
from . import checkpoints
from .curve import TrialCurve
from .process import with_end_of_log
from .program import Program
from .trial_folder import LOG
from .worker import FunctionWorker


class FunctionSpace(Space):
    def __init__(self, study: Study) -> None:
        assert study.metric
        known = METRICS.get(study.metric.name)
        goal = self.written_goal(study, known.mode) if known else self.written_goal(study)
        super().__init__(study, goal, keep=study.search.keep or "best", length=study.function or "the command")

    def resume(self, trials: Sequence[Trial]) -> None:
        """Point out a range that an edit has turned to whole numbers."""
        for key, domain in self.domains():
            is_whole = isinstance(domain, Range) and domain.is_whole(key) and not domain.step
            if is_whole and any(isinstance(trial.point.get(key), float) for trial in trials):
                say(f"note: space.{key} draws whole numbers; for fractions, write high: {domain.high}.0")

    def run_config(self, point: Point) -> dict[str, Any]:
        budget = {"evaluations": self.study.budget.evaluations, "keep": self.keep}
        return {"settings": self.nested.config(point), "seed": self.study.seed, "budget": budget}

    def relocated(self, trial: Trial) -> dict[str, Any]:
        """Return the config as it is: it has no paths, and the space may no longer have its settings."""
        return trial.config


class FunctionResults(Results):
    def warnings(self, leaders: Sequence[Trial]) -> list[str]:
        if not any(trial.evaluations[-1]["rows"][0].get("cut") for trial in leaders):
            return []
        study = self.space.study
        return [
            f"{'the function yields' if study.function else 'the command prints'} more than the "
            f"{study.budget.evaluations:,} of budget.evaluations, so it was ended at the next result, which is not "
            "scored, and what follows its loop did not run"
        ]


class FunctionWorkload(Workload):
    name = "function"
    worker = FunctionWorker
    is_isolated = True

    def __init__(self, study: Study, inputs: Inputs) -> None:
        super().__init__(study, inputs)
        self._sources = own_sources.of_study(study)
        self._program = Program(study, self.space.goal, self._sources)
        if study.command:
            self._note_unused(command.placeholders(self._program.command))

    def _note_unused(self, placeholders: list[str]) -> None:
        for key, domain in self.space.written.items():
            is_used = any(f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") for name in placeholders)
            if varies(domain) and not is_used:
                note(f"space.{key} is searched, but the command has no {{{key}}}, so it changes nothing")
        if (self.space.study.compare or self.space.study.search.confirm) and "seed" not in placeholders:
            note("the command has no {seed}, so its reruns get no fresh seeds")

    @staticmethod
    def takes(study: Study) -> bool:
        return study.own_training

    @staticmethod
    def with_defaults(study: Study) -> Study:
        """Fill in the defaults. The user's code decides how often it reports, so `budget.evaluations` is a limit."""
        nested, budget = NestedSpace(study.space), study.budget
        if "evaluations" not in budget.model_fields_set:
            budget = budget.model_copy(update={"evaluations": UNLIMITED})
        search = study.search.model_copy(update={"start": [nested.point(start) for start in study.search.start]})
        return study.model_copy(update={"budget": budget, "search": search, "space": nested.written()})

    def space_of(self, study: Study) -> Space:
        return FunctionSpace(study)

    def results(self, folder: Folder) -> Results:
        return FunctionResults(self.space, folder)

    def worker_inputs(self) -> Program:
        return self._program

    def code_digests(self) -> Mapping[str, str]:
        return self._sources.digests

    def check_unchanged(self) -> None:
        """A trial runs the code as it was at the study's start, unless a command reaches it outside the project."""
        sources = self._sources
        if self._program.function or sources.is_portable:
            return
        for name, file in sources.paths.items():
            if not file.is_file() or file.read_bytes() != sources.contents[name]:
                raise StudyError(f"{file} has changed while the study ran; undo that, and run the same command again")

    def why_it_died(self, cause: str, trial: Trial, folder: Folder) -> str:
        """Quote the log here, since the worker may have been lost too, as when Ray ends it for lack of memory."""
        return with_end_of_log(cause, folder.path / trial.folder / LOG)

    def usable_checkpoint(self, content: bytes) -> bytes | None:
        if (names := checkpoints.names_if_intact(content)) is None or checkpoints.CURVE in names:
            return None if names is None else content
        try:
            return checkpoints.packed(
                TrialCurve(**upgrade.function_checkpoint(content)), {checkpoints.KEPT_STATE: content}
            )
        except InputError:
            return None

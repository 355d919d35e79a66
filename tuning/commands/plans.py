"""What a study will search, by its kind: our own solver, a ladder of it, or the user's training function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..config import Study
from ..errors import InputError
from ..function.recorder import FunctionRecorder
from ..function.space import FunctionSpace
from ..function.state import FunctionState
from ..ladder.rungs import make_rungs
from ..ladder.state import LadderState
from ..search import earlier
from ..search.base_space import BaseSpace
from ..search.callbacks import Callbacks
from ..search.model_recorder import ModelRecorder
from ..search.proposals import Arm, make_arms
from ..search.recorder import Recorder
from ..search.space import Space
from ..search.state import SearchState
from ..storage.folder import Folder
from ..training.inputs import Inputs


class StudyPlan(NamedTuple):
    """It is made, and so checked, before the study's folder is touched."""

    space: BaseSpace
    arms: Sequence[Arm]
    #: `budget.trials`, with its default filled in.
    trials: int
    open_search: Callable[[Folder, Callbacks], SearchState]
    recorder: type[Recorder]
    #: What study.yaml says of it under `record`.
    about: dict[str, Any]


def make_plan(study: Study, inputs: Inputs) -> StudyPlan:
    space = FunctionSpace(study, inputs) if study.function else Space(study, inputs)
    arms, lessons = make_arms(space), earlier.read(space)
    for arm in arms:
        arm.lessons = lessons
    trials = max(arm.budget for arm in arms)
    if isinstance(space, FunctionSpace):
        return StudyPlan(space, arms, trials, partial(FunctionState, space, arms), FunctionRecorder, {})
    rungs = make_rungs(space) if study.ladder else []
    if study.search.pack not in ("auto", 1) and (reason := space.feasible.why_not_packed()):
        raise InputError(f"search.pack is {study.search.pack}, but this model cannot be packed: {reason}")
    if not rungs:
        return StudyPlan(space, arms, trials, partial(SearchState, space, arms), ModelRecorder, {})
    rungs[0].lessons = lessons
    return StudyPlan(space, rungs, trials, partial(LadderState, rungs), ModelRecorder, {"full_rung": rungs[-1].number})

"""Imports the methods, updates, rules and objectives of the user's that a job names, and refuses a faulty one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msvr.algorithms.checks.parts import option_faults, refuse_faulty_parts
from msvr.algorithms.objectives import objective_named
from msvr.algorithms.own.names import is_own
from msvr.algorithms.parts.kinds import PART_KINDS
from msvr.algorithms.settings import Settings

from ..config import RunConfig, Study
from ..errors import InputError
from . import user_code


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def load_for_run(run: RunConfig) -> None:
    """Import and check the user's parts that a run's solver names."""
    if run.solver.own_parts:
        user_code.import_parts(run)
        with _as_bad_input():
            refuse_faulty_parts(run.solver)


def load_for_study(study: Study) -> None:
    """Import and check the user's parts that a study names. An objective is checked further once it is built."""
    user_code.import_parts(study)  # its folder too, for parts that only earlier trials have
    if not study.own_parts:
        return
    with _as_bad_input():
        for kind in PART_KINDS:
            for name in filter(is_own, study.part_names(kind)):
                named: dict[str, Any] = {kind: name}
                refuse_faulty_parts(Settings(**named))
        for objective in study.objectives:
            if fault := next(iter(option_faults(objective_named(objective.name).options)), None):
                raise InputError(f"the objective {objective.name}: {fault}")
        study.check_values(own_parts=True)

"""`msvr export --format loop`: a run config as a plain torch loop that takes the same steps."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from pprint import pformat
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.engine.warm_start import WARM_SEED, warm_members
from msvr.algorithms.objectives import objective_named
from msvr.algorithms.schedules.costs import Planner
from msvr.algorithms.schedules.schedule import Schedule
from msvr.algorithms.settings import Settings
from msvr.algorithms.tuned import SOLVERS_ONLY, beyond_an_optimiser

from ..config import RunConfig, default_objective
from ..console import say
from ..errors import InputError, exit_is_failure
from ..record.files import refuse_function
from ..record.reader import ended_trials
from ..training import own_parts
from ..training.inputs import Inputs
from ..training.problems import outline_problem
from .export import note_functions, ranked_configs
from .resize import resize
from .scripts import loss_of, refuse_other_lengths


@exit_is_failure()
def export_loop(
    location: str | Path,
    *,
    method: str | None = None,
    objective: str | None = None,
    trial: int | None = None,
    overrides: Iterable[str] = (),
) -> str:
    """Write the loop of the best trial that a loop can run. This reads the data, which decides the number of steps."""
    refuse_function(location, "there is no loop to write")
    overrides = list(overrides)
    for place, found in enumerate(ranked_configs(location, ended_trials(location), method, objective, trial)):
        config, run, _, lines, *_ = resize(found, overrides)
        if not run.supervised:
            raise InputError("a loop needs a model on rows of data; use --format python for this study")
        own_parts.load_for_run(run)
        if not run.solver.parts.snapshots:
            if place:
                say(f"note: a loop cannot run a -v3 method, so this is the best other trial, of {run.solver.method}")
            for line in lines:
                say(line)
            note_functions(run)
            return as_loop(config, run)
    raise InputError("a loop cannot run a -v3 method, and no other trial is left to choose; use --format python")


def as_loop(config: dict[str, Any], run: RunConfig) -> str:
    """Write the loop of a config. Every value is written with `repr`, so a user's text stays text."""
    refuse_other_lengths(run)
    own_parts.load_for_run(run)
    inputs = Inputs(run)
    assert inputs.dataset
    problem = outline_problem(run, inputs)
    schedule = Planner(problem).schedule(run.solver, samples=run.budget.samples)
    for lacking in beyond_an_optimiser(replace(run.solver, warm_start=0)):
        say(f"note: a loop cannot honour {lacking}")
    warm_start = None
    if schedule.warm_steps:
        (settings,) = warm_members([schedule], problem.warm_problem().num_blocks)
        warm_start = _phase(settings, schedule.warm_samples, stream_seed(run.seed, WARM_SEED))
    templates = Environment(loader=PackageLoader(__package__, "."), undefined=StrictUndefined, trim_blocks=True)
    templates.filters["literal"] = partial(pformat, sort_dicts=False, width=110, compact=True)
    return (
        templates.get_template("loop.py.jinja").render(
            job={
                key: value
                for key, value in config.items()
                if key not in ("solver", "budget", "threads", "scaling", "format")
            },
            threads=run.threads,
            warm_start=warm_start,
            tuned=_phase(_after_warm_start(schedule), None if run.solver.target else schedule.budget, run.seed),
            evaluations=_evaluations(run, schedule),
            value=loss_of(run),
            preprocessing=inputs.dataset.preprocessing,
            drop_in=objective_named((run.objective or default_objective(run.data)).name).loss,
        )
        + "\n"
    )


def _after_warm_start(schedule: Schedule) -> Settings:
    """Return the settings for the part after the warm start, with the samples of each change counted from there."""
    changes = [each | {"samples": each["samples"] - schedule.warm_samples} for each in schedule.settings.changes or ()]
    return replace(schedule.settings, changes=changes or None)


def _phase(settings: Settings, samples: int | None, seed: int) -> dict[str, Any]:
    """Return a run config for `MSVR.from_config`, with the settings that are not at their defaults."""
    usual = asdict(Settings())
    shown = {"method", "update", "rule", "lr", "alpha"}
    solver = {
        name: {key: x for key, x in value.items() if x is not None} if isinstance(value, dict) else value
        for name, value in asdict(settings).items()
        if name in shown or (value != usual[name] and name not in SOLVERS_ONLY)
    }
    return {"solver": solver, "budget": {"samples": samples}, "seed": seed}


def _evaluations(run: RunConfig, schedule: Schedule) -> list[int]:
    """Return the steps after which the run looks for its best model."""
    marks = schedule.marks(
        min(run.budget.evaluations, schedule.total_steps or 1), over_steps=run.budget.spread == "steps"
    )
    return marks if run.budget.keep == "best" else marks[-1:]

"""A run config as a short Python script that trains with a bare `Solver`."""

from pprint import pformat
from typing import Any

from ..config import RunConfig
from ..errors import InputError

TEMPLATE = '''\
"""Trains an exported msvr-tune config with a bare Solver."""

import torch

from msvr.algorithms import Solver
from msvr.algorithms.monitor import score
from msvr.tuning import build_problem, model_weights

SETTINGS = {settings}
JOB = {job}

{threads}problem = build_problem(JOB)  # or any msvr.algorithms.Problem of your own
solver = Solver(problem, seed={seed!r}, samples={samples!r}, **SETTINGS)
{steps}
print(problem.metric, "val", score(problem, "val"), "test", score(problem, "test"))
torch.save(problem.state_dict(), "problem.pt")
torch.save(model_weights(problem), "trained.pt")
'''
TO_THE_END = """\
for _ in range(solver.steps):
    solver.step()"""
KEEPING_THE_BEST = """\
best = None
for mark in solver.schedule.marks(min({evaluations}, solver.steps), over_steps={over_steps}):
    while solver.steps_done < mark:
        solver.step()
    loss = {loss}
    if best is None or loss < best:
        best, kept = loss, {{name: tensor.clone() for name, tensor in problem.state_dict().items()}}
problem.load_state_dict(kept)"""


def as_script(config: dict[str, Any]) -> str:
    """Write the script of a config. Every value is written with `repr`, so a user's text stays text."""
    run = RunConfig.model_validate(config)  # which makes a whole number of 1e6
    refuse_other_lengths(run)
    settings = run.model_dump(exclude_none=True)["solver"]
    job = {key: value for key, value in config.items() if key not in ("solver", "budget", "threads", "format")}
    steps = KEEPING_THE_BEST if run.budget.keep == "best" else TO_THE_END
    return TEMPLATE.format(
        settings=pformat({key: settings.get(key) for key in config["solver"]}, sort_dicts=False, width=100),
        job=pformat(job, sort_dicts=False, width=100),
        threads=f"torch.set_num_threads({run.threads})\n" if run.threads else "",
        steps=steps.format(
            evaluations=run.budget.evaluations, over_steps=run.budget.spread == "steps", loss=loss_of(run)
        ),
        seed=run.seed,
        samples=run.budget.samples,
    )


def refuse_other_lengths(run: RunConfig) -> None:
    if run.budget.passes or run.budget.seconds:
        raise InputError(f"a script's length is in samples; set budget.samples, and not {min(run.budget.length)}")


def loss_of(run: RunConfig) -> str:
    """Return the code that computes a run's value, of which less is better."""
    if run.metric and run.metric.name == "objective":
        return "problem.exact_objective().item()"
    return 'score(problem, "val") * (-1 if problem.mode == "max" else 1)'

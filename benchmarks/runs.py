"""Trains several settings of one job as a pack, with no study round it."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import torch

from msvr.algorithms.scoring.held_out import Assessment
from msvr.tuning.config import RunConfig
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.loop import Training
from msvr.tuning.training.problems import make_problem


class Result(NamedTuple):
    #: The best validation score, and F at the end.
    val: float
    objective: float
    test: Assessment | None


def inputs_of(job: dict[str, Any]) -> Inputs:
    return Inputs(RunConfig.model_validate(job | {"budget": {"samples": 1}}))


def problem_of(job: dict[str, Any], inputs: Inputs, seed: int) -> Any:
    return make_problem(
        RunConfig.model_validate(job | {"seed": seed, "budget": {"samples": 1}}), inputs, torch.device("cpu")
    )


def run_pack(
    job: dict[str, Any],
    inputs: Inputs,
    solvers: Sequence[dict[str, Any]],
    samples: int,
    *,
    evaluations: int = 8,
    test: Container[int] = (),
) -> list[Result]:
    """A member that diverges scores 0. Those at the places in `test` are also scored on the test rows."""
    budget = {"samples": samples, "evaluations": evaluations, "keep": "best"}
    runs = {i: RunConfig.model_validate(job | {"solver": solver, "budget": budget}) for i, solver in enumerate(solvers)}
    training, results = Training(runs, inputs, torch.device("cpu")), [Result(0, torch.inf, None)] * len(runs)
    while not training.finished:
        latest = training.advance()
    for member in training.members:
        value, objective = training.value(member, latest[member]), latest[member].rows[0]["train_objective"]
        results[member] = Result(value or 0, objective, training.test(member) if member in test else None)
    return results

"""Tries a problem before a run or a study begins."""

import math
from typing import Any

import torch
from torch import Tensor

from msvr.algorithms.checks.parts import doubts_about
from msvr.algorithms.checks.problems import find_faults
from msvr.algorithms.engine.evaluator import Evaluator
from msvr.algorithms.errors import SettingError
from msvr.algorithms.models.dense import Dense
from msvr.algorithms.models.encoder import Encoder
from msvr.algorithms.models.towers import Towers
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.problem import Problem, device_of, evaluating, has_exact_pass, overrides

from ..errors import InputError, describe
from ..notes import note
from .inputs import Inputs


def one_batch(problem: Problem, b1: int, b2: int) -> tuple[Tensor, Any]:
    blocks = torch.arange(min(b1, problem.num_blocks), device=device_of(problem))
    return blocks, problem.sample(blocks, b2, torch.Generator())


def _output_range(problem: Supervised) -> tuple[float, float]:
    """Return the least and the largest output at large random weights, where raw scores lie far outside −1 to 1."""
    evaluator, (_, batch) = Evaluator(problem), one_batch(problem, 2, 16)
    own = evaluator.flatten()
    large = 10 * torch.randn(own.shape, generator=torch.Generator().manual_seed(0)).to(own)
    try:
        with evaluating(problem), evaluator.own_randomness():
            outputs = [evaluator.each(point, lambda _: [problem.scores(batch.x)])[0] for point in (large, -large)]
    except Exception:  # a model may raise on such weights, which shows nothing
        return -math.inf, math.inf
    return float(torch.stack(outputs).min()), float(torch.stack(outputs).max())


def _check_outputs(problem: Supervised, inputs: Inputs) -> None:
    """Refuse a model that gives probabilities, and a metric of the user's that fails."""
    if not isinstance(problem.model, Dense | Encoder | Towers) and not problem.pretrained:
        least, largest = _output_range(problem)
        advice = "the objectives need raw scores, so leave that last layer out"
        if 0 <= least < largest <= 1 and inputs.enforces_checks:
            raise InputError(f"the model's outputs stay between 0 and 1, as after a sigmoid or softmax; {advice}")
        if -1 <= least <= largest <= 1:
            note(f"the model's output looks squashed, as by a sigmoid or tanh; {advice}")
    if problem.own_metric:
        try:
            with evaluating(problem), Evaluator(problem).own_randomness():
                problem.evaluate("val")
        except Exception as error:
            raise InputError(
                f"{problem.metric}(outputs, outcomes) must return one number, but gave {describe(error)}"
            ) from error


def check_runs(problem: Problem, inputs: Inputs) -> None:
    """Refuse a problem whose shapes are wrong. What its own code raises is left to fail a trial."""
    if isinstance(problem, Supervised):
        if inputs.supervised and not type(problem).__module__.startswith("msvr."):
            if fault := next(iter(find_faults(problem, draws=0)), None):
                raise InputError(f"the objective {type(problem).__name__}: {fault.text}")
            for doubt in doubts_about(problem):
                note(f"the objective {type(problem).__name__}: {doubt}")
        try:
            with evaluating(problem):
                problem.inner(*one_batch(problem, 2, 2))
        except SettingError:
            raise
        except Exception as error:
            note(f"the model raised on a first batch: {describe(error)}")
        else:
            _check_outputs(problem, inputs)
    elif not isinstance(problem, Planted):
        for fault in find_faults(problem, draws=0):
            if fault.fatal:
                raise InputError(f"{type(problem).__name__}: {fault.text}")
            note(f"{type(problem).__name__}: {fault.text}")
        if has_exact_pass(problem) and not (
            problem.items_per_block or problem.rows_per_pass or overrides(problem, "rows")
        ):
            note(f"{type(problem).__name__} has no items_per_block, so a snapshot is charged too few samples")

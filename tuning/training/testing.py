"""Scores a trained problem on its test split."""

import math
from typing import Any

import numpy as np
import torch

from msvr.algorithms.batches.division import LostProcess
from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.problem import Problem
from msvr.algorithms.scoring.held_out import Assessment
from msvr.algorithms.scoring.monitor import score

from ..console import say
from ..errors import describe
from .inputs import Inputs

LEVEL = 0.95


def assess_test(problem: Problem, inputs: Inputs) -> Assessment | None:
    """A user's problem may have no test split, which must not cost them the result. It has no rows to resample."""
    try:
        if not isinstance(problem, Supervised) or not inputs.supervised:
            return Assessment(score(problem, "test"), [], [])
        subjects = inputs.dataset.test.subject if inputs.dataset else None
        return problem.assess("test", None if subjects is None else torch.tensor(subjects))
    except LostProcess:
        raise
    except Exception as error:
        say(f"warning: there is no test score: {describe(error)}")
        return None


def percentile_interval(resamples: Any) -> list[float] | None:
    """None if most resamples have no value."""
    values = [value for value in resamples if math.isfinite(value)]
    if 2 * len(values) <= len(resamples):
        return None
    return [float(end) for end in np.quantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])]


def summary_of(test: Assessment | None, inputs: Inputs) -> dict[str, Any]:
    """The keys of summary.json that tell of the test split."""
    names = inputs.dataset.tasks if inputs.dataset else []
    return {
        "test": test.score if test else None,
        "test_interval": percentile_interval(test.resamples) if test else None,
        "tasks": dict(zip(names, test.tasks if test else (), strict=False)),
    }

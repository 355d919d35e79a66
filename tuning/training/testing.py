"""Scores a trained problem on its test split, and finds what a model that knows nothing would score."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from msvr.algorithms.batches.division import LostProcess
from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.problem import Problem
from msvr.algorithms.scoring.held_out import Assessment, Rarest
from msvr.algorithms.scoring.monitor import score

from ..errors import describe
from ..notes import note_or_say
from .inputs import Inputs

LEVEL = 0.95


def assess_test(problem: Problem, inputs: Inputs) -> Assessment | None:
    """Score a problem on its test split. If that fails, as when a user's problem has none, note why and give None."""
    try:
        if not isinstance(problem, Supervised) or not inputs.supervised:
            return Assessment(score(problem, "test"), [], [])
        return problem.assess("test", _test_subjects(inputs))
    except LostProcess:
        raise
    except Exception as error:
        note_or_say(f"there is no test score: {describe(error)}")
        return None


def _test_subjects(inputs: Inputs) -> torch.Tensor | None:
    subjects = inputs.dataset.test.subject if inputs.dataset else None
    return None if subjects is None else torch.tensor(subjects)


def rarest_in_test(problem: Problem, inputs: Inputs) -> Rarest:
    """Count the test rows of the rarest outcome, for a problem on rows of data."""
    assert isinstance(problem, Supervised)
    return problem.rarest("test", _test_subjects(inputs))


def value_by_chance(problem: Problem, metric: str) -> float | None:
    """Return the validation value of a model that knows nothing. Only a metric on rows of data has one."""
    if not isinstance(problem, Supervised) or metric == "objective":
        return None
    return _finite(lambda: problem.by_chance("val"))


def value_at_start(make: Callable[[], Problem], metric: str) -> float | None:
    """Return the validation value of a problem as it is built, before any training."""
    return _finite(lambda: score(make(), "val", validate=metric != "objective"))


def _finite(value: Callable[[], float]) -> float | None:
    """Compute a value, or return None if it fails or is not finite, as a correlation does if all outputs are equal."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return found if math.isfinite(found := value()) else None
    return None


def percentile_interval(resamples: Any) -> list[float] | None:
    """Return the middle 95% of a score's resamples, or None if most of them have no value."""
    values = [value for value in resamples if math.isfinite(value)]
    if 2 * len(values) <= len(resamples):
        return None
    return [float(end) for end in np.quantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])]


def summary_of(test: Assessment | None, inputs: Inputs) -> dict[str, Any]:
    """Return the keys of summary.json that tell of the test split."""
    names = inputs.dataset.tasks if inputs.dataset else []
    return {
        "test": test.score if test else None,
        "test_interval": percentile_interval(test.resamples) if test else None,
        "tasks": dict(zip(names, test.tasks if test else (), strict=False)),
    }

"""Says whether the compositional objective paid: its best trial against the best of ordinary training."""

from typing import Any

import numpy as np

from msvr.algorithms.scoring.held_out import Assessment

from ..storage.trial import Trial
from ..training.loop import WARM_STAGE
from ..training.testing import LEVEL, percentile_interval


def kept_warm_start(trial: Trial) -> bool:
    """Whether its best model came before its own objective began, and so from ordinary training alone."""
    return bool(trial.kept()["rows"][0]["stage"] == WARM_STAGE)


def warm_objective(trial: Trial) -> str:
    return "softmax" if trial.config["model"].get("class_odds") else "cross-entropy"


def finding(ours: Trial, plain: Trial, tests: tuple[Assessment, Assessment], metric: str, mode: str) -> dict[str, Any]:
    """Both were chosen on the validation rows, so the test rows judge them, paired by resample."""
    ordinary = warm_objective(plain) if kept_warm_start(plain) else plain.point["objective"]
    key = "objective" if ours.point["objective"] != ordinary else "method"
    name, rival = ours.point[key], ordinary if key == "objective" else plain.point[key]
    difference = tests[0].score - tests[1].score
    ends = percentile_interval(np.subtract(tests[0].resamples, tests[1].resamples))
    gains = [end if mode == "max" else -end for end in ends or [0]]
    paid = True if min(gains) > 0 else False if max(gains) < 0 else None
    answer = {True: "paid", False: "did not pay", None: "made no clear difference"}[paid]
    spread = f" ({LEVEL:.0%} interval {ends[0]:+.4f} to {ends[1]:+.4f})" if ends else ""
    sentence = (
        f"The {key} {name} {answer}: its best trial has a test {metric} of {tests[0].score:.4f}, "
        f"against {tests[1].score:.4f} with {rival}, a difference of {difference:+.4f}{spread}."
    )
    if kept_warm_start(plain):
        sentence += f" That was the warm start of trial {plain.number}, whose later steps added nothing."
    trials = {"trial": ours.number, "baseline_trial": plain.number}
    scores = {"test": tests[0].score, "baseline_test": tests[1].score, "difference": difference, "interval": ends}
    return {"paid": paid, "sentence": sentence, **trials, **scores}

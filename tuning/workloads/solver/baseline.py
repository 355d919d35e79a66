"""Sets the best model of ordinary training against the best other one, and says what that shows.

A study trains each model once, and gives its two sides unequal numbers of trials. So it knows about two models,
and says that an objective or a method paid only where no kind of luck explains their difference.
"""

import json
import math
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msvr.algorithms.scoring import METRICS
from msvr.algorithms.scoring.held_out import Assessment, Rarest

from ...record import credit, statistics
from ...record.statistics import FEWEST_ROWS, FEWEST_TRIALS, LEVEL, Variance
from ...record.trial import Trial
from ...training.testing import percentile_interval
from ...wording import scores
from .space import SolverSpace


class Side(NamedTuple):
    """An objective or a method, and the model that stands for it."""

    name: str
    best: Trial
    test: Assessment
    #: The trials that were drawn for it, and got as far as running it.
    trials: int
    #: How much its score owes to its search. None if no other trial shows that.
    variance: Variance | None
    #: All trials that were drawn for it, as the tables count them, and what they have in common.
    drawn: tuple[int, str]


class Question(NamedTuple):
    """What the two sides differ in, "objective" or "method", and the flags with which `msvr compare` settles it."""

    key: str
    flags: list[str]
    #: Why no number of trials or rows would let this study answer it.
    obstacles: tuple[str, ...] = ()


def is_ordinary(space: SolverSpace, trial: Trial) -> bool:
    """Tell whether the model that a trial keeps comes from ordinary training."""
    return space.is_baseline(trial.point) or trial.kept_warm_start


def why_no_rivals(space: SolverSpace, trials: Sequence[Trial]) -> str:
    """Explain why a study has a complete trial on one side at most, and what to change."""
    sides = {space.is_baseline(head) for head in space.heads()}
    if sides == {True}:
        return "every trial is ordinary training; list another objective or method to set it against"
    if sides == {False} and not any(trial.kept_warm_start for trial in trials):
        return "no trial is ordinary training; add a baseline to `objective`, or bsgd to `methods`"
    complete = {is_ordinary(space, trial) for trial in trials if trial.state == "complete"}
    if True not in complete:
        return "no trial of ordinary training is complete; raise budget.trials"
    if any(trial.kept_warm_start and trial.state == "complete" for trial in trials):
        return "no complete trial improved on its warm start; `--set space.warm_start=0` shows what they do without"
    return "only trials of ordinary training are complete; raise budget.trials"


def sides(
    space: SolverSpace, trials: Sequence[Trial], best: tuple[Trial, Trial], tests: tuple[Assessment, Assessment]
) -> tuple[Side, Side, Question]:
    """Describe both sides, and what they differ in. `best` and `tests` have ordinary training second."""
    ours, plain = best
    named = plain.kept_warm_start or space.is_linear(plain.point)
    key = "objective" if named else "method"
    names = (ours.earned_by, plain.earned_by) if named else (ours.point["method"], plain.point["method"])

    def side(place: int, *, ordinary: bool) -> Side:
        def is_drawn_for(trial: Trial) -> bool:
            """All methods other than ordinary training share a side, but each objective has its own."""
            is_named = trial.point[key] == names[place] or (not named and not ordinary)
            return is_named and space.is_baseline(trial.point) == ordinary

        values: dict[str, list[float]] = {"complete": [], "pruned": []}
        for trial in trials:
            if trial.state in values and trial.value is not None and is_ordinary(space, trial) == ordinary:
                values[trial.state].append(trial.value)
        variance = statistics.search_variance(values["complete"], values["pruned"], space.goal.mode)
        every = [trial for trial in trials if trial.state != "running" and is_drawn_for(trial)]
        label = " or ".join(sorted({trial.point[key] for trial in every})) or str(names[place])
        own = sum(trial.state == "diverged" or trial.own_value is not None for trial in every)
        return Side(str(names[place]), best[place], tests[place], own, variance, (len(every), label))

    obstacles = {
        "the trials were chosen by their training objective": space.goal.metric != space.problem.metric,
        "the two models differ in their objective too": not named and ours.earned_by != plain.earned_by,
    }
    flags = ["--by", key]
    if named and plain.earned_by not in [objective.name for objective in space.study.objectives]:
        flags += ["--set", f"objective={_both_objectives(space, ours, plain)}"]
    question = Question(key, flags, tuple(text for text, holds in obstacles.items() if holds))
    return side(0, ordinary=False), side(1, ordinary=True), question


def _both_objectives(space: SolverSpace, ours: Trial, plain: Trial) -> str:
    """Write both sides' objectives as a list in YAML, with the options that the study gave."""
    own = next(objective for objective in space.study.objectives if objective.name == ours.earned_by)
    usual = type(own).model_validate(own.name).options
    options = {name: value for name, value in own.options.items() if value != usual.get(name)}
    return f"[{json.dumps({'name': own.name} | options) if options else own.name}, {plain.earned_by}]"


def _lacking(ours: Side, plain: Side, rarest: Rarest, question: Question) -> list[str]:
    lacking = list(question.obstacles)
    for side in (ours, plain):
        if side.trials < FEWEST_TRIALS:
            lacking.append(f"{side.name} had fewer than {FEWEST_TRIALS} trials with a score of their own")
        elif side.variance is None:
            lacking.append(f"only one trial of {side.name} has a score")
    if rarest.number < FEWEST_ROWS:
        lacking.append(f"the test split has too few {rarest.kind} ({rarest.number}, and it takes {FEWEST_ROWS})")
    return lacking


def finding(
    ours: Side, plain: Side, question: Question, rarest: Rarest, *, kept: int, metric: str, mode: str
) -> dict[str, Any]:
    """Return the summary's key `baseline`. Validation rows chose both models, so the test rows judge them."""
    difference, resampled = ours.test.score - plain.test.score, np.subtract(ours.test.resamples, plain.test.resamples)
    over_rows, lacking = percentile_interval(resampled), _lacking(ours, plain, rarest, question)
    if not lacking and not over_rows:
        lacking.append("most resamples of the test rows have no score")
    paid, ends = None, None
    if ours.variance and plain.variance and not lacking:
        half = statistics.half_width(
            [statistics.row_variance([resampled], rarest.number), ours.variance, plain.variance]
        )
        widest = 1 if metric in METRICS else math.inf
        ends = [max(difference - half, -widest), min(difference + half, widest)]
        paid = bool(difference > 0) == (mode == "max") if abs(difference) > half else None
    found = {
        "paid": paid,
        "lacking": lacking,
        "trial": ours.best.number,
        "baseline_trial": plain.best.number,
        "trials": ours.trials,
        "baseline_trials": plain.trials,
        "test": ours.test.score,
        "baseline_test": plain.test.score,
        "difference": difference,
        "interval": over_rows,
        "full_interval": ends,
        "compare_flags": question.flags,
    }
    first, second = (ours, plain) if ours.best.number == kept else (plain, ours)
    sentences = [
        f"The kept model is that of trial {first.best.number}, trained {_trained(first)}.",
        f"Its test {metric} is {first.test.score:.4f}, against {second.test.score:.4f} for "
        f"trial {second.best.number}, trained {_trained(second)}.",
        f"The search gave {_effort(ours)}, and {_effort(plain)}.",
        _conclusion(found, f"{question.key} {ours.name}", plain.name),
        f"`msvr compare {shlex.join(question.flags)}` on this study settles it, with equal tuning and fresh seeds.",
    ]
    return {"paid": paid, "sentence": " ".join(sentences)} | found


def _trained(side: Side) -> str:
    return scores.trained_with(side.best.point | credit.columns(side.best))


def _effort(side: Side) -> str:
    count, label = side.drawn
    return f"{count or 'no'} trial{'s' * (count > 1)} to {label}"


def _conclusion(found: dict[str, Any], ours: str, plain: str) -> str:
    if found["lacking"]:
        return f"That cannot show whether the {ours} pays: {'; '.join(found['lacking'])}."
    low, high = found["full_interval"]
    gap = (
        f"its model differs from that of {plain} by {found['difference']:+.4f} ({LEVEL:.0%} interval {low:+.4f} to "
        f"{high:+.4f}, allowing for the test rows, the seed and the search)"
    )
    answer = {True: "paid", False: "did not pay", None: "made no clear difference"}[found["paid"]]
    return f"In this study the {ours} {answer}: {gap}."

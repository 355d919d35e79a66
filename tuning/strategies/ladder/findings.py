"""What a ladder tells its user: the plan before it starts, and its part of summary.json."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...search.space import Point
from .allowance import Allowance, planned_runs
from .evidence import Evidence
from .fit import Line
from .rung import Rung

#: With fewer trials, the smallest rung has not searched broadly.
BROAD = 12

#: A forecast whose value falls short of the best by more than this share of it did not hold.
MOST_SHORTFALL = 0.1


def plan(rungs: Sequence[Rung], *, has_probe: bool) -> list[str]:
    """Return the lines that say what the ladder will do."""
    full_runs = rungs[-1].space.study.budget.full_runs or 0
    runs, clock = planned_runs(full_runs), "a short probe of it takes" if has_probe else "the smaller runs take"
    lines = [f"a ladder that costs at most {full_runs:g} runs of the full size, by the time that {clock}"]
    for rung in rungs:
        if rung.is_full:
            task = f"the full size, {runs} run{'s' * (runs > 1)}"
        else:
            task = (
                "a close search round the forecast" if rung.number else f"a broad search of up to {rung.budget} trials"
            )
        work = f"; a trial has about 1/{1 / rung.work:.0f} of the work" if rung.work < 0.5 else ""
        lines.append(f"  {rung.name}: {task}; {rung.label}{work}")
    return lines


def _rung(evidence: Evidence, rung: Rung, like: Point, lines: dict[str, Line], unit: float) -> dict[str, Any]:
    def rates_of(point: Point) -> dict[str, float]:
        return {rate: point[rate] for rate in evidence.sizes.priors(point) if rate in point}

    best, regions = next(iter(evidence.ranked(rung)), None), {r: evidence.region(rung, r, like) for r in lines}
    return {
        "rung": rung.number,
        "label": rung.label,
        "size": rung.size(like),
        "work": rung.work,
        "trials": len(rung.trials),
        "cost": sum(trial.busy for trial in rung.trials) / unit,
        "best_trial": best.number if best else None,
        "value": best.value if best else None,
        "best": rates_of(best.point) if best else None,
        "forecast": rates_of(rung.trials[0].point) if rung.number and rung.trials else None,
        "forecast_value": rung.trials[0].value if rung.number and rung.trials else None,
        "good": {rate: 2**region.middle for rate, region in regions.items() if region},
        "fitted": {rate: line.at(rung.size(like)) for rate, line in lines.items()},
    }


def summary(evidence: Evidence, allowance: Allowance | None, *, finished: bool) -> dict[str, Any]:
    """Return the keys `ladder`, `no_verdict` and `warnings`. The exponents are for the highest rung's best."""
    leaders = [ranked[0] for rung in evidence.rungs if (ranked := evidence.ranked(rung))]
    if not allowance or not leaders:
        return {"ladder": None}
    like = leaders[-1].point
    lines, exponents = evidence.lines(like, evidence.rungs), evidence.exponents(like, evidence.rungs)
    theory = evidence.sizes.priors(like)
    ladder = {
        "cost": allowance.cost,
        "full_runs": allowance.full_runs,
        "seconds_per_run": allowance.unit,
        "held": _forecast_held(evidence),
        "exponents": exponents,
        "theory": {rate: theory[rate] for rate in exponents},
        "rungs": [_rung(evidence, rung, like, lines, allowance.unit) for rung in evidence.rungs],
    }
    reason = "a ladder runs the full size too seldom to judge an objective; `msvr compare` does that, without a ladder"
    found = {"ladder": ladder, "warnings": list(_warnings(evidence, allowance)) if finished else []}
    return found | ({"no_verdict": reason} if evidence.space.study.supervised else {})


def _forecast_held(evidence: Evidence) -> bool | None:
    """Tell whether the forecast did about as well as any run of the full size. That takes a second run."""
    full = evidence.rungs[-1]
    if len(full.trials) < 2 or full.running or not full.board.leaders:
        return None
    forecast, best = full.trials[0], full.board.leaders[0]
    tolerance = evidence.tolerance(best.value)
    if not evidence.space.goal.scale.logarithmic:  # ties or penalties on the smallest rung can make that far too wide
        tolerance = min(tolerance, MOST_SHORTFALL * abs(best.value or 0))
    is_near = evidence.loss(forecast.value) <= evidence.loss(best.value) + tolerance
    return is_near and forecast not in evidence.went_wrong(full)


def why_no_backing_off(evidence: Evidence) -> str:
    """Explain why the step size could not be lowered after a failed run, and which setting to change."""
    smallest, point = evidence.rungs[0], evidence.rungs[-1].trials[0].point
    if (step_size := evidence.step_size(point)) not in evidence.open_rates(point):
        return f"space fixes {step_size or 'the step size'}; give it a range or a lower value, in a new study"
    limits = "budget.full_runs" + ("" if smallest.left else " and budget.trials")
    return f"the budget has no room to back off further; raise {limits}, and run the same command again"


def _backing_off(evidence: Evidence) -> str:
    """Say how the first run of the full size went wrong, and what the study did then."""
    runs = evidence.rungs[-1].trials
    first, sequel = runs[0], why_no_backing_off(evidence)
    fate = f"trial {first.number} {'diverged' if first.state == 'diverged' else 'collapsed'}"
    if rate := evidence.step_size(first.point):
        fate += f" at {rate} {first.point[rate]:.3g}"
        if (lowest := min(trial.point[rate] for trial in runs)) < first.point[rate]:
            sequel = f"the study backed off to {rate} {lowest:.3g}"
    return f"the forecast proved wrong at the full size: {fate}, and {sequel}"


def _warnings(evidence: Evidence, allowance: Allowance) -> Iterator[str]:
    smallest, full = evidence.rungs[0], evidence.rungs[-1]
    if full.trials and full.trials[0] in evidence.went_wrong(full):
        yield _backing_off(evidence)
    if (ranked := evidence.ranked(full)) and (below := evidence.below(full)):
        best, small = ranked[0], evidence.ranked(below)[0]
        if evidence.loss(best.value) > evidence.loss(small.value) + evidence.tolerance(small.value):
            yield (
                f"the full size ({best.value:.4g}) did worse than trial {small.number} on {below.name} "
                f"({small.value:.4g}): the forecast is off, or the larger run overfits. `msvr export --trial "
                f"{small.number}` gives the smaller config"
            )
    if (tried := len(smallest.trials)) < min(BROAD, smallest.budget) and not smallest.has_tried_all:
        yield (
            f"the smallest rung had time for only {tried} trial{'s' * (tried > 1)}; raise budget.full_runs, give a "
            "smaller rung or, if a full run is quick, do without a ladder"
        )
    if not smallest.left and not smallest.has_tried_all and allowance.cost < allowance.full_runs / 2:
        yield "over half of budget.full_runs is left, and the smallest rung has run all its trials; raise budget.trials"
    if allowance.cost > allowance.full_runs:
        yield (
            f"the study cost {allowance.cost:.2f} full runs, and budget.full_runs is {allowance.full_runs:g}: it needs "
            "one pack of the smallest rung and one run of the full size, and a run can be quicker than its probe"
        )

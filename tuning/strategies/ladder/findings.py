"""What a ladder tells its user: the plan before it starts, and its part of summary.json."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ...config.domains import extremes
from ...config.scaling import Exponents
from ...record.laws import INTERVAL_WIDTH
from ...record.trial import Trial, as_exported
from ...search.edges import edge_warnings
from ...search.sizes import Sizes
from ...search.space import Point
from ...wording.ladders import short
from .allowance import Allowance
from .evidence import Evidence
from .full_runs import FullRuns
from .rung import Rung

#: With fewer trials, the stand-ins have not searched broadly.
FEW_TRIALS = 12
#: The plan names so many rungs one by one.
MOST_NAMED = 8
#: A power counts as its prior while its standard deviation is above this share of the prior's.
UNLEARNT = 0.8
#: Two sizes whose logarithms have this correlation over the rungs cannot be told apart.
ALIKE = 0.98
#: Beside the noise, a difference of this share of a typical height hardly matters; but never of more than
#: MOST_SHORTFALL of the best value, since ties or penalties can make the typical height huge.
HARDLY_MATTERS, MOST_SHORTFALL = 0.05, 0.1


def plan(rungs: Sequence[Rung]) -> list[str]:
    """Return the lines that say what the ladder will do."""
    budget = rungs[-1].space.study.budget
    clock = "budget.cost" if budget.cost else "measured time"
    end = ", and ends at the forecast" if budget.forecast_only else ""
    lines = [f"a ladder that costs at most {budget.full_runs:g} runs of the full size, by {clock}{end}"]
    lines += [f"  {rung.name}: {rung.label}; about 1/{short(1 / rung.work)} of a full run" for rung in rungs[:-1]]
    if len(rungs) > MOST_NAMED + 1:
        lines[MOST_NAMED // 2 + 1 : -MOST_NAMED // 2] = [f"  {len(rungs) - 1 - MOST_NAMED} more rungs"]
    return [*lines, f"  {rungs[-1].name}, the full size: {rungs[-1].label}"]


# The power laws


def _following(evidence: Evidence, point: Point) -> list[tuple[int, str, float]]:
    """Return the column, the key and the unit of each setting of this point that follows the size."""
    numeric = enumerate(evidence.coordinates.numeric)
    return [(column, each.key, each.unit) for column, each in numeric if each.is_positive and each.key in point]


def _laws(evidence: Evidence, point: Point) -> dict[str, Any]:
    """Return the powers with their priors and their uncertainty, under the keys that summary.json has for them."""
    surface, axes = evidence.surface, evidence.axes
    covariances = surface.law_covariances(evidence.coordinates.indicators(point))
    laws: dict[str, Any] = {name: {} for name in ("exponents", "intervals", "theory", "at_prior", "covariances")}
    for column, key, unit in _following(evidence, point):
        powers, spreads = unit * surface.powers[:, column], unit * np.sqrt(covariances[column].diagonal()[1:])
        ends = powers[:, None] + INTERVAL_WIDTH * spreads[:, None] * [-1, 1]
        is_prior = spreads > UNLEARNT * unit * surface.prior.power_spreads[:, column]
        laws["exponents"][key] = dict(zip(axes, (powers.round(3) + 0.0).tolist(), strict=True))
        laws["intervals"][key] = dict(zip(axes, (ends.round(3) + 0.0).tolist(), strict=True))
        laws["theory"][key] = {axis: evidence.priors.get(key, {}).get(axis, 0.0) for axis in axes}
        laws["at_prior"][key] = [axis for axis, marked in zip(axes, is_prior, strict=True) if marked]
        laws["covariances"][key] = (unit**2 * covariances[column]).tolist()
    return laws


def _confounded(evidence: Evidence) -> list[tuple[str, str]]:
    """Return the pairs of sizes that have grown together on all rungs that have more than one result."""
    counts = np.bincount([trial.rung or 0 for trial in evidence.scored], minlength=len(evidence.rungs))
    measured = evidence.surface.prior.sizes[counts > 1]
    varied = {axis: own for axis, own in zip(evidence.axes, measured.T, strict=True) if len(set(own)) > 1}
    return [(a, b) for a, b in combinations(varied, 2) if abs(np.corrcoef(varied[a], varied[b])[0, 1]) > ALIKE]


def with_scaling(evidence: Evidence, config: dict[str, Any], point: Point) -> dict[str, Any]:
    """Return the exported config of a point of the full size, with the powers and the sizes that they rest on."""
    laws, own = _laws(evidence, point), evidence.rungs[-1].size(point)
    sizes = [rung.size(point) for rung in evidence.rungs if rung.board.leaders]
    shares = {axis: [float(f"{size[axis] / own[axis]:.4g}") for size in sizes] for axis in own}
    measured = {axis: (min(each), max(each)) for axis, each in shares.items()}
    exponents: Exponents = laws["exponents"]
    return evidence.sizes.with_scaling(config, point, exponents, laws["at_prior"], measured)


# The forecast


def forecast(evidence: Evidence, point: Point) -> dict[str, Any]:
    """Describe a forecast for the full size: its settings, and where the best value of each should lie."""
    indicators, intervals = evidence.coordinates.indicators(point), {}
    centre = evidence.surface.centres(np.array([-1]), indicators[None])[0]
    spreads = np.sqrt(evidence.surface.law_covariances(indicators)[:, 0, 0])
    for each, place, spread in zip(evidence.coordinates.numeric, centre, INTERVAL_WIDTH * spreads, strict=True):
        if each.key in point:
            ends = (each.value(place - spread), each.value(place + spread))
            intervals[each.key] = [
                float(f"{end:.4g}") for end in (min(ends[0], point[each.key]), max(ends[1], point[each.key]))
            ]
    return {"settings": point, "intervals": intervals}


def current_forecast(evidence: Evidence) -> dict[str, Any]:
    """Return the forecast that was recorded before the full size ran, or else the present one.

    Where the study ends with it, it has its `config`.
    """
    full = evidence.rungs[-1]
    if full.counted:
        return full.counted[0].forecast or {"settings": full.counted[0].point, "intervals": {}}
    point = FullRuns(evidence).forecast()
    if not full.space.study.budget.forecast_only:
        return forecast(evidence, point)
    config = with_scaling(evidence, as_exported(full.space.run_config(point), point), point)
    return forecast(evidence, point) | {"config": config}


def _tolerance(evidence: Evidence, best: Trial) -> float:
    """Return a difference in loss that hardly matters at the full size."""
    steepness = evidence.surface.predict(evidence.rows([best])).steepness[0]
    return float(evidence.unit * steepness * (HARDLY_MATTERS + 2 * math.sqrt(2) * evidence.surface.noise))


def _forecast_held(evidence: Evidence) -> bool | None:
    """Tell whether the forecast did about as well as any run of the full size. Unless it went wrong, that takes two."""
    runs, leaders = [run for run in evidence.rungs[-1].counted if run.state != "stopped"], evidence.rungs[-1].ranked
    if runs and runs[0].state != "running" and evidence.collapse.went_wrong(runs[0]):
        return False
    if len(runs) < 2 or evidence.rungs[-1].running or not leaders:
        return None
    first, best, loss = runs[0], leaders[0], evidence.sizes.loss
    is_far = abs((first.value or 0) - (best.value or 0)) > MOST_SHORTFALL * abs(best.value or 0)
    return loss(first.value) <= loss(best.value) + _tolerance(evidence, best) and not is_far


# The summary


def _rung(evidence: Evidence, allowance: Allowance, rung: Rung, like: Point) -> dict[str, Any]:
    following, surface = _following(evidence, like), evidence.surface

    def settings_of(point: Point) -> dict[str, float]:
        return {key: point[key] for _, key, _ in following if key in point}

    def values(places: np.ndarray) -> dict[str, float]:
        return {key: math.exp(unit * places[column]) for column, key, unit in following}

    own, full = surface.centres(np.array([rung.number, -1]), np.tile(evidence.coordinates.indicators(like), (2, 1)))
    best, run = next(iter(rung.ranked), None), rung.counted[0] if rung.is_full and rung.counted else None
    return {
        "rung": rung.number,
        "label": rung.label,
        "size": rung.size(like),
        "work": rung.work,
        "trials": len(rung.trials),
        "cost": allowance.costs.of([rung]),
        "best_trial": best.number if best else None,
        "value": best.value if best else None,
        "best": settings_of(best.point) if best else None,
        "forecast": settings_of(run.point) if run else None,
        "forecast_value": run.value if run else None,
        "good": values(own) if best else {},
        "fitted": values(full + (surface.prior.sizes[rung.number] - surface.prior.sizes[-1]) @ surface.powers),
    }


def summary(evidence: Evidence, allowance: Allowance, *, finished: bool) -> dict[str, Any]:
    """Return the keys `ladder`, `no_verdict` and `warnings`. The powers are those of the winner's settings."""
    told, leaders = current_forecast(evidence), evidence.rungs[-1].ranked
    like = leaders[0].point if leaders else told["settings"]
    ladder = {
        "cost": allowance.spent,
        "full_runs": allowance.full_runs,
        "seconds_per_run": allowance.costs.seconds_per_run,
        "forecast": told,
        "held": _forecast_held(evidence),
        **_laws(evidence, like),
        "confounded": _confounded(evidence),
        "rungs": [_rung(evidence, allowance, rung, like) for rung in evidence.rungs],
    }
    reason = "a ladder runs the full size too seldom to judge an objective; `msvr compare` does that, without a ladder"
    warnings = [*_about_the_forecast(evidence, told["settings"]), *_about_the_budget(evidence, allowance)]
    found = {"ladder": ladder, "warnings": warnings if finished else []}
    return found | ({"no_verdict": reason} if evidence.space.study.supervised else {})


# Warnings


def can_back_off(sizes: Sizes, run: Trial) -> bool:
    """Tell whether the space has a smaller step size than this run's."""
    space, keys = sizes.versions[-1].space, [key for key in sizes.step_sizes if key in run.point]
    return any(min(extremes(space.domain(key, run.point))) < run.point[key] for key in keys)


def why_no_backing_off(evidence: Evidence) -> str:
    """Explain why the step size could not be lowered after a failed run, and which setting to change."""
    if not can_back_off(evidence.sizes, evidence.rungs[-1].trials[-1]):
        name = next(iter(evidence.sizes.step_sizes), "step size")
        return f"space has no lower {name}; give it a range that reaches lower"
    return "the budget has no room to back off further; raise budget.full_runs, and run the same command again"


def _about_the_forecast(evidence: Evidence, point: Point) -> Iterator[str]:
    full, below = evidence.rungs[-1], evidence.collapse.best_below
    if full.counted and evidence.collapse.went_wrong(first := full.counted[0]):
        fate = f"trial {first.number} {first.state if first.state in ('diverged', 'failed') else 'collapsed'}"
        last = next(iter(full.ranked), full.counted[-1]).point
        lowered = [key for key in evidence.collapse.ceilings() if last.get(key, math.inf) < first.point.get(key, 0)]
        moves = ", ".join(f"from {key} {first.point[key]:.3g} to {last[key]:.3g}" for key in lowered)
        sequel = f"the study backed off {moves}" if moves else why_no_backing_off(evidence)
        yield f"the forecast proved wrong at the full size: {fate}, and {sequel}"
    best = next(iter(full.ranked), None)
    if (
        best
        and below
        and evidence.sizes.loss(best.value) > evidence.sizes.loss(below.value) + _tolerance(evidence, best)
    ):
        yield (
            f"the full size ({best.value:.4g}) did worse than trial {below.number} on rung {below.rung} "
            f"({below.value:.4g}): the forecast is off, or the larger run overfits. `msvr export --trial "
            f"{below.number}` gives the smaller config"
        )
    if not (best and edge_warnings(full.space, best.point)):  # the record has those of the winner
        yield from edge_warnings(full.space, point, whose="the forecast's")


def _about_the_budget(evidence: Evidence, allowance: Allowance) -> Iterator[str]:
    stand_ins = evidence.rungs[:-1]
    tried, is_capped = sum(len(rung.trials) for rung in stand_ins), not any(rung.left for rung in stand_ins)
    for rung in (each for each in stand_ins if each.cannot_run):
        yield f"every trial of {rung.name} ({rung.label}) failed, so it was left out: {rung.trials[-1].error}"
    if tried < FEW_TRIALS and stand_ins[0].left and not allowance.trials_left(0):
        yield (
            f"the budget paid for only {tried} stand-in trial{'s' * (tried > 1)}; raise budget.full_runs, give a "
            "smaller rung or, if a full run is quick, do without a ladder"
        )
    if is_capped and not stand_ins[0].has_tried_all and allowance.spent < allowance.full_runs / 2:
        yield "over half of budget.full_runs is left, and every rung has run all its trials; raise budget.trials"
    if allowance.spent > 1.01 * allowance.full_runs:
        yield (
            f"the study cost {allowance.spent:.2f} full runs, and budget.full_runs is {allowance.full_runs:g}: it "
            "needs one stand-in and one run of the full size, whose cost is known only afterwards. A new study with "
            "budget.cost knows it beforehand"
        )

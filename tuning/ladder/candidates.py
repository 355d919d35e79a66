"""What a later rung tries: the best trials of the rung below, moved to its size, and then their neighbours."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..config import BATCH, LISTED, Range, scaling
from ..config.domains import holds, middle, nearest, varies
from ..config.scaling import SCALED_RATES, Rate
from ..search.points import Point
from ..search.space import Space
from .evidence import Evidence
from .rungs import Rung

#: So many of the best combinations of an objective, a method and a rule go forward.
CARRIED = 3
#: A neighbour has one rate multiplied or divided by this.
STRIDES: dict[Rate, float] = {"lr": 2, "weight_decay": 3, "alpha": 3, "beta": 3}
#: After a collapse or a divergence, the step size is divided by this.
BACK_OFF = 4
#: Rates that differ by less than this factor are the same.
SAME = 1.25


def _with_rates(rung: Rung, point: Point, rates: Mapping[Rate, float]) -> Point:
    """A stand-in may leave its ranges, which are a guess. The full size keeps to the study's."""
    allowed = {r: nearest(r, rung.space.domain(r, point), x) if rung.is_full else x for r, x in rates.items()}
    return point | {str(rate): scaling.within_bounds(rate, value) for rate, value in allowed.items()}


def _in_space(point: Point, source: Space, space: Space) -> Point:
    """With the settings that this space has. A batch keeps its place among the choices."""

    def choose(key: str, domain: Any) -> Any:
        if key in BATCH:
            return round(nearest(key, domain, point[key] * middle(key, domain) / source.reference(point)[key]))
        return point[key] if key in point and holds(domain, point[key]) else middle(key, domain)

    return space.build(choose)


def forecasts(evidence: Evidence, rung: Rung) -> list[Point]:
    """The best first. Each rate is the middle of its good region below, moved by the exponents so far."""
    if not (source := evidence.below(rung)):
        return []
    best: dict[str, Point] = {}
    for trial in evidence.ranked(source):
        best.setdefault(repr([trial.point.get(key) for key in LISTED]), trial.point)
    moved = []
    for point in list(best.values())[:CARRIED]:
        there, exponents = (
            _in_space(point, source.space, rung.space),
            evidence.exponents(point, evidence.rungs[: rung.number]),
        )
        rates = {
            rate: 2**region.middle * scaling.factor(exponents[rate], source.size(point), rung.size(there))
            for rate in SCALED_RATES
            if evidence.moves(rate, point) and (region := evidence.region(source, rate, point))
        }
        moved.append(_with_rates(rung, there, rates))
    return moved


def _other_options(space: Space, point: Point) -> Iterator[Point]:
    """The next choice on either side, or a third of the range away, for each option of the model and the objective."""
    for key in (each for each in point if each.startswith(("model.", "objective.", "problem."))):
        domain = space.domain(key, point)
        if isinstance(domain, Range) and isinstance(point[key], float) and domain.log:
            stride = (domain.high / domain.low) ** (1 / 3)
            yield from (point | {key: nearest(key, domain, point[key] * times)} for times in (stride, 1 / stride))
        elif not isinstance(domain, Range) and varies(domain):
            place = domain.index(point[key])
            yield from (point | {key: domain[other]} for other in (place + 1, place - 1) if 0 <= other < len(domain))


def _is_searched(space: Space, point: Point) -> bool:
    """False for a trial whose settings the study has dropped since. An open rate may lie outside its range."""
    domains = space.domains_at(point)
    return domains.keys() == point.keys() and all(
        holds(domain, point[key]) or (key in SCALED_RATES and varies(domain)) for key, domain in domains.items()
    )


def _is_same(one: Point, other: Point) -> bool:
    def agrees(key: str) -> bool:
        near = key in SCALED_RATES and one[key] < SAME * other[key] < SAME**2 * one[key]
        return bool(near or one[key] == other[key])

    return one.keys() == other.keys() and all(map(agrees, one))


def _largest_step_won(evidence: Evidence, rung: Rung) -> bool:
    """On the rung below. If so, a larger step size is tried before a smaller one, which is otherwise the safer."""
    below = evidence.below(rung)
    assert below
    best = evidence.ranked(below)[0].point
    others = {trial.point["lr"] for trial in evidence.alike(below, best)} - {best["lr"]}
    return bool(others) and best["lr"] > max(others)


def untried(evidence: Evidence, rung: Rung) -> list[Point]:
    """What the rung has yet to try, the most promising first. The neighbours are those of its best trial so far."""
    if not (moved := forecasts(evidence, rung)):
        return []
    wrong, highest = evidence.went_wrong(rung), math.inf
    sound = [trial for trial in evidence.ranked(rung) if trial not in wrong]
    if wrong and evidence.moves("lr", moved[0]):
        highest = min(trial.point["lr"] for trial in wrong) / (STRIDES["lr"] if sound else BACK_OFF)
        moved = [point | {"lr": scaling.within_bounds("lr", min(point["lr"], highest))} for point in moved]
    best = next((trial.point for trial in sound if _is_searched(rung.space, trial.point)), moved[0])

    def strides(rate: Rate, *powers: int) -> list[Point]:
        values = (best[rate] * STRIDES[rate] ** power for power in powers if evidence.moves(rate, best))
        return [_with_rates(rung, best, {rate: value}) for value in values]

    points = [
        moved[0],
        *strides("lr", *((1, -1) if _largest_step_won(evidence, rung) else (-1, 1))),
        *strides("weight_decay", 1, -1),
        *moved[1:2],
        *_other_options(rung.space, best),
        *strides("alpha", 1, -1),
        *strides("beta", 1, -1),
        *moved[2:],
    ]
    fresh: list[Point] = []
    for point in points:
        known = (*(trial.point for trial in evidence.tried(rung)), *fresh)
        if point["lr"] < SAME * highest and not any(_is_same(point, other) for other in known):
            fresh.append(point)
    return fresh

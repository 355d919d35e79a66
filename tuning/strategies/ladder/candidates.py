"""What a later rung tries: the best trials of the rung below, moved to its size, and then their neighbours."""

import math
from collections.abc import Collection, Iterator, Mapping

from ...config import Range, scaling
from ...config.domains import holds, nearest, varies
from ...search.space import Point, Space
from .evidence import Evidence
from .rung import Rung

#: The best trials of so many branches, such as methods, are carried up to the next rung.
CARRIED = 3
#: A neighbour has the step size, or another rate, multiplied or divided by this.
STEP_SIZE_STRIDE, RATE_STRIDE = 2, 3
#: After a collapse or a divergence, the step size is divided by this.
BACK_OFF = 4
#: Rates that differ by less than this factor are the same.
SAME = 1.25


def _with_rates(evidence: Evidence, rung: Rung, point: Point, rates: Mapping[str, float]) -> Point:
    """Put rates into a point. A stand-in may leave its ranges, which are a guess, but the full size may not."""
    if rung.is_full:
        rates = {rate: nearest(rate, rung.space.domain(rate, point), value) for rate, value in rates.items()}
    return point | {rate: evidence.sizes.bounded(rate, value) for rate, value in rates.items()}


def forecasts(evidence: Evidence, rung: Rung) -> list[Point]:
    """Carry the best points of the rung below up to this one, the best first.

    Each rate begins at the middle of its good region there, and follows the exponents that are fitted so far.
    """
    if not (source := evidence.below(rung)):
        return []
    best: dict[str, Point] = {}
    for trial in evidence.ranked(source):
        best.setdefault(repr([trial.point.get(key) for key in evidence.sizes.branching]), trial.point)
    moved = []
    for point in list(best.values())[:CARRIED]:
        there = evidence.sizes.carried(point, source.space, rung.space)
        exponents = evidence.exponents(point, evidence.rungs[: rung.number])
        rates = {
            rate: 2**region.middle * scaling.factor(exponents[rate], source.size(point), rung.size(there))
            for rate in evidence.open_rates(point)
            if (region := evidence.region(source, rate, point))
        }
        moved.append(_with_rates(evidence, rung, there, rates))
    return moved


def _other_values(space: Space, point: Point, key: str) -> Iterator[Point]:
    """Yield the point with the next choice of one setting on either side, or a third of its range away."""
    domain = space.domain(key, point)
    if isinstance(domain, Range) and isinstance(point[key], float) and domain.log:
        stride = (domain.high / domain.low) ** (1 / 3)
        yield from (point | {key: nearest(key, domain, point[key] * times)} for times in (stride, 1 / stride))
    elif not isinstance(domain, Range) and varies(domain):
        place = domain.index(point[key])
        others = (other for other in (place + 1, place - 1) if 0 <= other < len(domain))
        yield from (space.with_choice(point, key, domain[other]) for other in others)


def _is_searched(space: Space, point: Point, rates: Collection[str]) -> bool:
    """Tell whether the study still has all of a point's settings. An open rate may lie outside its range."""
    domains = space.domains_at(point)
    return domains.keys() == point.keys() and all(
        holds(domain, point[key]) or (key in rates and varies(domain)) for key, domain in domains.items()
    )


def _is_same(one: Point, other: Point, rates: Collection[str]) -> bool:
    def agrees(key: str) -> bool:
        is_near = key in rates and one[key] < SAME * other[key] < SAME**2 * one[key]
        return bool(is_near or one[key] == other[key])

    return one.keys() == other.keys() and all(map(agrees, one))


def _largest_won_below(evidence: Evidence, rung: Rung, rate: str) -> bool:
    """Tell whether the best trial of the rung below had the largest value of this rate among its like."""
    below = evidence.below(rung)
    assert below
    best = below.board.leaders[0].point
    others = {trial.point[rate] for trial in evidence.alike(below, best)} - {best[rate]}
    return bool(others) and best[rate] > max(others)


def _in_order(evidence: Evidence, rung: Rung, best: Point, moved: list[Point]) -> list[Point]:
    """List the forecasts and the neighbours of the `best` point, the most promising first."""
    open_rates, step_size = evidence.open_rates(best), evidence.step_size(best)

    def neighbours(rates: list[str]) -> Iterator[Point]:
        for rate in (each for each in rates if each in open_rates):
            factors = [RATE_STRIDE, 1 / RATE_STRIDE]
            if rate == step_size:  # a smaller one is safer, unless the rung below asks for a larger
                factors = sorted(
                    [STEP_SIZE_STRIDE, 1 / STEP_SIZE_STRIDE], reverse=_largest_won_below(evidence, rung, rate)
                )
            yield from (_with_rates(evidence, rung, best, {rate: best[rate] * factor}) for factor in factors)

    rates = list(evidence.sizes.priors(best))
    options = (point for key in evidence.sizes.options(best) for point in _other_values(rung.space, best, key))
    return [moved[0], *neighbours(rates[:2]), *moved[1:2], *options, *neighbours(rates[2:]), *moved[2:]]


def untried(evidence: Evidence, rung: Rung) -> list[Point]:
    """Return what the rung has yet to try, the most promising first. No step size is near one that went wrong."""
    if not (moved := forecasts(evidence, rung)):
        return []
    rates, step_size = evidence.sizes.priors(moved[0]), evidence.step_size(moved[0])
    wrong, highest = evidence.went_wrong(rung), math.inf
    sound = [trial for trial in evidence.ranked(rung) if trial not in wrong]
    if wrong and step_size in evidence.open_rates(moved[0]):
        highest = min(trial.point[step_size] for trial in wrong) / (STEP_SIZE_STRIDE if sound else BACK_OFF)
        moved = [each | {step_size: evidence.sizes.bounded(step_size, min(each[step_size], highest))} for each in moved]
    best = next((trial.point for trial in sound if _is_searched(rung.space, trial.point, rates)), moved[0])
    known, fresh = [trial.point for trial in evidence.tried(rung)], list[Point]()
    for point in _in_order(evidence, rung, best, moved):
        is_safe = step_size is None or point[step_size] < SAME * highest
        if is_safe and not any(_is_same(point, other, rates) for other in (*known, *fresh)):
            fresh.append(point)
    return fresh

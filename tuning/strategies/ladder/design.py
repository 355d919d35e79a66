"""Chooses the stand-in trials that would improve the forecast most for their cost."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...record.trial import Trial
from ...search.space import Point
from .evidence import Evidence
from .risk import PENALTY
from .rung import Rung
from .surface import Encoded, joined
from .variants import Standings, Variant, expected_excess

#: The candidates for a trial, in all and at least for each variant.
CANDIDATES, CANDIDATES_A_VARIANT = 300, 16
#: No candidate lies further than this from the centre in any setting, so that few fall off a cliff.
FURTHEST = 0.9
#: Trials that lie within about this distance tell much the same.
NEAR = 0.35
#: A place is a gap if it has fewer trials near it than this, and the bowl is no higher there than this.
GAP_NEIGHBOURS, GAP_HEIGHT = 0.3, 6
#: Beside the full size, the forecast should hold for one that is so many e-folds away. That values each power alone.
AROUND = 0.3
#: A rung is valued as if it got this share of the budget, divided among the settings. Valued by single trials, the
#: cheapest rungs would always win.
BLOCK = 0.5
#: A trial that would take away less than this share of the expected regret is not worth running.
LEAST_GAIN = 0.001


class Proposal(NamedTuple):
    rung: Rung
    point: Point


class Design:
    """Chooses points by the model. The trials that are `running` count as if their results were on the way."""

    def __init__(self, evidence: Evidence, running: Sequence[Trial], seed: int) -> None:
        self._evidence, self._surface, self._full = evidence, evidence.surface, evidence.rungs[-1]
        self._standings, self._random = Standings(evidence), np.random.default_rng(seed)
        self._covariance = self._surface.covariance
        self._visited = {trial.rung or 0 for trial in evidence.scored}
        self._proposed: list[Point] = []
        #: The trials that have ended, are running or have been proposed.
        self._expected = evidence.rows(evidence.trials)
        for trial in running:
            self.expect(evidence.rungs[trial.rung or 0], trial.point)

    def _candidates(self, variants: Sequence[Variant], count: int) -> tuple[list[Variant], Encoded]:
        """Scatter places round each variant's centre, up to the height at which the model's misfit outgrows noise."""
        surface, owners, parts = self._surface, [], []
        settings, unstretch = len(surface.prior.middles), np.linalg.inv(surface.stretch)
        for variant in variants:
            heights = surface.noise / surface.misfit * np.geomspace(0.05, 1, count)
            directions = self._random.normal(size=(count, settings))
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            offsets = np.clip(np.sqrt(heights)[:, None] * directions @ unstretch, -FURTHEST, FURTHEST)
            inside = variant.nearest(variant.centre[None]).places[0]
            # In a list whose values lie far apart, those offsets alone would never reach a neighbour.
            offsets += variant.strides * self._random.uniform(-0.75, 0.75, offsets.shape) * (variant.strides > FURTHEST)
            parts.append(variant.nearest(np.nan_to_num(inside) + offsets))
            owners += [variant] * count
        return owners, joined(parts)

    def _observations(self, rows: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Return what each row would measure, as gradients, and the variance of its noise.

        Where the centre is uncertain, a trial may land higher than planned, and so tell less.
        """
        surface, at = self._surface, self._surface.predict(rows)
        doubts = np.zeros(len(self._evidence.rungs))
        for rung in np.unique(rows.rungs):
            gradients = surface.stretch.T @ surface.centre_gradients(rung, rows.choices[rows.rungs == rung][0])
            doubts[rung] = (gradients @ surface.covariance * gradients).sum()
        doubt = doubts[rows.rungs]
        misfits = surface.misfit * (at.heights + doubt) * (1 + surface.neighbours(rows, self._expected, NEAR))
        return at.gradients / at.steepness[:, None], surface.noise**2 + misfits**2 + (doubt / 2) ** 2

    def expect(self, rung: Rung, point: Point) -> None:
        """Count on the result of this trial."""
        row = self._evidence.rows_of([rung.number], [point])
        (gradient,), (variance,) = self._observations(row)
        moved = self._covariance @ gradient
        self._covariance = self._covariance - np.outer(moved, moved) / (gradient @ moved + variance)
        self._visited.add(rung.number)
        self._proposed.append(point)
        self._expected = joined([self._expected, row])

    def centre(self, rung: Rung) -> Point:
        """Return the point that is expected to be best on this rung."""
        variant = Variant(self._evidence, rung, self._standings.leader)
        return variant.point(variant.centre)

    def gap(self, rung: Rung) -> Point | None:
        """Return a point that differs from the centre in one setting, and has no trial near it. The lowest is first.

        Trials round the centre alone could take a plateau for the bottom.
        """
        variant = Variant(self._evidence, rung, self._standings.leader)
        if not variant.grids:
            return None
        rows = variant.nearest(np.vstack([variant.line(variant.centre, column) for column in variant.grids]))
        heights = self._surface.bowl(rows.places - variant.centre) + PENALTY * self._evidence.risk.of(rows)
        is_gap = (self._surface.neighbours(rows, self._expected, NEAR) < GAP_NEIGHBOURS) & (heights < GAP_HEIGHT)
        points = (variant.point(rows.places[row]) for row in np.argsort(heights, kind="stable") if is_gap[row])
        return next((point for point in points if not rung.has_tried(point)), None)

    def pack(self, rung: Rung, first: Point, size: int) -> list[Point]:
        """Return this point, and up to so many in all that can train in one pack with it."""
        points, shared = [first], rung.space.pack_key(first)
        while len(points) < size:
            self.expect(rung, points[-1])
            others = (each.point for each in self.proposals({rung: 1.0}, beside=first))
            if not (point := next((each for each in others if rung.space.pack_key(each) == shared), None)):
                break
            points.append(point)
        return points

    @cached_property
    def _regret(self) -> np.ndarray:
        """The matrix that turns an error of the parameters into a vector whose squared length is the loss from it."""
        surface, leader = self._surface, Variant(self._evidence, self._full, self._standings.leader)
        centres = [surface.centre_gradients(-1, leader.choices), *(AROUND * each for each in surface.power_gradients)]
        return np.vstack([(surface.stretch.T @ each)[list(leader.grids)] for each in centres])

    def proposals(
        self, prices: Mapping[Rung, float], budget: float = 0, beside: Point | None = None
    ) -> Iterator[Proposal]:
        """Yield untried trials on these rungs, the one that gains most for its price first.

        With `beside`, they can share a pack with that point.
        """
        evidence, surface = self._evidence, self._surface
        if beside:
            (rung,) = prices
            shared = {key: (x, x) for key, x in rung.space.pack_key(beside).items() if key in evidence.coordinates.keys}
            variants = [Variant(evidence, rung, beside, shared)]
        else:
            variants = [Variant(evidence, rung, like) for rung in prices for like in self._standings.hopefuls]
        owners, rows = self._candidates(variants, max(CANDIDATES_A_VARIANT, CANDIDATES // len(variants)))
        gradients, variances = self._observations(rows)
        # A rung's first trial shows only its level. So it is valued as half of a pair, on either side of the centre.
        is_first = ~np.isin(rows.rungs, list(self._visited))
        gradients[is_first] = surface.through_centre(gradients[is_first])
        costs = np.array([prices[owner.rung] for owner in owners])
        repeats = np.maximum(1 + is_first, BLOCK * budget / costs / max(1, rows.places.shape[1]))
        # Rows by parameters: how far the result is expected to move the fit.
        moved = gradients @ self._covariance
        moved /= np.sqrt((moved * gradients).sum(1) + variances / repeats)[:, None]

        regret = self._regret
        gains = ((moved @ regret.T) ** 2).sum(1)
        for _, lag, gradient in self._standings.rivals:
            gains += expected_excess(np.array(-lag), abs(moved @ gradient))
        gains *= (1 - evidence.risk.of(rows)) ** 2
        least = LEAST_GAIN * (regret @ surface.covariance * regret).sum()
        for row in np.argsort(-gains / costs / repeats, kind="stable"):
            rung, point = owners[row].rung, owners[row].point(rows.places[row])
            if gains[row] > least and not (rung.has_tried(point) or point in self._proposed):
                yield Proposal(rung, point)

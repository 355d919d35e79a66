"""The combinations of choices: what each offers on a rung, which one leads, and which may yet beat it."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from ...config.domains import holds, middle
from ...search.space import Point
from .evidence import Evidence
from .risk import PENALTY
from .rung import Rung
from .surface import Encoded, joined

#: So many combinations are weighed for the lead, and so many others are put to the test against the leader.
CONTENDERS, RIVALS = 12, 3

#: The least and the most that some numeric settings may be.
Limits = Mapping[str, tuple[float, float]]


def expected_excess(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return the expected positive part of a normal variable."""
    score = mean / np.maximum(spread, 1e-12)
    return np.asarray(mean * ndtr(score) + spread * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi))


class Variant:
    """One combination of choices on one rung, with the values that each numeric setting may have there."""

    def __init__(self, evidence: Evidence, rung: Rung, like: Point, limits: Limits | None = None) -> None:
        """It has the choices of `like`, as far as the rung offers them. `limits` narrows some numeric settings."""
        self.rung, self._evidence, coordinates = rung, evidence, evidence.coordinates

        def choose(key: str, domain: Any) -> Any:
            return like[key] if key in like and holds(domain, like[key]) else middle(key, domain)

        self._point = rung.space.build(choose)
        self.choices = coordinates.indicators(self._point)
        self.centre = evidence.surface.centres(np.array([rung.number]), self.choices[None])[0]
        #: For the column of each setting that applies: its values, and their places.
        self.grids: dict[int, tuple[list[Any], np.ndarray]] = {}
        for column, each in enumerate(coordinates.numeric):
            if each.key in self._point:
                values, places = coordinates.grid(each, rung.space.domain(each.key, self._point))
                if limits and each.key in limits:
                    least, most = limits[each.key]
                    allowed = [index for index, value in enumerate(values) if least <= value <= most] or [0]
                    values, places = [values[index] for index in allowed], places[allowed]
                self.grids[column] = values, places

    @property
    def strides(self) -> np.ndarray:
        """For each setting, the usual distance between two values that it offers."""
        strides = np.zeros(len(self.centre))
        for column, (_, grid) in self.grids.items():
            strides[column] = np.ptp(grid) / max(1, len(grid) - 1)
        return strides

    def nearest(self, places: np.ndarray) -> Encoded:
        """Return the rows that it offers, and that lie nearest to these places."""
        offered = np.full(places.shape, np.nan)
        for column, (_, grid) in self.grids.items():
            offered[:, column] = grid[abs(places[:, column, None] - grid).argmin(1)]
        return Encoded(np.full(len(places), self.rung.number), offered, np.tile(self.choices, (len(places), 1)))

    def line(self, place: np.ndarray, column: int) -> np.ndarray:
        """Return the places that it offers, and that differ from this one in one setting alone."""
        places = np.tile(place, (len(self.grids[column][1]), 1))
        places[:, column] = self.grids[column][1]
        return places

    def point(self, place: np.ndarray) -> Point:
        keys = self._evidence.coordinates.keys
        return self._point | {
            keys[c]: values[abs(grid - place[c]).argmin()] for c, (values, grid) in self.grids.items()
        }


class Standings:
    """How the combinations of choices stand at the full size."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._surface, self._full = evidence, evidence.surface, evidence.rungs[-1]

    def _at_the_full_size(self, points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray]:
        """Return how much each point's choices would lose at their best there, and the gradients of that."""
        variants = [Variant(self._evidence, self._full, point) for point in points]
        rows = joined([each.nearest(each.centre[None]) for each in variants])
        at = self._surface.predict(rows)
        return at.heights + PENALTY * self._evidence.risk.of(rows), at.gradients / at.steepness[:, None]

    def _spreads(self, gradients: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt((gradients @ self._surface.covariance * gradients).sum(1)))

    @cached_property
    def leader(self) -> Point:
        """A point with the best choices. A combination that is little known has to look clearly better to lead."""
        contenders = self._evidence.contenders[:CONTENDERS]
        heights, gradients = self._at_the_full_size(contenders)
        return contenders[int(np.argmin(heights + self._spreads(gradients - gradients.mean(0)) / 2))]

    @cached_property
    def rivals(self) -> list[tuple[Point, float, np.ndarray]]:
        """The combinations that are most likely to beat the leader: each with its lag, and the gradient of that."""
        coordinates, leader = self._evidence.coordinates, self.leader
        changed = [leader | {key: json.loads(value)} for key, value in coordinates.choices if key in leader]
        others = {coordinates.choices_in(point): point for point in (*changed, *self._evidence.contenders[:CONTENDERS])}
        points = [point for choices, point in others.items() if choices != coordinates.choices_in(leader)]
        heights, gradients = self._at_the_full_size([leader, *points])
        lags, gradients = abs(heights[1:] - heights[0]), gradients[1:] - gradients[0]
        order = np.argsort(-expected_excess(-lags, self._spreads(gradients)), kind="stable")
        return [(points[place], lags[place], gradients[place]) for place in order[:RIVALS]]

    @property
    def hopefuls(self) -> list[Point]:
        """The leader, and then its rivals."""
        return [self.leader, *(point for point, _, _ in self.rivals)]

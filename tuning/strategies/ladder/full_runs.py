"""Chooses the settings for the runs of the full size: the forecast, and then those that are likeliest to beat it."""

from collections.abc import Mapping

import numpy as np

from ...search.space import Point
from .evidence import Evidence
from .risk import PENALTY
from .surface import Encoded
from .variants import Standings, Variant

#: An expected loss is the mean over so many draws of the fit's error.
DRAWS = 64
#: Those are this much wider than the fit says, since a real loss is no bowl, and the cautious choice costs little.
CAUTION = 1.5
#: But no centre varies by more than this. Sheer ignorance would otherwise push a setting far up the gentler side.
MOST_SPREAD = 0.8
#: The search goes so many times through the settings.
SWEEPS = 2
#: A run's own loss counts this much beside that of the best run, so that one which cannot win is still a good one.
TIE_BREAK = 0.01
#: Places that lie nearer than this are the same.
SAME = 1e-6


class FullRuns:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._surface, self._full = evidence, evidence.surface, evidence.rungs[-1]
        self._standings, root = Standings(evidence), np.linalg.cholesky(evidence.surface.covariance)
        half = CAUTION * np.random.default_rng(0).normal(size=(DRAWS // 2, len(root))) @ root.T
        #: Draws by parameters. They are the same whenever the trials are.
        self._draws = np.vstack([half, -half])

    def _drawn_losses(self, variant: Variant, places: np.ndarray) -> np.ndarray:
        """Return, as places by draws, how much a run of the full size would lose."""
        shifts = self._draws @ self._surface.centre_gradients(-1, variant.choices).T
        shifts /= np.maximum(1, shifts.std(0) / MOST_SPREAD)
        moved = (places[:, None] - shifts).reshape(len(places) * DRAWS, -1)
        rows = Encoded(np.full(len(moved), self._full.number), moved, np.tile(variant.choices, (len(moved), 1)))
        losses = self._surface.bowl(moved - variant.centre) + PENALTY * self._evidence.risk.of(rows)
        return losses.reshape(len(places), DRAWS) + self._surface.drawn_effects(variant.choices, self._draws)

    def _best_beside(self, variant: Variant, to_beat: np.ndarray) -> tuple[float, Point]:
        """Find the untried point that leaves the least expected loss, if the loss `to_beat` may be kept instead.

        It moves along one setting at a time. In doubt, it ends on the bowl's gentler and safer side.
        """
        tried = self._evidence.rows(self._full.counted) if self._full.counted else None

        def expected(places: np.ndarray) -> np.ndarray:
            losses = self._drawn_losses(variant, places)
            is_tried = tried is not None and self._surface.neighbours(variant.nearest(places), tried, SAME) > 0.5
            return np.where(is_tried, np.inf, (np.minimum(losses, to_beat) + TIE_BREAK * losses).mean(1))

        place = variant.nearest(variant.centre[None]).places[0]
        for column in [*variant.grids] * SWEEPS:
            line = variant.line(place, column)
            place = line[expected(line).argmin()]
        return float(expected(place[None])[0]), variant.point(place)

    def forecast(self) -> Point:
        """Return the point with the least expected loss."""
        return self._best_beside(Variant(self._evidence, self._full, self._standings.leader), np.full(DRAWS, np.inf))[1]

    def next_point(self, ceilings: Mapping[str, float]) -> Point | None:
        """Return the forecast or, once that has run, the point that is expected to improve most on those that have."""
        evidence, to_beat = self._evidence, np.full(DRAWS, np.inf)
        for run in self._full.counted:
            if run.state != "stopped" and not evidence.collapse.went_wrong(run):
                losses = self._drawn_losses(Variant(evidence, self._full, run.point), evidence.rows([run]).places)
                to_beat = np.minimum(to_beat, losses[0])
        limits = {key: (0.0, ceiling) for key, ceiling in ceilings.items()}
        likes = self._standings.hopefuls if self._full.counted else [self._standings.leader]
        found = [self._best_beside(Variant(evidence, self._full, like, limits), to_beat) for like in likes]
        loss, point = min(found, key=lambda each: each[0])
        return point if np.isfinite(loss) else None

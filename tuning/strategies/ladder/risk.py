"""The chance that a trial goes wrong: that it fails, diverges, or ends far above the bowl."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from .surface import Encoded, Surface

#: The standard deviations of the priors, in log-odds: for a unit of offset, for a choice, for an e-fold of a size, and
#: for a rung as a whole. An offset's is wide, so that the fit can draw a cliff.
OFFSET, CHOICE, SIZE, RUNG = 4.0, 2.0, 0.5, 1.5
#: The log-odds before any trial.
USUAL = -4.0
#: What a run that goes wrong is taken to lose, in typical heights.
PENALTY = 2.0


class Risk:
    """A logistic regression on the offsets from the centre, so that a cliff follows the centre from size to size."""

    def __init__(self, surface: Surface, rows: Encoded, went_wrong: np.ndarray) -> None:
        self._surface = surface
        features = self._features(rows)

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            odds = USUAL + features @ weights
            value = np.logaddexp(0, odds).sum() - odds @ went_wrong + weights @ weights / 2
            return value, features.T @ (expit(odds) - went_wrong) + weights

        start = np.zeros(features.shape[1])
        self._weights = minimize(objective, start, jac=True, method="L-BFGS-B").x if went_wrong.any() else None

    def _features(self, rows: Encoded) -> np.ndarray:
        sizes = self._surface.prior.sizes
        offsets = np.nan_to_num(rows.places - self._surface.centres(rows.rungs, rows.choices))
        own = np.c_[np.full(len(sizes), 2.0), SIZE * sizes, RUNG * np.eye(len(sizes))]
        return np.hstack([OFFSET * offsets, CHOICE * rows.choices, own[rows.rungs]])

    def of(self, rows: Encoded) -> np.ndarray:
        if self._weights is None:
            return np.zeros(len(rows.rungs))
        return np.asarray(expit(USUAL + self._features(rows) @ self._weights))

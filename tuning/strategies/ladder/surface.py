"""The statistical model of a ladder: one bowl for all rungs, whose bottom moves as a power of the sizes.

    loss = level of the rung + steepness of the rung × (bowl(settings − centre) + effects of the choices) + noise

The *centre* holds the best value of each numeric setting. It is linear in the logarithms of the sizes, and the slopes
are the powers. The bowl may be tilted, and steeper on one side. The noise has heavy tails, and grows with the height
above the bottom, since a bowl is a poor likeness far from there.

Every parameter has a normal prior. The fit is the most probable value, and its uncertainty is Laplace's approximation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import inv, solve
from scipy.spatial.distance import cdist

# Places are in the units of their coordinates, which for most settings are e-folds. Losses are in *typical heights*:
# the distance from a rung's best loss to that of a random trial. The spreads of priors are standard deviations.

#: How far a stand-in's own centre may lie from the power law, and how much further for each e-fold from the full size.
DEVIATION, DEVIATION_GROWTH = 0.08, 0.01
#: The same for the full size, where no stand-in can show that the law has bent.
FULL_DEVIATION = 0.3
#: Only the first so many settings can form a ridge with later ones, so that the parameters stay few.
MOST_TILTED = 4
#: The degrees of freedom of the noise, which has Student's distribution.
TAILS = 8
#: The candidates for the noise at the bottom, and for the share of the height that is added to it.
NOISES, MISFITS = np.meshgrid(np.geomspace(0.002, 1, 19), np.geomspace(0.05, 1.08, 9))
#: Their usual values. The first may well be off by an e-fold, and the second by half of one.
USUAL_NOISE, USUAL_MISFIT = 0.05, 0.3
#: Trials of one rung that lie within about this distance share their misfit, so together they count as fewer.
NEAR = 0.25
#: The fit estimates the noise so many times. Before each, it takes so many steps, or stops at a smaller gain than this.
ROUNDS, STEPS, TOLERANCE = 3, 20, 0.01


class Encoded(NamedTuple):
    """Trials, or candidates for them, as numbers."""

    #: The rung of each.
    rungs: np.ndarray
    #: Rows by numeric settings, in the units of their coordinates. NaN stands where a setting does not apply.
    places: np.ndarray
    #: Rows by choices: 1 where a row has that choice, and otherwise 0.
    choices: np.ndarray


def joined(parts: Sequence[Encoded]) -> Encoded:
    return Encoded(*map(np.concatenate, zip(*parts, strict=True)))


class Prior(NamedTuple):
    """What is expected before any trial."""

    #: Rungs by sizes: the logarithm of each size over the smallest rung's. The last rung is the full size.
    sizes: np.ndarray
    #: For each numeric setting: the middle and the width of its range on the smallest rung, its expected share of a
    #: random trial's height, and its expected skew.
    middles: np.ndarray
    widths: np.ndarray
    weights: np.ndarray
    skews: np.ndarray
    #: Sizes by numeric settings: the expected powers, and their standard deviations.
    powers: np.ndarray
    power_spreads: np.ndarray
    #: For each choice, how far it may move the centre.
    shifts: np.ndarray


class Parameters(NamedTuple):
    #: Features by settings. The features are a constant, the sizes, the rungs and the choices.
    centre: np.ndarray
    #: For the logarithm of the steepness, with the same features but for the choices.
    steepness: np.ndarray
    #: For each choice its effect at the full size, and then how that changes towards the smallest rung.
    effects: np.ndarray
    levels: np.ndarray
    #: For each setting, the logarithm of the curvature and the skew. `tilts` says how much of one adds to another.
    curvatures: np.ndarray
    skews: np.ndarray
    tilts: np.ndarray


class Prediction(NamedTuple):
    losses: np.ndarray
    #: The part of each loss that the bowl and the choices add to the rung's level.
    heights: np.ndarray
    steepness: np.ndarray
    #: Rows by parameters, which are scaled so that their priors are standard normal.
    gradients: np.ndarray


def _means_and_spreads(prior: Prior) -> tuple[Parameters, Parameters]:
    """Return the prior of every parameter."""
    (rungs, sizes), settings, choices = prior.sizes.shape, len(prior.middles), len(prior.shifts)
    deviations = DEVIATION + DEVIATION_GROWTH * np.linalg.norm(prior.sizes - prior.sizes[-1], axis=1)
    deviations[-1] = FULL_DEVIATION
    tilted = np.tril(np.ones((settings, settings)), -1)[:, :MOST_TILTED]
    means = Parameters(
        centre=np.vstack([prior.middles, prior.powers, np.zeros((rungs + choices, settings))]),
        steepness=np.zeros(1 + sizes + rungs),
        effects=np.zeros(2 * choices),
        levels=np.zeros(rungs),
        curvatures=np.log(8 * prior.weights / prior.widths**2),
        skews=prior.skews,
        tilts=0 * tilted,
    )
    own_spreads = np.outer(np.r_[deviations, prior.shifts], np.ones(settings))
    spreads = Parameters(
        centre=np.vstack([prior.widths / 2, prior.power_spreads, own_spreads]),
        steepness=np.r_[1.0, np.full(sizes, 0.1), np.full(rungs, 0.2)],
        effects=np.repeat([0.3, 0.15], choices),
        levels=np.full(rungs, 5.0),
        curvatures=np.ones(settings),
        skews=np.full(settings, 0.25),
        tilts=tilted * 0.5 / np.sqrt(max(1, settings - 1)),
    )
    return means, spreads


def _flat(parameters: Parameters) -> np.ndarray:
    return np.concatenate([each.ravel() for each in parameters])


class Surface:
    """The model, fitted to these trials. Each of `losses` is measured from the best loss of its rung.

    `doubts` is a further standard deviation for each loss, such as one that is foretold for a pruned trial. Where
    `floors` is true, the model may lie any way above the loss.
    """

    def __init__(self, prior: Prior, rows: Encoded, losses: np.ndarray, doubts: np.ndarray, floors: np.ndarray) -> None:
        self.prior, self._rows, self._losses, self._doubts, self._floors = prior, rows, losses, doubts, floors
        self._shapes, spreads = _means_and_spreads(prior)
        self._means, self._spreads = _flat(self._shapes), _flat(spreads)
        self._ends = np.cumsum([each.size for each in spreads])
        #: Rungs by the features that do not depend on a trial.
        self._features = np.c_[np.ones(len(prior.sizes)), prior.sizes, np.eye(len(prior.sizes))]
        distances = np.linalg.norm(prior.sizes - prior.sizes[-1], axis=1)
        self._smallness = distances / (distances.max() or 1)
        self.noise, self.misfit = USUAL_NOISE, 0.25
        self._crowding = self.neighbours(rows, rows, NEAR)
        self._fit()

    # The model

    def _parameters(self, scaled: np.ndarray) -> Parameters:
        parts = np.split(self._means + self._spreads * scaled, self._ends[:-1])
        return Parameters(*(part.reshape(like.shape) for part, like in zip(parts, self._shapes, strict=True)))

    def _centre_features(self, rungs: np.ndarray, choices: np.ndarray) -> np.ndarray:
        return np.hstack([self._features[rungs], choices])

    @staticmethod
    def _mixing(parameters: Parameters) -> np.ndarray:
        """Return the matrix that turns offsets from the centre into offsets along the bowl's own axes."""
        mixing = np.eye(len(parameters.tilts))
        mixing[:, :MOST_TILTED] += parameters.tilts
        return mixing

    def _predict(self, scaled: np.ndarray, rows: Encoded) -> Prediction:
        p, count = self._parameters(scaled), len(rows.rungs)
        features, applies = self._centre_features(rows.rungs, rows.choices), ~np.isnan(rows.places)
        mixing = self._mixing(p)
        offsets = np.where(applies, rows.places - features @ p.centre, 0)
        along = offsets @ mixing
        sides = np.tanh(along / 2)
        curvatures = applies * np.exp(p.curvatures + 2 * p.skews * sides)
        terms, slopes = curvatures * along**2, curvatures * along * (2 + along * p.skews * (1 - sides**2))
        choices = np.hstack([rows.choices, rows.choices * self._smallness[rows.rungs, None]])
        heights, steepness = terms.sum(1) + choices @ p.effects, np.exp(self._features[rows.rungs] @ p.steepness)
        by_parameter = Parameters(
            centre=-features[:, :, None] * (applies * (slopes @ mixing.T))[:, None, :],
            steepness=heights[:, None] * self._features[rows.rungs],
            effects=choices,
            levels=np.eye(len(p.levels))[rows.rungs] / steepness[:, None],
            curvatures=terms,
            skews=2 * sides * terms,
            tilts=offsets[:, :, None] * slopes[:, None, :MOST_TILTED],
        )
        gradients = np.hstack([each.reshape(count, -1) for each in by_parameter]) * self._spreads * steepness[:, None]
        above_the_best = heights - np.min(choices @ p.effects)
        return Prediction(p.levels[rows.rungs] + steepness * heights, above_the_best, steepness, gradients)

    # The fit

    def _start(self) -> np.ndarray:
        """Begin with a centre that passes near the best trial of each rung, the nearer the more trials that has."""
        rows, scaled = self._rows, np.zeros(len(self._means))
        best = np.flatnonzero(self._losses <= 0)
        counts = np.bincount(rows.rungs)[rows.rungs[best]] / np.bincount(rows.rungs[best])[rows.rungs[best]]
        features, shape = self._centre_features(rows.rungs[best], rows.choices[best]), self._shapes.centre.shape
        moves, spreads = scaled[: self._ends[0]].reshape(shape), self._spreads[: self._ends[0]].reshape(shape)
        for setting, misses in enumerate((rows.places[best] - features @ self._shapes.centre).T):
            weights = np.sqrt(counts) / 2 * ~np.isnan(misses)
            design = weights[:, None] * features * spreads[:, setting]
            wanted = design.T @ (weights * np.nan_to_num(misses))
            moves[:, setting] = solve(design.T @ design + np.eye(len(moves)), wanted, assume_a="pos")
        return scaled

    def _variances(self, at: Prediction, noise: np.ndarray | float, misfit: np.ndarray | float) -> np.ndarray:
        """Return the variance of each trial. Its height is the model's, moved a fifth of the way to its own."""
        heights = at.heights + 0.2 * (self._losses - at.losses) / at.steepness
        doubts = np.where(self._floors & (at.losses > self._losses), 1e6, self._doubts)
        return np.asarray(at.steepness**2 * (noise**2 + self._crowding * (misfit * heights) ** 2) + doubts**2)

    def _fit(self) -> None:
        """Descend and estimate the noise in turn. The trials are weighted anew for each step."""
        scaled = self._start()
        at = self._predict(scaled, self._rows)
        for _ in range(ROUNDS):
            for _ in range(STEPS):
                errors = self._losses - at.losses
                weights = (TAILS + 1) / (TAILS * self._variances(at, self.noise, self.misfit) + errors**2)
                # A parameter that no trial bears on keeps its prior, and is left out of the algebra.
                informed = np.flatnonzero(at.gradients.any(0))
                gradients = at.gradients[:, informed]
                precision = gradients.T * weights @ gradients + np.eye(len(informed))
                step = -scaled  # of Gauss and Newton
                step[informed] = solve(precision, gradients.T @ (weights * errors) - scaled[informed], assume_a="pos")
                scaled, at, gain = self._descend(scaled, at, step, weights)
                if gain < TOLERANCE:
                    break
            covariance = inv(precision)
            self._estimate_noise(at, leverages=weights * (gradients @ covariance * gradients).sum(1))
        self._scaled, self.parameters, self.fitted = scaled, self._parameters(scaled), at
        #: Of the scaled parameters.
        self.covariance = np.eye(len(scaled))
        self.covariance[np.ix_(informed, informed)] = covariance

    def _descend(
        self, scaled: np.ndarray, at: Prediction, step: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, Prediction, float]:
        """Take as much of a step as lowers the weighted squares. Return the parameters, the fit there and the gain."""
        before = weights @ (self._losses - at.losses) ** 2 + scaled @ scaled
        step = step / max(1, abs(step).max(initial=0))
        for tried in (scaled + step / 3**shortening for shortening in range(6)):
            there = self._predict(tried, self._rows)
            if (gain := before - weights @ (self._losses - there.losses) ** 2 - tried @ tried) > 0:
                return tried, there, gain
        return scaled, at, 0.0

    def _estimate_noise(self, at: Prediction, leverages: np.ndarray) -> None:
        """Choose the likeliest noise and misfit. A trial counts only as far as the fit has not bent to it."""
        freedom = np.clip(1 - leverages, 1e-6, 1)
        variances = self._variances(at, NOISES[..., None], MISFITS[..., None])
        squares = (self._losses - at.losses) ** 2 / freedom / variances
        surprise = (freedom * (np.log(variances) + (TAILS + 1) * np.log1p(squares / TAILS))).sum(-1)
        surprise += np.log(NOISES / USUAL_NOISE) ** 2 + (2 * np.log(MISFITS / USUAL_MISFIT)) ** 2
        self.noise, self.misfit = float(NOISES.flat[surprise.argmin()]), float(MISFITS.flat[surprise.argmin()])

    # What it says

    def neighbours(self, rows: Encoded, others: Encoded, near: float) -> np.ndarray:
        """Count for each row the trials that lie near it, on its rung and with its choices."""
        ours, theirs = (np.c_[np.nan_to_num(x.places) / near, 9 * x.choices, 9 * x.rungs] for x in (rows, others))
        return np.asarray(np.exp(-cdist(ours, theirs, "sqeuclidean") / 2).sum(1))

    def predict(self, rows: Encoded) -> Prediction:
        return self._predict(self._scaled, rows)

    def centres(self, rungs: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Return the best place for each row's rung and choices."""
        return np.asarray(self._centre_features(rungs, choices) @ self.parameters.centre)

    def _gradients_of_centre(self, features: np.ndarray) -> np.ndarray:
        """Return, as settings by parameters, the gradient of the centre that has these features."""
        settings, gradients = len(self.prior.middles), np.zeros((len(self.prior.middles), len(self._means)))
        gradients[:, : self._ends[0]] = np.kron(features, np.eye(settings))
        return gradients * self._spreads

    def centre_gradients(self, rung: int, choices: np.ndarray) -> np.ndarray:
        return self._gradients_of_centre(np.r_[self._features[rung], choices])

    def through_centre(self, gradients: np.ndarray) -> np.ndarray:
        """Return these gradients of rows, without all that does not come from the centre."""
        return np.asarray(gradients * (np.arange(len(self._means)) < self._ends[0]))

    def drawn_effects(self, choices: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return what these choices add to the loss at the full size, under each of these errors of the parameters."""
        own = slice(self._ends[1], self._ends[1] + len(choices))
        return np.asarray((self.parameters.effects[: len(choices)] + errors[:, own] * self._spreads[own]) @ choices)

    @property
    def power_gradients(self) -> list[np.ndarray]:
        """For each size, the gradients of the settings' powers."""
        return [*map(self._gradients_of_centre, np.eye(len(self._shapes.centre))[1 : 1 + self.prior.sizes.shape[1]])]

    def law_covariances(self, choices: np.ndarray) -> np.ndarray:
        """Return for each setting the covariance of its best place at the full size, and of its powers."""
        gradients = np.stack([self.centre_gradients(-1, choices), *self.power_gradients], axis=1)
        return np.asarray(gradients @ self.covariance @ gradients.transpose(0, 2, 1))

    @property
    def powers(self) -> np.ndarray:
        """Sizes by settings."""
        return self.parameters.centre[1 : 1 + self.prior.sizes.shape[1]]

    @property
    def stretch(self) -> np.ndarray:
        """The matrix that turns an offset from the centre into a vector whose squared length is about its height."""
        return np.asarray(self._mixing(self.parameters) * np.exp(self.parameters.curvatures / 2))

    def bowl(self, offsets: np.ndarray) -> np.ndarray:
        """Return the height at these offsets from the centre. Their last axis is that of the settings."""
        p, along = self.parameters, np.nan_to_num(offsets) @ self._mixing(self.parameters)
        return np.asarray(
            (~np.isnan(offsets) * np.exp(p.curvatures + 2 * p.skews * np.tanh(along / 2)) * along**2).sum(-1)
        )

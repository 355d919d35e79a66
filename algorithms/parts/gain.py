"""A β that sets itself, as the gain of a Kalman filter. Importing this module does not import torch.

A corrected tracker has two errors. A batch's mean is noisy, which asks for a small β. And each correction adds a
little noise of its own, which piles up unless β is large enough. The gain balances the two.
"""

from dataclasses import dataclass

#: The weight of the latest step in the running estimates of those two noises.
SMOOTHING = 0.1
#: The measured drift counts this much, since it also holds some true change. Results hardly differ from 0.1 to 1.
DRIFT_WEIGHT = 0.25


@dataclass
class Gain:
    """All that the gain depends on. It never depends on the batch that it weights, so it adds no bias."""

    #: The tracker is as exact as a plain mean of so many rows would be.
    rows: float = 0.0
    #: For one row, the variance of its values and that of its change over a step, each summed over the coordinates.
    noise: float = 0.0
    drift: float = 0.0

    def corrected(self, rows: int) -> "Gain":
        """Return the state after a correction that was measured on so many rows."""
        if not (self.rows and self.noise):
            return self
        return Gain(1 / (1 / self.rows + DRIFT_WEIGHT * self.drift / (self.noise * rows)), self.noise, self.drift)

    def beta(self, rows: int) -> float:
        """Return the best weight for a batch of so many rows. With no drift, the tracker is a plain mean."""
        return rows / (rows + self.rows)

    def averaged(self, rows: int, beta: float) -> "Gain":
        """Return the state after a batch of so many rows has got the weight `beta`."""
        variance = beta**2 / rows + ((1 - beta) ** 2 / self.rows if self.rows else 0)
        return Gain(1 / variance, self.noise, self.drift)

    def measured(self, noise: float, drift: float) -> "Gain":
        """Return the state after one more measurement of each variance."""
        weight = SMOOTHING if self.noise else 1
        return Gain(self.rows, self.noise + weight * (noise - self.noise), self.drift + weight * (drift - self.drift))

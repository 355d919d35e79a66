"""What a study is after: the metric that judges its trials, and whether less or more of it is better."""

import math
from dataclasses import dataclass

from ..config.scales import Scale


@dataclass(frozen=True)
class Goal:
    metric: str
    #: "min" or "max"
    mode: str
    scale: Scale

    @property
    def sign(self) -> int:
        """The factor that turns a value into one of which less is better."""
        return -1 if self.mode == "max" else 1

    def loss(self, value: float | None) -> float:
        """Return a number of which less is better. A missing value is the worst."""
        return math.inf if value is None else self.sign * value

    def scaled_loss(self, value: float | None) -> float:
        """Return the loss on the scale on which the metric is averaged, so that differences mean something."""
        return self.loss(None if value is None else self.scale.apply(value))

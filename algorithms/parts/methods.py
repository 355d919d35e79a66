"""The named methods, each a tracker and a gradient estimate, with or without snapshots.

Jiang, Li, Wang, Zhang and Yang, "Multi-block-Single-probe Variance Reduced Estimator for Coupled
Compositional Optimization", NeurIPS 2022. docs/methods.md has the equations.
"""

from dataclasses import dataclass

from .estimates import CorrectedMomentum, Momentum
from .trackers import Average, CorrectedAverage, Latest, Storm, Tracker


@dataclass(frozen=True)
class Method:
    tracker: type[Tracker]
    estimate: type[Momentum]
    #: The rule that the name "theorem" stands for.
    theorem: str
    snapshots: bool = False

    @property
    def looks_back(self) -> bool:
        """Whether a step needs the weights of the step before."""
        return self.tracker.corrects or self.estimate.corrects

    @property
    def takes_differences(self) -> bool:
        """Whether the method subtracts two evaluations, and so magnifies their rounding."""
        return self.looks_back or self.snapshots

    @property
    def passes(self) -> int:
        """Forward and backward passes of one step."""
        return 2 + self.looks_back + self.estimate.corrects + 2 * self.snapshots


METHODS = {
    "bsgd": Method(Latest, Momentum, "theorem-v1"),
    "sox": Method(Average, Momentum, "theorem-v1"),
    "msvr-v1": Method(CorrectedAverage, Momentum, "theorem-v1"),
    "msvr-v2": Method(CorrectedAverage, CorrectedMomentum, "theorem-v2"),
    "msvr-v3": Method(CorrectedAverage, CorrectedMomentum, "theorem-v3", snapshots=True),
    "variant-v1": Method(Storm, Momentum, "theorem-v1"),
    "variant-v2": Method(Storm, CorrectedMomentum, "theorem-v2"),
    "variant-v3": Method(Storm, CorrectedMomentum, "theorem-v3", snapshots=True),
}

"""The named methods, each a tracker and a gradient estimate, with or without snapshots.

Jiang, Li, Wang, Zhang and Yang, "Multi-block-Single-probe Variance Reduced Estimator for Coupled
Compositional Optimization", NeurIPS 2022. docs/methods.md has the equations.
"""

from dataclasses import dataclass

from .gradients import CORRECTED, MOMENTUM, Estimate
from .trackers import AVERAGE, LATEST, MSVR, STORM, Tracker


@dataclass(frozen=True)
class Method:
    tracker: Tracker
    estimate: Estimate
    #: The rule that the name "theorem" stands for.
    theorem: str
    snapshots: bool = False

    @property
    def takes_differences(self) -> bool:
        """Whether the method subtracts two evaluations, and so magnifies their rounding."""
        return self.tracker.corrects or self.estimate.corrects or self.snapshots

    @property
    def passes(self) -> int:
        """Forward and backward passes of one step."""
        return 2 + (self.tracker.corrects or self.estimate.corrects) + self.estimate.corrects + 2 * self.snapshots


METHODS = {
    "bsgd": Method(LATEST, MOMENTUM, "theorem-v1"),
    "sox": Method(AVERAGE, MOMENTUM, "theorem-v1"),
    "msvr-v1": Method(MSVR, MOMENTUM, "theorem-v1"),
    "msvr-v2": Method(MSVR, CORRECTED, "theorem-v2"),
    "msvr-v3": Method(MSVR, CORRECTED, "theorem-v3", snapshots=True),
    "variant-v1": Method(STORM, MOMENTUM, "theorem-v1"),
    "variant-v2": Method(STORM, CORRECTED, "theorem-v2"),
    "variant-v3": Method(STORM, CORRECTED, "theorem-v3", snapshots=True),
}

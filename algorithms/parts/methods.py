"""The named methods, each a tracker and a gradient estimate, with or without snapshots.

Jiang, Li, Wang, Zhang and Yang, "Multi-block-Single-probe Variance Reduced Estimator for Coupled
Compositional Optimization", NeurIPS 2022. docs/methods.md has the equations.
"""

from dataclasses import dataclass

from ..errors import SettingError
from ..options import Option, declared_options
from ..own.names import look_up
from .estimates import CorrectedMomentum, Momentum
from .trackers import Average, CorrectedAverage, Latest, Storm, Tracker

#: The settings that have an effect under some methods only.
METHOD_SETTINGS = ("beta", "order", "gamma", "gamma_scale", "correction", "start", "snapshot_every", "guards")


@dataclass(frozen=True)
class Method:
    """How the tracker u ≈ g(w) and the gradient estimate z ≈ ∇F(w) move. With `snapshots`, it makes exact passes."""

    tracker: type[Tracker]
    estimate: type[Momentum] = Momentum
    snapshots: bool = False

    def __post_init__(self) -> None:
        for given, kind in ((self.tracker, Tracker), (self.estimate, Momentum)):
            if not (isinstance(given, type) and issubclass(given, kind)):
                raise SettingError(f"Method(tracker, estimate) takes a subclass of {kind.__name__}, not {given!r}")

    @property
    def options(self) -> dict[str, Option]:
        return declared_options(self.tracker) | declared_options(self.estimate)

    @property
    def reads(self) -> set[str]:
        """Those of METHOD_SETTINGS that have an effect under this method."""
        own = {*self.tracker.reads, "snapshot_every" if self.snapshots else "start"}
        own |= {"guards"} if self.takes_differences else set()
        return own | {"correction"} if self.tracker.corrects else own - {"gamma", "gamma_scale"}

    @property
    def theorem(self) -> str:
        """The rule that the name "theorem" stands for."""
        return "theorem-v3" if self.snapshots else "theorem-v2" if self.estimate.corrects else "theorem-v1"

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
    "bsgd": Method(Latest, Momentum),
    "sox": Method(Average, Momentum),
    "msvr-v1": Method(CorrectedAverage, Momentum),
    "msvr-v2": Method(CorrectedAverage, CorrectedMomentum),
    "msvr-v3": Method(CorrectedAverage, CorrectedMomentum, snapshots=True),
    "variant-v1": Method(Storm, Momentum),
    "variant-v2": Method(Storm, CorrectedMomentum),
    "variant-v3": Method(Storm, CorrectedMomentum, snapshots=True),
}


def method_named(name: str) -> Method:
    method = look_up("method", name, METHODS)
    if not isinstance(method, Method):
        raise SettingError(f"{name} is not a Method; write one as Method(MyTracker, Momentum), and name that")
    return method

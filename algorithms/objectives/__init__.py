"""The built-in objectives. This table can be read without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ..errors import SettingError, unknown
from ..options import Bounds

#: Each metric's better direction, and the outcomes that it needs from the data.
METRICS = {
    "auc": ("max", ("y",)),
    "ap": ("max", ("y",)),
    "pauc": ("max", ("y",)),
    "concordance": ("max", ("time", "event")),
    "worst-group-accuracy": ("max", ("y", "group")),
    "ndcg": ("max", ("sides",)),
    "recall": ("max", ("sides",)),
}
#: exp(x) is finite in float64 up to 709. This leaves room to add up 10¹⁸ such terms.
LARGEST_EXPONENT = 667

Option = tuple[Any, Bounds | tuple[Any, ...] | None]  # the default, and what is allowed
_MARGIN: Option = (1.0, Bounds(high=10))
#: Similarities differ by at most 2, and exp(2/τ) must fit float64.
_TAU: Option = (0.05, Bounds(0.003, closed=True))


@dataclass(frozen=True)
class ObjectiveEntry:
    home: str
    metric: str
    options: Mapping[str, Option]
    #: f(u) = u, so this is ordinary training, against which the others are measured.
    baseline: bool = False

    def load(self) -> Any:
        module, name = self.home.split(":")
        return getattr(import_module(f".{module}", __name__), name)


Objective = ObjectiveEntry  # a released name

OBJECTIVES = {
    "auc": ObjectiveEntry("auc:AUC", "auc", {"margin": _MARGIN, "sampling": ("shared", ("shared", "per-block"))}),
    "ap": ObjectiveEntry("ranking:AveragePrecision", "ap", {"margin": _MARGIN}),
    "pauc": ObjectiveEntry(
        "ranking:PartialAUC",
        "pauc",
        {"margin": _MARGIN, "temperature": (1.0, Bounds()), "max_fpr": (0.1, Bounds(high=1))},
    ),
    "cox": ObjectiveEntry("cox:Cox", "concordance", {}),
    "group-dro": ObjectiveEntry(
        "group_dro:GroupDRO",
        "worst-group-accuracy",
        {"divergence": ("kl", ("kl", "cvar")), "temperature": (1.0, Bounds()), "quantile": (0.5, Bounds(high=1))},
    ),
    "cross-entropy": ObjectiveEntry("cross_entropy:CrossEntropy", "auc", {}, baseline=True),
    "contrastive": ObjectiveEntry("contrastive:Contrastive", "ndcg", {"temperature": _TAU}),
    "infonce": ObjectiveEntry("contrastive:InfoNCE", "ndcg", {"temperature": _TAU}, baseline=True),
}


def fill_options(owner: str, known: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the given options and add the defaults."""
    for name, value in given.items():
        if name not in known:
            raise SettingError(unknown(f"key of {owner}", name, known))
        allowed = known[name][1]
        if isinstance(allowed, Bounds):
            allowed.check(name, value)
        elif allowed is not None and value not in allowed:
            raise SettingError(unknown(name, value, map(str, allowed)))
    return {name: default for name, (default, _) in known.items()} | dict(given)


def objective_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    if name not in OBJECTIVES:
        raise SettingError(unknown("objective", name, OBJECTIVES))
    options = fill_options(name, OBJECTIVES[name].options, given)
    if name == "pauc":
        check_temperature(options["margin"], options["temperature"])
    return options


def check_temperature(margin: float, temperature: float) -> None:
    least = (margin + 1) ** 2 / LARGEST_EXPONENT
    if temperature < least:
        raise SettingError(
            f"pauc overflows float64 at temperature {temperature} and margin {margin}; "
            f"raise the temperature to {least * 1.0005:.3g}"
        )

"""The built-in objectives. This table can be read without importing torch."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from typing import Any

from ..errors import SettingError
from ..options import Bounds, Option, declared_options, fill_options
from ..own.names import look_up
from ..scoring import METRICS

#: exp(x) is finite in float64 up to 709. This leaves room to add up 10¹⁸ such terms.
LARGEST_EXPONENT = 667


@dataclass(frozen=True)
class ObjectiveEntry:
    """All that a study knows of an objective."""

    #: Its problem: a subclass of `Supervised`, or "module:Class" within this package.
    home: Any
    #: What judges it, unless the study names a metric.
    metric: str
    options: Mapping[str, Option] = field(default_factory=dict)
    #: f(u) = u, so this is ordinary training, against which the others are measured.
    baseline: bool = False
    #: The class in `losses` that gives it to a loop with any loader.
    loss: str | None = None
    #: The `order` that a study and the loss choose. With None they keep the problem's `default_order`, as a run does.
    order: str | None = None
    #: The options that leave F as it is.
    incidental: tuple[str, ...] = ()
    #: Refuses options that do not go together.
    check: Callable[[Mapping[str, Any]], None] | None = None
    #: Its model's scores are each class's log-odds under a softmax.
    class_odds: bool = False

    def load(self) -> Any:
        if not isinstance(self.home, str):
            return self.home
        module, name = self.home.split(":")
        return getattr(import_module(f".{module}", __name__), name)

    @property
    def on_pairs(self) -> bool:
        return "sides" in METRICS[self.metric].needs


_MARGIN = Option(1.0, Bounds(high=10), choices=(1.0, 0.5))
_TEMPERATURE = Option(1.0, Bounds(), choices=(1.0, 0.2))
#: Similarities differ by at most 2, and exp(2/τ) must fit float64.
_TAU = Option(0.05, Bounds(0.003, closed=True), low=0.03, high=0.3, log=True)

OBJECTIVES = {
    "auc": ObjectiveEntry(
        "auc:AUC",
        "auc",
        {"margin": _MARGIN, "sampling": Option("shared", ("shared", "per-block"))},
        loss="AUCLoss",
        incidental=("sampling",),
    ),
    "ap": ObjectiveEntry("ranking:AveragePrecision", "ap", {"margin": _MARGIN}, loss="APLoss"),
    "pauc": ObjectiveEntry(
        "ranking:PartialAUC",
        "pauc",
        {"margin": _MARGIN._replace(choices=()), "temperature": _TEMPERATURE, "max_fpr": Option(0.1, Bounds(high=1))},
        loss="PartialAUCLoss",
        order="each",  # a weight exp/u from before the step has no bound, here and for cox
        incidental=("max_fpr",),
        check=lambda options: check_temperature(options["margin"], options["temperature"]),
    ),
    "cox": ObjectiveEntry("cox:Cox", "concordance", loss="CoxLoss", order="each"),
    "group-dro": ObjectiveEntry(
        "group_dro:GroupDRO",
        "worst-group-accuracy",
        {
            "divergence": Option("kl", ("kl", "cvar")),
            "temperature": _TEMPERATURE,
            "quantile": Option(0.5, Bounds(high=1)),
        },
        loss="GroupDROLoss",
    ),
    "cross-entropy": ObjectiveEntry("cross_entropy:CrossEntropy", "auc", baseline=True),
    "softmax": ObjectiveEntry("softmax:Softmax", "auc", baseline=True, class_odds=True),
    "contrastive": ObjectiveEntry("contrastive:Contrastive", "ndcg", {"temperature": _TAU}, loss="ContrastiveLoss"),
    "infonce": ObjectiveEntry("contrastive:InfoNCE", "ndcg", {"temperature": _TAU}, baseline=True),
}


def objective_named(name: str) -> ObjectiveEntry:
    """The user's own is an entry, or a subclass of `Supervised`, from which one is made."""
    found = look_up("objective", name, OBJECTIVES)
    if name in OBJECTIVES:
        return OBJECTIVES[name]
    problem = found.load() if isinstance(found, ObjectiveEntry) else found
    if not (isinstance(problem, type) and hasattr(problem, "from_outputs")):
        raise SettingError(
            f"the objective {name} is not a subclass of msvr.algorithms.objectives.supervised.Supervised; "
            "a Problem with a model of its own goes under the key problem"
        )
    entry = found if isinstance(found, ObjectiveEntry) else _entry_of(problem)
    if entry.metric not in METRICS:
        raise SettingError(f"the objective {name} needs a metric: set it to one of {', '.join(METRICS)}")
    return entry


@lru_cache
def _entry_of(problem: Any) -> ObjectiveEntry:
    """A subclass of a built-in objective keeps that one's options. Its f may be any, so it is no baseline."""
    built_in = {entry.load(): entry for entry in OBJECTIVES.values()}
    entry = next((built_in[base] for base in problem.__mro__ if base in built_in), ObjectiveEntry(problem, ""))
    keywords = {
        name: Option(parameter.default)
        for base in reversed(problem.__mro__)
        if hasattr(base, "from_outputs") and base.__module__ != f"{__name__}.supervised"
        if "__init__" in vars(base)
        for name, parameter in inspect.signature(base.__init__).parameters.items()
        if isinstance(parameter.default, int | float | str) and name not in ("k", "metric")
    }
    inherited = dict(entry.options)
    if "__init__" in vars(problem):  # it may fix them or give them other defaults, so they are not searched unasked
        inherited = {name: Option(keywords.get(name, each).default, each.allowed) for name, each in inherited.items()}
    metric = problem.metric
    if metric == "objective":  # it names none
        metric = next((name for name, each in METRICS.items() if each.needs == tuple(problem.needs)), "")
    options = keywords | inherited | declared_options(problem)
    return replace(entry, home=problem, metric=metric, options=options, baseline=False, loss=None)


def objective_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    entry = objective_named(name)
    options = fill_options(name, entry.options, given)
    if entry.check:
        entry.check(options)
    return options


def check_temperature(margin: float, temperature: float) -> None:
    least = (margin + 1) ** 2 / LARGEST_EXPONENT
    if temperature < least:
        raise SettingError(
            f"pauc overflows float64 at temperature {temperature} and margin {margin}; "
            f"raise the temperature to {least * 1.0005:.3g}"
        )

"""A solver's settings, checked when they are built. Importing this module does not import torch."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from .errors import SettingError, unknown
from .options import Bounds
from .parts.methods import METHODS, Method
from .parts.rules import EXPONENTS, RULE_NAMES, RULES, Rule, resolve
from .parts.trackers import CorrectedAverage, Latest

MAX_STAGES = 100
MAX_BATCH = 10_000_000


COUNT = Bounds(1, closed=True, whole=True)
BOUNDS = {
    **dict.fromkeys(("lr", "clip", "offset", "gap", "first_gap", "mu", "distance", "constant"), Bounds()),
    **dict.fromkeys(("alpha", "beta"), Bounds(high=1)),
    **dict.fromkeys(("gamma", "gamma_scale", "weight_decay", "backbone_lr_scale"), Bounds(closed=True)),
    **dict.fromkeys(("blocks_per_step", "samples_per_block"), Bounds(1, MAX_BATCH, closed=True, whole=True)),
    **dict.fromkeys(("snapshot_every", "samples", "steps", "micro_batch"), COUNT),
    **dict.fromkeys(("shrink", "growth"), Bounds(1, 100, closed=True)),
    **dict.fromkeys(EXPONENTS, Bounds(-4, 4, closed=True)),
    "warmup": Bounds(high=1, closed=True),
    "warm_start": Bounds(high=0.95, closed=True),
    "stages": Bounds(1, MAX_STAGES, closed=True, whole=True),
}
CHOICES = {
    "method": tuple(METHODS),
    "rule": RULE_NAMES,
    "update": ("plain", "normalised", "adam", "amsgrad", "adamw"),
    "order": ("before", "after", "each"),
    "start": ("pass", "lazy"),
    "correction": ("two-point", "single-point"),
    "iterate": ("last", "random"),
    "precision": ("full", "bf16"),
}


def check_setting(name: str, value: Any) -> None:
    if name in BOUNDS:
        BOUNDS[name].check(name, value)
    elif name in CHOICES and value not in CHOICES[name]:
        raise SettingError(unknown(name, value, CHOICES[name]))


@dataclass(frozen=True, kw_only=True)
class _Checked:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}  # for readers of config files

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                check_setting(field.name, value)


@dataclass(frozen=True, kw_only=True)
class Reference(_Checked):
    """The shape at which `lr`, `alpha` and `beta` are the starting values. What is left out is the run's own."""

    blocks_per_step: int | None = None
    samples_per_block: int | None = None
    samples: int | None = None
    steps: int | None = None


@dataclass(frozen=True, kw_only=True)
class Target(_Checked):
    """A stage-wise run given by the gap to reach. The number of stages and the budget follow."""

    gap: float
    #: A bound on F − F* at the start.
    first_gap: float
    #: The constant of the Polyak-Łojasiewicz inequality.
    mu: float | None = None
    #: For a convex objective with no known μ: a bound D on ‖w*‖². Weight decay and μ are then gap/D.
    distance: float | None = None
    #: c, which multiplies every stage's length.
    constant: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.mu is None) == (self.distance is None):
            raise SettingError("a target needs either mu or, for a convex objective, distance")
        if self.gap > self.first_gap:
            raise SettingError(f"the target's gap ({self.gap}) is above its first_gap ({self.first_gap})")
        if math.log2(2 * self.first_gap) - math.log2(self.gap) > MAX_STAGES:
            raise SettingError(f"this target needs more than {MAX_STAGES} stages; raise its gap")

    @property
    def stages(self) -> int:
        return math.ceil(math.log2(2 * self.first_gap / self.gap))

    @property
    def weight_decay(self) -> float:
        return self.gap / self.distance if self.distance else 0.0


@dataclass(frozen=True, kw_only=True)
class Settings(_Checked):
    """One member's settings. docs/methods.md explains each."""

    method: str = "msvr-v2"
    rule: str = "constant"
    lr: float = 0.01
    alpha: float = 0.1
    beta: float = 0.1
    blocks_per_step: int = 1
    samples_per_block: int = 32
    update: str = "plain"
    gamma: float | None = None
    gamma_scale: float = 1.0
    correction: str = "two-point"
    snapshot_every: int | None = None
    clip: float | None = None
    weight_decay: float = 0.0
    iterate: str = "last"
    precision: str = "full"
    micro_batch: int | None = None
    offset: float = 0.1
    stages: int = 3
    shrink: float = 2.0
    growth: float = 2.0
    # The power rule scales a rate by B1^a · B2^b · (τ/T)^−c.
    lr_a: float = 0.0
    lr_b: float = 0.0
    lr_c: float = 0.0
    alpha_a: float = 0.0
    alpha_b: float = 0.0
    alpha_c: float = 0.0
    beta_a: float = 0.0
    beta_b: float = 0.0
    beta_c: float = 0.0
    warmup: float = 0.0
    warm_start: float = 0.0
    backbone_lr_scale: float = 1.0
    # These two default to the problem's own choice.
    order: str | None = None
    start: str | None = None
    target: Target | None = None
    reference: Reference | None = None

    def __post_init__(self) -> None:
        for name, kind in (("target", Target), ("reference", Reference)):
            if isinstance(given := getattr(self, name), dict):
                object.__setattr__(self, name, kind(**given))
        super().__post_init__()
        if self.target and not self.coupling.staged:
            raise SettingError(f"a target needs a stage-wise rule, not {self.rule!r}; set rule to stagewise")
        if self.start == "lazy" and self.iterate == "random":
            raise SettingError("the random iterate needs a whole tracker to return to; use start pass")
        if self.precision == "bf16" and self.parts.snapshots:
            raise SettingError(
                f"bf16's rounding would swamp the small tracker error of {self.method}; use precision full"
            )

    @property
    def parts(self) -> Method:
        return METHODS[self.method]

    @property
    def rule_name(self) -> str:
        return resolve(self.rule, self.method)

    @property
    def coupling(self) -> Rule:
        return RULES[self.rule_name]


#: What the members of a pack must have in common, beside their steps and snapshots.
SHARED = (
    "method",
    "update",
    "correction",
    "blocks_per_step",
    "samples_per_block",
    "snapshot_every",
    "iterate",
    "precision",
    "order",
    "start",
    "warm_start",
    "micro_batch",
)


def applies(name: str, method: str, rule: str, *, linear: bool = False) -> bool:
    """Whether a setting has any effect under this method and rule. If f is `linear`, no tracker is ever read."""
    parts = METHODS[method]
    if linear and name in ("beta", "gamma", "gamma_scale", "correction", "order", "warm_start", *EXPONENTS[-3:]):
        return False
    if any(name in entry.settings for entry in RULES.values()):
        return name in RULES[resolve(rule, method)].settings
    return {
        "beta": parts.tracker is not Latest,
        "order": parts.tracker is not Latest,
        "start": not parts.snapshots,
        "gamma": parts.tracker is CorrectedAverage,
        "gamma_scale": parts.tracker is CorrectedAverage,
        "correction": parts.tracker.corrects,
        "snapshot_every": parts.snapshots,
    }.get(name, True)

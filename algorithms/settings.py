"""A solver's settings, checked when they are built. Importing this module does not import torch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Any, ClassVar

from .errors import SettingError, unknown
from .options import Bounds, fill_options, with_plain_containers
from .own.names import is_own
from .parts.kinds import PART_KINDS
from .parts.methods import METHOD_SETTINGS, Method, method_named
from .parts.rules import EXPONENTS, RULE_SETTINGS, Rule, resolve, rule_named
from .parts.updates import Update, update_named

MAX_STAGES = 100
MAX_BATCH = 10_000_000


COUNT = Bounds(1, closed=True, whole=True)
BOUNDS = {
    **dict.fromkeys(("lr", "clip", "offset", "gap", "first_gap", "mu", "distance", "constant"), Bounds()),
    **dict.fromkeys(("alpha", "beta"), Bounds(high=1)),
    **dict.fromkeys(("gamma", "gamma_scale", "weight_decay", "backbone_lr_scale"), Bounds(closed=True)),
    **dict.fromkeys(("blocks_per_step", "samples_per_block"), Bounds(1, MAX_BATCH, closed=True, whole=True)),
    **dict.fromkeys(("snapshot_every", "samples", "steps", "micro_batch"), COUNT),
    **dict.fromkeys(("shrink", "growth", "batch_growth"), Bounds(1, 100, closed=True)),
    **dict.fromkeys(EXPONENTS, Bounds(-4, 4, closed=True)),
    "warmup": Bounds(high=1, closed=True),
    "warm_start": Bounds(high=0.95, closed=True),
    "stages": Bounds(1, MAX_STAGES, closed=True, whole=True),
}
#: These starts make no opening pass.
LAZY_STARTS = ("lazy", "average")
FLAGS = ("guards", "compile", "cuda_graph")
CHOICES = {
    **{name: kind.names for name, kind in PART_KINDS.items()},
    "order": ("before", "after", "each"),
    "start": ("pass", *LAZY_STARTS),
    "correction": ("two-point", "single-point"),
    "iterate": ("last", "random"),
    "precision": ("full", "bf16"),
}


def check_setting(name: str, value: Any) -> None:
    if name in BOUNDS:
        BOUNDS[name].check(name, value)
    elif name in FLAGS and not isinstance(value, bool):
        raise SettingError(f"{name} must be true or false, not {value!r}")
    elif name in CHOICES and value not in CHOICES[name] and not (name in PART_KINDS and is_own(value)):
        raise SettingError(unknown(name, value, CHOICES[name]))


@dataclass(frozen=True, kw_only=True)
class _Checked:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}  # for readers of config files

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                check_setting(each.name, value)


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
    """One member's settings. docs/methods.md explains each.

    `method`, `rule` and `update` may be the user's own, as an object or as "module:name". Building the settings
    imports no such module, so that a stored config can be read without it.
    """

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
    method_options: dict[str, Any] | None = field(default=None, hash=False)
    rule_options: dict[str, Any] | None = field(default=None, hash=False)
    update_options: dict[str, Any] | None = field(default=None, hash=False)
    guards: bool = False
    batch_growth: float = 1.0
    #: Each has `samples`, and the settings that hold once so many are spent.
    changes: list[dict[str, Any]] | None = field(default=None, hash=False)
    compile: bool = False
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        for name in ("target", "reference", "changes", "method_options", "rule_options", "update_options"):
            object.__setattr__(self, name, with_plain_containers(getattr(self, name)))
        for name, kind in (("target", Target), ("reference", Reference)):
            if isinstance(given := getattr(self, name), dict):
                object.__setattr__(self, name, kind(**given))
        for name, part_kind in PART_KINDS.items():
            object.__setattr__(self, name, part_kind.name_of(getattr(self, name)))
        super().__post_init__()
        if self.start in LAZY_STARTS and self.iterate == "random":
            raise SettingError("the random iterate needs a whole tracker to return to; use start pass")
        if self.cuda_graph and not self.compile:
            raise SettingError("cuda_graph replays the compiled step, so it needs compile: true")
        if self.changes is not None:
            object.__setattr__(self, "changes", _checked_changes(self.changes))
            if self.changes and (self.target or self.iterate == "random"):
                raise SettingError("changes cannot go with a target or the random iterate, which are planned ahead")
        if not self.own_parts:
            self.check_parts()

    def changed(self) -> Iterator[tuple[int, "Settings"]]:
        """For each of `changes`: its samples, and all the settings from then on. The reference batch stays."""
        if not self.changes:
            return
        given = self.reference or Reference()
        reference = replace(
            given,
            blocks_per_step=given.blocks_per_step or self.blocks_per_step,
            samples_per_block=given.samples_per_block or self.samples_per_block,
        )
        settings = replace(self, changes=None, reference=reference)
        for change in self.changes:
            settings = replace(settings, **{name: value for name, value in change.items() if name != "samples"})
            yield change["samples"], settings

    @property
    def own_parts(self) -> list[str]:
        later = (change.get("rule") for change in self.changes or ())
        return [str(name) for name in (self.method, self.rule, self.update, *later) if is_own(name)]

    def options(self, kind: str) -> dict[str, Any]:
        """Those of the "method", the "rule" or the "update", with their defaults."""
        name = getattr(self, kind)
        return fill_options(name, PART_KINDS[kind].options(name), getattr(self, f"{kind}_options") or {})

    def check_parts(self) -> None:
        """Refuse settings that do not go with the parts. This imports the user's own."""
        for settings, kind in product((self, *(changed for _, changed in self.changed())), PART_KINDS):
            settings.options(kind)
        if self.target and not self.coupling.staged:
            raise SettingError(f"a target needs a stage-wise rule, not {self.rule!r}; set rule to stagewise")
        if self.precision == "bf16" and self.parts.snapshots:
            raise SettingError(
                f"bf16's rounding would swamp the small tracker error of {self.method}; use precision full"
            )

    @property
    def parts(self) -> Method:
        return method_named(self.method)

    @property
    def passes_a_step(self) -> int:
        """The forward and backward passes that a step makes of each of its rows."""
        return self.parts.passes + (self.correction == "single-point" and self.parts.estimate.corrects)

    @property
    def decay(self) -> float:
        """λ: the weight decay, with what a target adds."""
        return self.weight_decay + (self.target.weight_decay if self.target else 0)

    @property
    def rule_name(self) -> str:
        return resolve(self.rule, self.method)

    @property
    def coupling(self) -> Rule:
        return rule_named(self.rule, self.method)

    @property
    def updater(self) -> type[Update]:
        return update_named(self.update)


#: What may change in the course of a run. All else decides what state a run has, or how it began.
CHANGEABLE = (
    *("lr", "alpha", "beta", "gamma", "gamma_scale", "weight_decay", "clip", "warmup", "backbone_lr_scale"),
    *("blocks_per_step", "samples_per_block", "snapshot_every", "rule", *RULE_SETTINGS),
    *("method_options", "rule_options", "update_options"),
)


def _checked_changes(changes: Any) -> list[dict[str, Any]]:
    example = "[{samples: 40000, lr: 0.001}]"
    if not isinstance(changes, list | tuple) or not all(isinstance(x, Mapping) and "samples" in x for x in changes):
        raise SettingError(f"changes must be a list such as {example}, in which each has samples")
    checked: list[dict[str, Any]] = []
    for given in changes:
        change = {name: _as_counted(name, value) for name, value in given.items()}
        for name, value in change.items():
            if name != "samples" and name not in CHANGEABLE:
                fixed = f"{name} cannot change during a run; only its rates, its batch and its rule can"
                known = name in Settings.__dataclass_fields__
                raise SettingError(fixed if known else unknown("key in changes:", name, CHANGEABLE))
            if value is not None or getattr(Settings, name, 0) is not None:
                check_setting(name, value)
        if checked and change["samples"] <= checked[-1]["samples"]:
            raise SettingError(f"changes must come in the order of their samples, and {change['samples']:,} does not")
        checked.append(change)
    return checked


def _as_counted(name: str, value: Any) -> Any:
    """A count may be written 4e4."""
    whole = name in BOUNDS and BOUNDS[name].whole and isinstance(value, float) and value.is_integer()
    return int(value) if whole else value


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
    "guards",
    "compile",
    "cuda_graph",
    "method_options",
    "update_options",
)
#: The settings that have no effect if f is linear, since no tracker is then read.
NEED_CURVED_F = ("beta", "gamma", "gamma_scale", "correction", "order", "warm_start", *EXPONENTS[-3:])


def applies(name: str, method: str, rule: str, *, linear: bool = False) -> bool:
    """Whether a setting has any effect under this method and rule, and an f that is `linear` or not."""
    if linear and name in NEED_CURVED_F:
        return False
    if name in RULE_SETTINGS:
        return name in rule_named(rule, method).settings
    return name not in METHOD_SETTINGS or name in method_named(method).reads

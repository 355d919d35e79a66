"""Coupling rules: how η, α and β depend on a run's shape and on time, up to constants.

A rule gives the scales (s_η, s_α, s_β). A run uses ``x(t) = x_ref · s_x(shape, t) / s_x(reference shape, 0)``.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import SettingError
from ..options import Option
from ..own.names import look_up
from .methods import method_named

Scales = tuple[float, float, float]


class RunShape(NamedTuple):
    """All of a run's size that a rule may depend on."""

    m: int
    n: float
    b1: int
    b2: int
    steps: int


class Knobs(NamedTuple):
    """A rule's own settings. `gap` is ε_s, the gap that the current stage aims at."""

    offset: float = 0.1
    gap: float = 1.0
    exponents: tuple[Scales, Scales, Scales] = ((0, 0, 0), (0, 0, 0), (0, 0, 0))
    #: The values of the rule's `options`, by name.
    options: Mapping[str, Any] = {}


def constant(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    return 1.0, 1.0, 1.0


def cosine(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    return (1 + math.cos(math.pi * min(t / shape.steps, 1))) / 2, 1.0, 1.0


def sqrt(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    return math.sqrt(shape.b1 * shape.b2), 1.0, 1.0


def cosine_sqrt(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    return cosine(shape, t, knobs)[0] * sqrt(shape, t, knobs)[0], 1.0, 1.0


def linear(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    return shape.b1 * shape.b2, shape.b1 * shape.b2, shape.b2


def theorem_v1(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    m, _, b1, b2, steps = shape
    tau = knobs.offset * steps + t
    lr = min(math.sqrt(min(b1, b2) / tau), (b1 * math.sqrt(b2) / m) ** (2 / 3) * tau ** (-1 / 3))
    return lr, lr, (m * lr / b1) ** 2


def theorem_v2(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    m, _, b1, b2, steps = shape
    lr = (b1 * math.sqrt(b2) / m) ** (2 / 3) * (knobs.offset * steps + t) ** (-1 / 3)
    beta = (m * lr / b1) ** 2
    return lr, b1 * beta / m, beta


def theorem_v3(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    m, n, b1, b2, _ = shape
    return b1 * math.sqrt(b2 / n) / m, b1 * b2 / (m * n), b2 / n


def pl(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    m, _, b1, b2, _ = shape
    return b1 * math.sqrt(b2 * knobs.gap) / m, b1 * b2 * knobs.gap / m, b2 * knobs.gap


def power(shape: RunShape, t: int, knobs: Knobs) -> Scales:
    age = knobs.offset + t / shape.steps
    lr, alpha, beta = (shape.b1**a * shape.b2**b * age**-c for a, b, c in knobs.exponents)
    return lr, alpha, beta


@dataclass(frozen=True)
class Rule:
    """`scales(shape, t, knobs)` gives (s_η, s_α, s_β) for the step that follows `t` done steps."""

    scales: Callable[[RunShape, int, Knobs], Scales]
    #: The settings that only this rule reads.
    settings: tuple[str, ...] = ()
    #: The scales change within a stage.
    varies: bool = False
    #: The lemmas need β ≤ ½; the paper's experiments go up to 1.
    beta_cap: float = 0.5
    #: β falls from 1 to `beta`, in step with η.
    anneals: bool = False
    options: Mapping[str, Option] = field(default_factory=dict, hash=False)

    @property
    def staged(self) -> bool:
        return "stages" in self.settings

    @property
    def ignores_batch(self) -> bool:
        return self.scales in (constant, cosine)


EXPONENTS = tuple(f"{rate}_{letter}" for rate in ("lr", "alpha", "beta") for letter in "abc")

RULES = {
    "constant": Rule(constant, beta_cap=1.0),
    "cosine": Rule(cosine, varies=True, beta_cap=1.0),
    "cosine-sqrt": Rule(cosine_sqrt, varies=True, beta_cap=1.0),
    "anneal": Rule(cosine, varies=True, beta_cap=1.0, anneals=True),
    "anneal-sqrt": Rule(cosine_sqrt, varies=True, beta_cap=1.0, anneals=True),
    "sqrt": Rule(sqrt),
    "linear": Rule(linear),
    "theorem-v1": Rule(theorem_v1, ("offset",), varies=True),
    "theorem-v2": Rule(theorem_v2, ("offset",), varies=True),
    "theorem-v3": Rule(theorem_v3),
    "pl": Rule(pl, ("stages", "shrink", "growth", "batch_growth")),
    "pl-v3": Rule(theorem_v3, ("stages", "batch_growth")),
    "power": Rule(power, ("offset", *EXPONENTS), varies=True),
}
RULE_NAMES = (*RULES, "theorem", "stagewise")
#: The settings that have an effect under some rules only.
RULE_SETTINGS = tuple(dict.fromkeys(name for rule in RULES.values() for name in rule.settings))


def resolve(rule: str, method: str) -> str:
    """The name of the rule that `rule` means for this method."""
    if rule == "theorem":
        return method_named(method).theorem
    if rule == "stagewise":
        return "pl-v3" if method_named(method).snapshots else "pl"
    return rule


def rule_named(name: str, method: str) -> Rule:
    rule = look_up("rule", resolve(name, method), RULES)
    if not isinstance(rule, Rule):
        raise SettingError(f"{name} is not a Rule; write one as Rule(my_scales, varies=True), and name that")
    return rule


def checked_scales(name: str, rule: Rule) -> Callable[[RunShape, int, Knobs], Scales]:
    """For a rule of the user's. It is asked for no step beyond the run's last, and what it returns is checked."""

    def scales(shape: RunShape, t: int, knobs: Knobs) -> Scales:
        t = min(t, shape.steps - 1)
        try:
            lr, alpha, beta = map(float, rule.scales(shape, t, knobs))
        except Exception as error:
            found = f"{type(error).__name__}: {error}"
        else:
            if all(0 < scale < math.inf or (t and scale == 0) for scale in (lr, alpha, beta)):
                return lr, alpha, beta
            found = f"({lr:g}, {alpha:g}, {beta:g})"
        raise SettingError(
            f"the rule {name} must return three finite scales, above 0 at the first step and never below; "
            f"at step {t:,} of {shape.steps:,} it gives {found}"
        )

    return scales

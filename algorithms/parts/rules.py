"""Coupling rules: how η, α and β depend on a run's shape and on time, up to constants.

A rule gives the scales (s_η, s_α, s_β). A run uses ``x(t) = x_ref · s_x(shape, t) / s_x(reference shape, 0)``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .methods import METHODS

Scales = tuple[float, float, float]


class RunShape(NamedTuple):
    """All of a run's size that a rule may depend on."""

    m: int
    n: float
    b1: int
    b2: int
    steps: int


Shape = RunShape  # a released name


class Knobs(NamedTuple):
    """A rule's own settings. `gap` is ε_s, the gap that the current stage aims at."""

    offset: float = 0.1
    gap: float = 1.0
    exponents: tuple[Scales, Scales, Scales] = ((0, 0, 0), (0, 0, 0), (0, 0, 0))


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
    scales: Callable[[RunShape, int, Knobs], Scales]
    #: The settings that only this rule reads.
    settings: tuple[str, ...] = ()
    #: The scales change within a stage.
    varies: bool = False
    #: The lemmas need β ≤ ½; the paper's experiments go up to 1.
    beta_cap: float = 0.5
    #: β falls from 1 to `beta`, in step with η.
    anneals: bool = False

    @property
    def staged(self) -> bool:
        return "stages" in self.settings


EXPONENTS = tuple(f"{rate}_{letter}" for rate in ("lr", "alpha", "beta") for letter in "abc")

RULES = {
    "constant": Rule(constant, beta_cap=1.0),
    "cosine": Rule(cosine, varies=True, beta_cap=1.0),
    "anneal": Rule(cosine, varies=True, beta_cap=1.0, anneals=True),
    "anneal-sqrt": Rule(cosine_sqrt, varies=True, beta_cap=1.0, anneals=True),
    "sqrt": Rule(sqrt),
    "linear": Rule(linear),
    "theorem-v1": Rule(theorem_v1, ("offset",), varies=True),
    "theorem-v2": Rule(theorem_v2, ("offset",), varies=True),
    "theorem-v3": Rule(theorem_v3),
    "pl": Rule(pl, ("stages", "shrink", "growth")),
    "pl-v3": Rule(theorem_v3, ("stages",)),
    "power": Rule(power, ("offset", *EXPONENTS), varies=True),
}
RULE_NAMES = (*RULES, "theorem", "stagewise")


def resolve(rule: str, method: str) -> str:
    """The entry of RULES that `rule` means for this method."""
    if rule == "theorem":
        return METHODS[method].theorem
    if rule == "stagewise":
        return "pl-v3" if METHODS[method].snapshots else "pl"
    return rule

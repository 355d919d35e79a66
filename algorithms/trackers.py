"""Trackers: how the estimate u ≈ g(w) of the drawn blocks moves. Tensors are (members, blocks, p)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from .rates import Rates


@dataclass(frozen=True)
class Tracker:
    #: (u, fresh, change, rates) → the new rows. `change` is g(w_t) − g(w_{t−1}) on one batch, if `corrects`.
    move: Callable[[Tensor, Tensor, Tensor, Rates], Tensor]
    corrects: bool = False
    #: The rows that were not drawn shrink by 1 − β.
    decays: bool = False
    #: The gradient estimate uses this step's rows, and not those from before it.
    immediate: bool = False


def _latest(u: Tensor, fresh: Tensor, change: Tensor, rates: Rates) -> Tensor:
    return fresh


def _average(u: Tensor, fresh: Tensor, change: Tensor, rates: Rates) -> Tensor:
    """(1−β) u + β fresh"""
    return u.lerp(fresh, rates.beta)


def _msvr(u: Tensor, fresh: Tensor, change: Tensor, rates: Rates) -> Tensor:
    """(1−β) u + β fresh + γ change"""
    return u.lerp(fresh, rates.beta).addcmul_(change, rates.gamma)


def _storm(u: Tensor, fresh: Tensor, change: Tensor, rates: Rates) -> Tensor:
    """(1−β) u + (m/B1)(β fresh + (1−β) change)"""
    return (u * (1 - rates.beta)).add_(change.lerp(fresh, rates.beta), alpha=rates.steps_per_visit)


LATEST = Tracker(_latest, immediate=True)
AVERAGE = Tracker(_average)
MSVR = Tracker(_msvr, corrects=True)
STORM = Tracker(_storm, corrects=True, decays=True)

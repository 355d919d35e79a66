"""Gradient estimates: how z ≈ ∇F(w) moves, in place. Tensors are (members, weights)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    #: (z, target, change, α). `change` is G(w_t, u_{t−1}) − G(w_{t−1}, u_{t−2}) on one batch, if `corrects`.
    move: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    corrects: bool = False


def _momentum(z: Tensor, target: Tensor, change: Tensor, alpha: Tensor) -> Tensor:
    """(1−α) z + α target"""
    return z.lerp_(target, alpha)


def _storm(z: Tensor, target: Tensor, change: Tensor, alpha: Tensor) -> Tensor:
    """(1−α)(z + change) + α target"""
    return z.add_(change).lerp_(target, alpha)


MOMENTUM = Estimate(_momentum)
CORRECTED = Estimate(_storm, corrects=True)

"""Gradient estimates: how z ≈ ∇F(w) moves, in place. Importing this module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .part import Part

if TYPE_CHECKING:
    from torch import Tensor

    from .updates import Rate


class Momentum(Part):
    """z ← (1−α) z + α target"""

    keeps = ("z",)
    #: Whether `move` needs `change`, which is G(w_t, u_{t−1}) − G(w_{t−1}, u_{t−2}) on one batch.
    corrects = False

    @property
    def z(self) -> Tensor:
        return self.state["z"]

    def begin(self, z: Tensor) -> None:
        self.state["z"] = z

    def move(self, target: Tensor, change: Tensor | None, alpha: Rate) -> None:
        self.z.lerp_(target, alpha)


class CorrectedMomentum(Momentum):
    """z ← (1−α)(z + change) + α target"""

    corrects = True

    def move(self, target: Tensor, change: Tensor | None, alpha: Rate) -> None:
        assert change is not None
        self.z.add_(change).lerp_(target, alpha)

"""Updates: how the direction d = z + λw moves the weights, in place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .part import Part
from .settings import Settings

RHO = 0.01
DELTA = 1e-8


class Update(Part):
    """w ← w − η d. `decay` is λ and `clip` the largest ‖d‖; like η they are (members, 1), or None if unused."""

    #: Whether η is divided by ‖d‖ + δ.
    normalises = False

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        super().__init__(state)
        self.decay: Tensor | None = None
        self.clip: Tensor | None = None

    def set_members(self, members: Sequence[Settings], w: Tensor) -> None:
        decays = [m.weight_decay + (m.target.weight_decay if m.target else 0) for m in members]
        clips = [m.clip or torch.inf for m in members]
        self.decay = w.new_tensor(decays)[:, None] if any(decays) else None
        self.clip = w.new_tensor(clips)[:, None] if any(m.clip for m in members) else None

    def begin(self, w: Tensor, z: Tensor) -> None:
        """Create the state, from the first weights and gradient estimate."""

    def apply(self, w: Tensor, z: Tensor, lr: Tensor) -> None:
        d = self.direction(w, z)
        if self.clip is not None:
            d = d * (self.clip / d.norm(dim=1, keepdim=True)).clamp_(max=1)
        self.move(w, d, lr / (d.norm(dim=1, keepdim=True) + DELTA) if self.normalises else lr)

    def direction(self, w: Tensor, z: Tensor) -> Tensor:
        """d, before it is clipped. This is also where the state moves."""
        return z if self.decay is None else z.addcmul(w, self.decay)

    def move(self, w: Tensor, d: Tensor, lr: Tensor) -> None:
        w.addcmul_(d, lr, value=-1)


class Normalised(Update):
    """w ← w − η d / (‖d‖ + δ)"""

    normalises = True


class Adam(Update):
    """h ← (1−ρ) h + ρ d², from h_0 = d_0², and w ← w − η d / (√h + δ)"""

    keeps: tuple[str, ...] = ("h",)
    _scratch: Tensor | None = None

    def begin(self, w: Tensor, z: Tensor) -> None:
        self.state["h"] = super().direction(w, z).square()

    def direction(self, w: Tensor, z: Tensor) -> Tensor:
        d = super().direction(w, z)
        self.state["h"].mul_(1 - RHO).addcmul_(d, d, value=RHO)
        return d

    def second_moment(self) -> Tensor:
        return self.state["h"]

    def move(self, w: Tensor, d: Tensor, lr: Tensor) -> None:
        if self._scratch is None or self._scratch.shape != w.shape:
            self._scratch = torch.empty_like(w)
        root = torch.sqrt(self.second_moment(), out=self._scratch).add_(DELTA)
        super().move(w, torch.div(d, root, out=root), lr)


class AMSGrad(Adam):
    """As `Adam`, with the largest h so far."""

    keeps = ("h", "h_max")

    def begin(self, w: Tensor, z: Tensor) -> None:
        super().begin(w, z)
        self.state["h_max"] = self.state["h"].clone()

    def second_moment(self) -> Tensor:
        return torch.maximum(self.state["h_max"], self.state["h"], out=self.state["h_max"])


UPDATES: dict[str, type[Update]] = {"plain": Update, "normalised": Normalised, "adam": Adam, "amsgrad": AMSGrad}

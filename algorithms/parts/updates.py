"""Updates: how the direction d = z + λw moves the weights, in place."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..settings import Settings
from .part import Part

RHO = 0.01
ADAMW_RHO = 0.001
DELTA = 1e-8

#: In a pack, (members, 1). For one parameter of a torch optimiser, a number.
Rate = Tensor | float


def _subtract(w: Tensor, d: Tensor, rate: Rate) -> None:
    """w ← w − rate · d"""
    if isinstance(rate, Tensor):
        w.addcmul_(d, rate, value=-1)
    else:
        w.add_(d, alpha=-rate)


def clip_factor(clip: Rate, norm: Tensor) -> Tensor:
    return (clip / norm).clamp_(max=1)


class Update(Part):
    """w ← w − η d. `decay` is λ and `clip` the largest ‖d‖, or None if unused."""

    #: Whether η is divided by ‖d‖ + δ.
    normalises = False

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        super().__init__(state)
        self.decay: Rate | None = None
        self.clip: Tensor | None = None

    def set_members(self, members: Sequence[Settings], w: Tensor) -> None:
        decays = [m.weight_decay + (m.target.weight_decay if m.target else 0) for m in members]
        clips = [m.clip or torch.inf for m in members]
        self.decay = w.new_tensor(decays)[:, None] if any(decays) else None
        self.clip = w.new_tensor(clips)[:, None] if any(m.clip for m in members) else None

    def begin(self, w: Tensor, z: Tensor, zero: Rate) -> None:
        """Create the state, from the first weights and gradient estimate. `zero` has the form of a rate."""

    def momentum(self, alpha: Rate) -> Rate:
        """The α with which the gradient estimate moves in this step. Call it once a step."""
        return alpha

    def apply(self, w: Tensor, z: Tensor, target: Tensor, lr: Tensor) -> None:
        """Move a pack's (members, weights). `target` is the step's own gradient, and is used up."""
        d = self.direction(w, z, target)
        if self.clip is not None:
            d = d * clip_factor(self.clip, d.norm(dim=1, keepdim=True))
        self.move(w, d, lr / (d.norm(dim=1, keepdim=True) + DELTA) if self.normalises else lr, target)

    def direction(self, w: Tensor, z: Tensor, target: Tensor) -> Tensor:
        """d, before it is clipped. This is also where the state moves."""
        return self._decayed(w, z)

    def _decayed(self, w: Tensor, z: Tensor) -> Tensor:
        if self.decay is None:
            return z
        return z.addcmul(w, self.decay) if isinstance(self.decay, Tensor) else z.add(w, alpha=self.decay)

    def move(self, w: Tensor, d: Tensor, lr: Rate, scratch: Tensor | None = None) -> None:
        """`scratch` is a tensor like `w` that may be overwritten."""
        _subtract(w, d, lr)


class Normalised(Update):
    """w ← w − η d / (‖d‖ + δ)"""

    normalises = True


class Adam(Update):
    """h ← (1−ρ) h + ρ d², from h_0 = d_0², and w ← w − η d / (√h + δ)"""

    keeps: tuple[str, ...] = ("h",)

    def begin(self, w: Tensor, z: Tensor, zero: Rate) -> None:
        self.state["h"] = self._decayed(w, z).square()

    def direction(self, w: Tensor, z: Tensor, target: Tensor) -> Tensor:
        d = self._decayed(w, z)
        self.state["h"].mul_(1 - RHO).addcmul_(d, d, value=RHO)
        return d

    def root(self, scratch: Tensor | None) -> Tensor:
        return torch.sqrt(self.state["h"], out=scratch)

    def move(self, w: Tensor, d: Tensor, lr: Rate, scratch: Tensor | None = None) -> None:
        root = self.root(scratch).add_(DELTA)
        if isinstance(lr, Tensor):
            _subtract(w, torch.div(d, root, out=root), lr)
        else:
            w.addcdiv_(d, root, value=-lr)


class AMSGrad(Adam):
    """As `Adam`, with the largest h so far."""

    keeps = ("h", "h_max")

    def begin(self, w: Tensor, z: Tensor, zero: Rate) -> None:
        super().begin(w, z, zero)
        self.state["h_max"] = self.state["h"].clone()

    def root(self, scratch: Tensor | None) -> Tensor:
        return torch.sqrt(torch.maximum(self.state["h_max"], self.state["h"], out=self.state["h_max"]), out=scratch)


class AdamW(Adam):
    """As torch's: h follows the square of the step's own gradient, and the decay is w ← (1 − ηλ) w.

    Its two moments start at 0 and are divided by the weight that they have gathered, their "mass". We keep the
    quotients, which move by α/mass and ρ/mass. So z stays an estimate of ∇F, and a correction can be added to it.
    """

    keeps = ("h", "z_mass", "h_mass")

    def begin(self, w: Tensor, z: Tensor, zero: Rate) -> None:
        self.state.update(h=torch.zeros_like(z), z_mass=zero, h_mass=copy.deepcopy(zero))

    def _corrected(self, mass: str, rate: Rate) -> Rate:
        self.state[mass] += rate * (1 - self.state[mass])
        corrected: Rate = rate / self.state[mass]
        return corrected

    def momentum(self, alpha: Rate) -> Rate:
        return self._corrected("z_mass", alpha)

    def direction(self, w: Tensor, z: Tensor, target: Tensor) -> Tensor:
        h, rho = self.state["h"], self._corrected("h_mass", ADAMW_RHO)
        if isinstance(rho, Tensor):
            h.lerp_(target.square(), rho)
        else:
            h.mul_(1 - rho).addcmul_(target, target, value=rho)
        return z

    def move(self, w: Tensor, d: Tensor, lr: Rate, scratch: Tensor | None = None) -> None:
        if self.decay is not None:
            w.mul_(1 - lr * self.decay)
        super().move(w, d, lr, scratch)


UPDATES: dict[str, type[Update]] = {
    "plain": Update,
    "normalised": Normalised,
    "adam": Adam,
    "amsgrad": AMSGrad,
    "adamw": AdamW,
}

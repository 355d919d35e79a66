"""Updates: how the gradient estimate moves the weights, in place. Importing this module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from ..errors import SettingError
from ..own.names import look_up
from .part import Part

if TYPE_CHECKING:
    from torch import Tensor

RHO = 0.01
ADAMW_RHO = 0.001
DELTA = 1e-8

#: In a pack, (members, 1). For one parameter of a torch optimiser, a number.
Rate: TypeAlias = "Tensor | float"


def _subtract(w: Tensor, d: Tensor, rate: Rate) -> None:
    """w ← w − rate · d"""
    if isinstance(rate, int | float):
        w.add_(d, alpha=-rate)
    else:
        w.addcmul_(d, rate, value=-1)


def clip_factor(clip: Rate, norm: Tensor) -> Tensor:
    return (clip / norm).clamp_(max=1)


class Update(Part):
    """w ← w − η d, where a subclass gives the `direction` d. Weight decay and clipping are done for it.

    Its tensors are (members, weights) in a pack, and have one parameter's shape in a torch optimiser.
    """

    #: Whether weight decay shrinks the weights, w ← (1 − ηλ) w. Otherwise λw is added to z.
    decouples = False
    #: Whether η is divided by ‖d‖ + δ.
    normalises = False
    #: Whether a weight moves by about η, however large its gradient. A study chooses its range of η by this, and
    #: takes a wide one if it is None.
    adaptive: bool | None = None
    by_member = ("decay", "clip")

    def __init__(self, state: dict[str, Any] | None = None, *, in_pack: bool = False) -> None:
        super().__init__(state)
        self.in_pack = in_pack
        #: λ and the largest ‖d‖, or None if unused.
        self.decay: Rate | None = None
        self.clip: Tensor | None = None

    def begin(self, w: Tensor, z: Tensor) -> None:
        """Create the state, from the first weights and gradient estimate."""

    def direction(self, w: Tensor, z: Tensor, target: Tensor) -> Tensor:
        """d, from the gradient estimate z and the step's own gradient. This is also where the state moves."""
        raise NotImplementedError(f"{type(self).__name__} needs direction(w, z, target)")

    def momentum(self, alpha: Rate) -> Rate:
        """The α with which the gradient estimate moves in this step. It is called once a step."""
        return alpha

    def move(self, w: Tensor, d: Tensor, lr: Rate, scratch: Tensor | None = None) -> None:
        """`scratch` is a tensor like `w` that may be overwritten."""
        _subtract(w, d, lr)

    def decayed(self, w: Tensor, z: Tensor) -> Tensor:
        """z as `begin` and `direction` get it."""
        if self.decay is None or self.decouples:
            return z
        return z.add(w, alpha=self.decay) if isinstance(self.decay, int | float) else z.addcmul(w, self.decay)

    def shrink(self, w: Tensor, lr: Rate) -> None:
        if self.decay is not None and self.decouples:
            w.mul_(1 - lr * self.decay)

    def apply(self, w: Tensor, z: Tensor, target: Tensor, lr: Tensor) -> None:
        """Move a pack's weights. `target` is used up."""
        d = self.direction(w, self.decayed(w, z), target)
        if self.clip is not None:
            d = d * clip_factor(self.clip, d.norm(dim=1, keepdim=True))
        self.shrink(w, lr)
        self.move(w, d, lr / (d.norm(dim=1, keepdim=True) + DELTA) if self.normalises else lr, target)


class Plain(Update):
    """w ← w − η z"""

    adaptive: bool | None = False

    def direction(self, w: Tensor, z: Tensor, target: Tensor) -> Tensor:
        return z


class Normalised(Plain):
    """w ← w − η z / (‖z‖ + δ)"""

    normalises = True


class Adam(Update):
    """h ← (1−ρ) h + ρ z², from h_0 = z_0², and w ← w − η z / (√h + δ)"""

    keeps: tuple[str, ...] = ("h",)
    adaptive: bool | None = True

    def begin(self, w: Tensor, z: Tensor) -> None:
        self.state["h"] = z.square()

    def direction(self, w: Tensor, z: Tensor, target: Tensor) -> Tensor:
        self.state["h"].mul_(1 - RHO).addcmul_(z, z, value=RHO)
        return z

    def second_moment(self) -> Tensor:
        h: Tensor = self.state["h"]
        return h

    def move(self, w: Tensor, d: Tensor, lr: Rate, scratch: Tensor | None = None) -> None:
        if isinstance(lr, int | float):
            w.addcdiv_(d, self.second_moment().sqrt().add_(DELTA), value=-lr)
            return
        import torch

        root = torch.sqrt(self.second_moment(), out=None if scratch is d else scratch).add_(DELTA)
        _subtract(w, torch.div(d, root, out=root), lr)


class AMSGrad(Adam):
    """As `Adam`, with the largest h so far."""

    keeps = ("h", "h_max")

    def begin(self, w: Tensor, z: Tensor) -> None:
        super().begin(w, z)
        self.state["h_max"] = self.state["h"].clone()

    def second_moment(self) -> Tensor:
        largest: Tensor = self.state["h_max"].clamp_(min=self.state["h"])
        return largest


class AdamW(Adam):
    """As torch's: h follows the square of the step's own gradient, and the decay is w ← (1 − ηλ) w.

    Its two moments start at 0 and are divided by the weight that they have gathered, their "mass". We keep the
    quotients, which move by α/mass and ρ/mass. So z stays an estimate of ∇F, and a correction can be added to it.
    """

    keeps = ("h", "z_mass", "h_mass")
    decouples = True

    def begin(self, w: Tensor, z: Tensor) -> None:
        self.state["h"] = z.clone().zero_()  # in the layout of z
        for mass in ("z_mass", "h_mass"):
            self.state[mass] = z.new_zeros(len(z), 1) if self.in_pack else 0.0

    def _corrected(self, mass: str, rate: Rate) -> Rate:
        self.state[mass] += rate * (1 - self.state[mass])
        corrected: Rate = rate / self.state[mass]
        return corrected

    def momentum(self, alpha: Rate) -> Rate:
        return self._corrected("z_mass", alpha)

    def direction(self, w: Tensor, z: Tensor, target: Tensor) -> Tensor:
        h, rho = self.state["h"], self._corrected("h_mass", ADAMW_RHO)
        if self.in_pack:
            h.lerp_(target.square(), rho)
        else:
            h.mul_(1 - rho).addcmul_(target, target, value=rho)
        return z


UPDATES: dict[str, type[Update]] = {
    "plain": Plain,
    "normalised": Normalised,
    "adam": Adam,
    "amsgrad": AMSGrad,
    "adamw": AdamW,
}


def update_named(name: str) -> type[Update]:
    update = look_up("update", name, UPDATES)
    if not (isinstance(update, type) and issubclass(update, Update)):
        raise SettingError(f"{name} is not a subclass of msvr.algorithms.parts.Update")
    return update

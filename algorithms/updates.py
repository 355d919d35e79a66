"""Updates: how a direction d moves the weights, in place. Tensors are (members, weights)."""

from collections.abc import Callable

import torch
from torch import Tensor

from .state import State

RHO = 0.01
DELTA = 1e-8


def _plain(state: State, d: Tensor, lr: Tensor, scratch: Tensor) -> None:
    state.w.addcmul_(d, lr, value=-1)


def _normalised(state: State, d: Tensor, lr: Tensor, scratch: Tensor) -> None:
    state.w.addcmul_(d, lr / (d.norm(dim=1, keepdim=True) + DELTA), value=-1)


def _adam(state: State, d: Tensor, lr: Tensor, scratch: Tensor) -> None:
    _divide(state.w, d, state.h, lr, scratch)


def _amsgrad(state: State, d: Tensor, lr: Tensor, scratch: Tensor) -> None:
    _divide(state.w, d, torch.maximum(state.h_max, state.h, out=state.h_max), lr, scratch)


def _divide(w: Tensor, d: Tensor, h: Tensor, lr: Tensor, scratch: Tensor) -> None:
    torch.sqrt(h, out=scratch).add_(DELTA)
    w.addcmul_(torch.div(d, scratch, out=scratch), lr, value=-1)


UPDATES: dict[str, Callable[[State, Tensor, Tensor, Tensor], None]] = {
    "plain": _plain,
    "normalised": _normalised,
    "adam": _adam,
    "amsgrad": _amsgrad,
}


def begin(update: str, state: State, decay: Tensor | None) -> None:
    """Create what the update keeps between steps: h_0 = (z_0 + λ w_1)²."""
    if update in ("adam", "amsgrad"):
        state.h = _direction(state, decay).square()
    if update == "amsgrad":
        state.h_max = state.h.clone()


def apply(update: str, state: State, lr: Tensor, decay: Tensor | None, clip: Tensor | None, scratch: Tensor) -> None:
    d = _direction(state, decay)
    if state.has("h"):
        state.h.mul_(1 - RHO).addcmul_(d, d, value=RHO)
    if clip is not None:
        d = d * (clip / d.norm(dim=1, keepdim=True)).clamp_(max=1)
    UPDATES[update](state, d, lr, scratch)


def _direction(state: State, decay: Tensor | None) -> Tensor:
    return state.z if decay is None else state.z.addcmul(state.w, decay)

"""The setting `guards`: bounds on the corrections, so that none can swamp what it corrects.

The paper's analysis assumes small steps, at which the bounds do not bind. At the steps that AdamW takes, an unbounded
correction throws the tracker to the edge of f's domain, or sets the gradient estimate swinging. But a long memory needs
its correction whole, so the tracker's bound holds only where f needs it; see engine/domain.py.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from .updates import Rate

#: A correction is at most this share of what it corrects, in each coordinate.
BOUND = 0.1


def bounded_rows(corrected: Tensor, plain: Tensor) -> Tensor:
    """Keep a tracker's new rows near the `plain` ones, which lack the part of the correction that is in doubt."""
    reach = plain.abs().mul_(BOUND)
    return corrected.clamp(plain - reach, plain + reach)


def bounded_change(change: Tensor, gradient: Tensor, alpha: Rate) -> Tensor:
    """z gains (1−α) change, and α times the step's gradient. The first is kept small beside the second, in place."""
    reach = gradient.abs().mul_(BOUND * alpha / (1 - alpha + 1e-6))
    return change.clamp_(-reach, reach)


def bounded_offset(offset: Tensor, gradient: Tensor) -> Tensor:
    """A snapshot's Z − G(w_τ, u_τ) is scaled, in place, to be no longer than the step's (members, weights) gradient.

    It is meant to cancel that gradient's noise, so it must be as large. A bound on each coordinate would bias it.
    """
    ratio = gradient.norm(dim=1, keepdim=True) / offset.norm(dim=1, keepdim=True)
    return offset.mul_(ratio.nan_to_num_(1).clamp_(max=1))

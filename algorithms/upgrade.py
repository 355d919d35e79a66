"""Reads the states that earlier releases stored. No other module of this package knows of an older format.

A pack's state has had one format so far, so it needs nothing here.
"""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch

#: The losses of these objectives had the default order "before" in format 2, whose states record no order.
_ONCE_IN_ORDER_BEFORE = ("pauc", "cox")
#: A key that tells their later states from those. `torch.distributed.checkpoint` cannot read a checkpoint that lacks
#: a key of today's `state_dict`, so the key can be neither renamed nor given to other losses.
ORDER_MARK = "in_order_each"


def mark_order(state: MutableMapping[str, Any], prefix: str, objective: str | None, order: str) -> None:
    """Add to a loss's `state_dict` what `take_order` needs, to tell it from a state of format 2."""
    if objective in _ONCE_IN_ORDER_BEFORE and order == "each":
        state[prefix + ORDER_MARK] = torch.ones((), dtype=torch.bool, device=state[prefix + "u"].device)


def take_order(state: MutableMapping[str, Any], prefix: str, objective: str | None) -> str | None:
    """Remove the mark from a loss's `state_dict`, and return the order to go on in. None leaves the loss's own."""
    is_marked = state.pop(prefix + ORDER_MARK, None) is not None
    if objective not in _ONCE_IN_ORDER_BEFORE or prefix + "u" not in state:
        return None
    return "each" if is_marked else "before"


def optimizer_record(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `MSVR` has stored beside torch's own entries, in today's form. It is empty for another optimiser."""
    if stored := state["param_groups"][0].get("msvr"):
        (record,) = stored
    elif "msvr" in state:  # format 2
        record = {"blank": False} | state["msvr"]
    else:
        return {}
    # Up to format 3 the guards were off by default, and the loss's state was stored only by the loss.
    return {"guards": False, "loss": None, "means": [], **record}

"""Turns what a model returns into scores."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .errors import SettingError


def scores_in(output: Any) -> Tensor:
    """A tensor as it is; else its `logits`, as Hugging Face's models give them; else a tuple's first item."""
    if isinstance(output, Tensor):
        return output
    found = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if found is None and isinstance(output, tuple | list) and output:
        found = output[0]
    if not isinstance(found, Tensor):
        raise SettingError(
            f"the model returned a {type(output).__name__} without scores; return a (rows, outputs) tensor, "
            "a tuple that begins with one, or something with `logits`"
        )
    return found


def class_log_odds(h: Tensor) -> Tensor:
    """log(p / (1 − p)) for p = softmax(h) over the last axis. Unlike h, it can be compared from row to row."""
    leads = torch.arange(h.shape[-1], device=h.device) == h.argmax(-1, keepdim=True)
    log_p = h.log_softmax(-1).masked_fill(leads, -1)  # the leader's 1 − p may round to 0, so it is worked out apart
    rest = h.masked_fill(leads, -torch.inf).logsumexp(-1, keepdim=True)
    return torch.where(leads, h - rest, log_p - (-log_p.exp()).log1p())

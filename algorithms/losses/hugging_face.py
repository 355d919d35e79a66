"""Lets a loss be resumed under Hugging Face's `Trainer`, which saves only the model and the optimiser."""

import inspect
import sys
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn
from torch.optim import Optimizer

#: The key of the losses' states in the optimiser's first group, which torch saves and loads whatever it holds.
STATES = "msvr_losses"
#: The losses that each optimiser stores, in the order of their first calls.
_losses: WeakKeyDictionary[Optimizer, list[nn.Module]] = WeakKeyDictionary()


def calling_trainer() -> Any:
    """Return the `Trainer` that has led to this call, or None."""
    module = sys.modules.get("transformers.trainer")
    frame = inspect.currentframe() if module else None
    while module and frame:
        if frame.f_globals is vars(module) and isinstance(trainer := frame.f_locals.get("self"), module.Trainer):
            return trainer
        frame = frame.f_back
    return None


def join_checkpoints(loss: nn.Module, trainer: Any) -> None:
    """Store the loss with the trainer's optimiser from now on. If that has just been resumed, load the loss from it."""
    optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)  # Accelerate has wrapped it
    if not isinstance(optimizer, Optimizer):
        return
    if optimizer not in _losses:
        _losses[optimizer] = []
        optimizer.register_state_dict_post_hook(_add_states)
    if loss not in _losses[optimizer]:
        _losses[optimizer].append(loss)
    if resumed := optimizer.param_groups[0].get(STATES, {}).pop(_losses[optimizer].index(loss), None):
        loss.load_state_dict(resumed)


def _add_states(optimizer: Optimizer, state: dict[str, Any]) -> None:
    group = state["param_groups"][0]
    group[STATES] = dict(enumerate(loss.state_dict() for loss in _losses[optimizer])) | group.get(STATES, {})

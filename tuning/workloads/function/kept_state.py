"""`keep_state`: how a training function goes on from where it was, after a fault or a stop."""

import random
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
import torch

from ...errors import InputError
from ...storage.tensors import from_bytes, is_intact, to_bytes


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def _random_states() -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
    }


def _set_random_states(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    torch.cuda.set_rng_state_all(states["cuda"])


class KeptState:
    """What one trial has asked to keep, and the checkpoint from which it goes on."""

    def __init__(self, checkpoint: bytes | None) -> None:
        self._saved = checkpoint
        self.things: tuple[Stateful, ...] = ()
        #: How often the function has yielded, and the seconds that it took, before the checkpoint too.
        self.yields, self.seconds = 0, 0.0

    def take(self, things: tuple[Stateful, ...]) -> int:
        if self.things or self.yields:
            raise InputError("call keep_state once, with all that has a state, before the first yield")
        self.things = things
        if self._saved:
            saved, self._saved = from_bytes(self._saved, "the checkpoint"), None
            for thing, state in zip(things, saved["things"], strict=True):
                thing.load_state_dict(state)
            _set_random_states(saved["random"])
            self.yields, self.seconds = saved["yields"], saved["seconds"]
        elif not is_intact(self.checkpoint()):
            raise InputError("keep_state can keep only state dicts of tensors and plain values")
        return self.yields

    def checkpoint(self) -> bytes:
        states = [thing.state_dict() for thing in self.things]
        return to_bytes({"things": states, "random": _random_states(), "yields": self.yields, "seconds": self.seconds})


#: The state of the trial whose function is running.
current: ContextVar[KeptState | None] = ContextVar("current", default=None)


def keep_state(*things: Stateful) -> int:
    """In a training function: have these saved at its yields, with the global random generators.

    If the trial has a checkpoint, they are loaded from it. Returns how often the function had yielded by then, so
    that `for epoch in range(keep_state(model, optimizer), 10)` goes on from there. Outside a study it returns 0.
    """
    for thing in things:
        if not hasattr(thing, "load_state_dict"):
            raise InputError(
                f"keep_state takes things with state_dict and load_state_dict, not a {type(thing).__name__}"
            )
    trial = current.get()
    return trial.take(things) if trial else 0

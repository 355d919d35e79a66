"""`keep_state`: how a training function goes on from where it was, after a fault or a stop."""

import random
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from ...errors import InputError
from ...storage.tensors import from_bytes, to_bytes
from . import child
from .checkpoints import KEPT_STATE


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


def _loaded(content: bytes) -> Any:
    """Load a state. It may hold NumPy's numbers and arrays, as a schedule of rates leaves them, but no code."""
    makers: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0], np.ndarray, np.dtype]
    kinds = [kind for kind in vars(np.dtypes).values() if isinstance(kind, type)]
    with torch.serialization.safe_globals([*makers, *kinds]):
        return from_bytes(content, "the checkpoint")


def _saved(things: tuple[Stateful, ...], session: child.Session) -> bytes:
    """Save the states, and make sure that they can be loaded, since a fault would show that too late."""
    states = [thing.state_dict() for thing in things]
    content = to_bytes({"things": states, "random": _random_states(), "yields": session.reports})
    try:
        _loaded(content)
    except InputError:
        raise InputError("keep_state can keep only state dicts of tensors, arrays and plain values") from None
    return content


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
    if (session := child.session) is None:
        return 0
    if session.save or session.has_reported:
        raise InputError("call keep_state once, with all that has a state, before the first yield")
    session.save = partial(_saved, things, session)
    if file := session.resume_from(KEPT_STATE):
        saved = _loaded(file.read_bytes())
        for thing, state in zip(things, saved["things"], strict=True):
            thing.load_state_dict(state)
        _set_random_states(saved["random"])
        session.reports = saved["yields"]
    return session.reports

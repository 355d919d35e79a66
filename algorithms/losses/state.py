"""What a loss holds: its objective's options, which may be set at any time, and a tracker in its `state_dict`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from .. import upgrade
from ..errors import SettingError
from ..objectives import OBJECTIVES, objective_options
from ..objectives.supervised import Supervised
from ..options import declared_options
from ..settings import Settings
from .arguments import plain
from .placement import hide_buffers, stay, working_device
from .tracking import Tracking

SAVED = ("u", "visited", "value", "batches", "seen")
TRACKER_SETTINGS = {"beta", "order", "gamma", "gamma_scale"}
OPTIONS = {name for entry in OBJECTIVES.values() for name in entry.options}
#: What the losses are built from.
DATA = {"labels", "time", "event", "groups", "pairs", "sides"}


class StatefulLoss(nn.Module):
    """Its tensors are plain attributes and no buffers; `hide_buffers` says why. They still move and are saved."""

    #: The built-in objective that the loss makes for itself. None if it is given one.
    objective_name: ClassVar[str | None] = None

    u: Tensor  # (1, m, p)
    visited: Tensor  # (1, m, 1)
    value: Tensor  # the latest estimate of F
    batches: Tensor  # how many there have been
    seen: Tensor  # (kinds,): how many of them held a block of each kind
    kind: Tensor  # (m,)
    portion: Tensor  # (kinds,): each kind's share of the blocks

    def __init__(self, objective: Supervised, kind: Tensor, width: int, beta: float, order: str | None) -> None:
        """`kind` groups the blocks that are equally likely to be in a batch, as are a task's. `width` is p.

        With no `order` it is the objective's, or that of a state that is loaded.
        """
        super().__init__()
        chosen = OBJECTIVES[self.objective_name].order if self.objective_name else None
        self.objective, self.beta = objective, plain(beta)
        self.order: str = plain(order) or chosen or objective.default_order
        self.order_is_default = order is None
        self._tensors = hide_buffers(objective) if self.objective_name else []
        self._own_tensors: list[str] = []
        vars(self)[upgrade.ORDER_MARK] = None  # torch.distributed.checkpoint looks up every key of the state
        m, sizes = objective.num_blocks, kind.bincount()
        self._keep(
            u=torch.zeros(1, m, width, dtype=torch.float64),
            visited=torch.zeros(1, m, 1, dtype=torch.bool),
            value=torch.zeros((), dtype=torch.float64),
            batches=torch.zeros((), dtype=torch.long),
            seen=torch.zeros_like(sizes),
            kind=kind,
            portion=sizes.double() / m,
        )
        self.tracking = Tracking(objective, Settings(method="sox", beta=self.beta, order=self.order))

    def _keep(self, **tensors: Tensor) -> None:
        """Attributes that follow the loss to its device."""
        vars(self).update(tensors)
        self._own_tensors += tensors

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a move or a cast of the module. The tracker stays in float64, where its exponentials fit."""
        device = fn(torch.empty(0, dtype=torch.float32, device=self.u.device)).device
        if working_device(device) != device:
            stay(self)
            return self
        super()._apply(fn, recurse)
        for owner, name in (*self._tensors, *((self, name) for name in self._own_tensors)):
            vars(owner)[name] = vars(owner)[name].to(device)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: getattr(self, name) for name in SAVED})
        upgrade.mark_order(destination, prefix, self.objective_name, self.order)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        order = upgrade.take_order(state_dict, prefix, self.objective_name)
        if self.order_is_default and order not in (None, self.order):
            self._retrack(order=order)
        self._buffers.update({name: getattr(self, name) for name in SAVED})  # so that torch checks and copies them
        try:
            super()._load_from_state_dict(state_dict, prefix, *others)
        finally:
            for name in SAVED:
                vars(self)[name] = self._buffers.pop(name)

    def _retrack(self, **changes: Any) -> None:
        values = {"beta": self.beta, "order": self.order} | changes
        settings = Settings(method="sox", **values)
        vars(self).update(values)
        if not self.tracking.directed:
            self.tracking = Tracking(self.objective, settings)

    @classmethod
    def _checked(cls, **options: Any) -> dict[str, Any]:
        return objective_options(str(cls.objective_name), plain(options))

    def _options(self) -> dict[str, Any]:
        """Those that have an effect on the loss, as they are now."""
        if self.objective_name is None:
            return {}
        entry = OBJECTIVES[self.objective_name]
        return {name: getattr(self.objective, name) for name in entry.options if name not in entry.incidental}

    def __getattr__(self, name: str) -> Any:
        if name in OPTIONS and "tracking" in vars(self) and name in (options := self._options()):
            return options[name]
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting takes effect at the next call, or is refused."""
        if "tracking" not in vars(self):  # it is being built
            super().__setattr__(name, value)
        elif name in TRACKER_SETTINGS:
            self._set_tracker_setting(name, plain(value))
        elif name in self._options():
            setattr(self.objective, name, self._checked(**self._options() | {name: value})[name])
        elif self._would_ignore(name):
            settable = ", ".join([*self._options(), "beta", "order"])
            raise SettingError(f"{name} cannot be set on {type(self).__name__}, only {settable}; build another loss")
        else:
            super().__setattr__(name, value)

    def _set_tracker_setting(self, name: str, value: Any) -> None:
        if self.tracking.directed:
            raise SettingError(
                f"an MSVR optimiser has taken over this loss's {name}; build one with MSVR(..., {name}=)"
            )
        if name in ("beta", "order"):
            self._retrack(**{name: value})
            self.order_is_default &= name != "order"
        else:
            vars(self)[name] = value  # an MSVR reads it when it is built

    def _would_ignore(self, name: str) -> bool:
        """A user's subclass may have a use for any name."""
        built_in = type(self).__module__.startswith(f"{__package__}.")
        return built_in and (name in OPTIONS | DATA or name in declared_options(type(self.objective)))

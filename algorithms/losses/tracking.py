"""How a loss moves its tracker: as SOX by itself, or as an `MSVR` optimiser directs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..engine.replay import give_zero_gradients
from ..errors import SettingError
from ..parts.trackers import Average, Tracker, TrackerRates
from ..parts.visit import Visit
from ..problem import Outer, Problem
from ..schedules.rates import tracker_numbers
from ..settings import Settings
from .processes import process_count

#: A loss whose own gradient is this large has been through a `GradScaler`, which begins at 65,536.
SCALED = 1024


class Tracking:
    """The loss owns the tracker's rows. What else a method's tracker keeps is here, and saved by the optimiser."""

    def __init__(self, objective: Problem, settings: Settings, *, directed: bool = False) -> None:
        #: Whether the settings are those of an optimiser.
        self.directed = directed
        self.settings, self.method, self.outer = settings, settings.parts, Outer(objective)
        self._anneals = settings.coupling.anneals
        #: β of the next step.
        self.beta = settings.beta
        self.extra: dict[str, Tensor] = {}
        self.last_blocks: Tensor | None = None
        #: Within an optimiser's step: the weights at which the closure runs, "before" or "now".
        self._point: str | None = None
        self._calls = 0
        self._parameters: Sequence[Tensor] = ()
        self._visit: Visit | None = None
        #: Whether a gradient was taken outside a closure, where it cannot be corrected.
        self.strayed = False

    @property
    def at_weights_before(self) -> bool:
        return self._point == "before"

    @property
    def unused(self) -> bool:
        """Whether the loss has not been called in training."""
        return not self._calls

    @contextmanager
    def at(self, point: str, parameters: Sequence[Tensor]) -> Iterator[None]:
        """Surround one call of the closure of a method that looks back. `parameters` are the optimiser's."""
        self._point, self._calls, self._parameters = point, 0, parameters
        try:
            yield
        finally:
            self._point, self._parameters = None, ()
        if not self._calls:
            raise SettingError("the closure did not call MSVR's loss in training mode; call loss_fn.train() first")

    def visit(
        self,
        blocks: Tensor | None,
        u: Tensor,
        visited: Tensor,
        shares: Callable[[Tensor | None], Tensor | float | None],
    ) -> Visit | None:
        """The visit that a call of the loss belongs to. The two calls of a corrected step share one."""
        self._calls += 1
        if self._point and self._calls > 1:
            raise SettingError(
                f"{self.settings.method} needs one call of the loss in a closure; join the outputs, or use method sox"
            )
        if self._point == "now":
            visit = self._visit
            if not (blocks is visit if blocks is None or visit is None else torch.equal(blocks, visit.blocks)):
                raise SettingError("the closure is called twice and must use one batch; draw it outside the closure")
            return visit
        share, self._visit = shares(blocks), None
        if blocks is not None and share is not None:
            m, b1 = u.shape[1], len(blocks)
            beta, gamma, log_keep = tracker_numbers(self.settings, self.beta, m, b1, anneals=self._anneals)
            rates = TrackerRates(beta, u.new_full((), gamma), log_keep, m / b1)
            self._visit = Visit(self._tracker(u, visited), blocks, rates, share, guards=self.settings.guards)
        return self._visit

    def _tracker(self, u: Tensor, visited: Tensor) -> Tracker:
        order, looks_back = str(self.settings.order), self.method.estimate.corrects
        options = self.settings.method_options
        if self.last_blocks is None and not self.extra:
            begun = self.method.tracker(self.outer, order, looks_back=looks_back).with_options(options)
            begun.begin(u, visited)
            self._keep_extra(begun)
        self.extra = {name: tensor.to(u.device) for name, tensor in self.extra.items()}
        kind = Average if self.method.looks_back and not self._point else self.method.tracker
        tracker = kind(self.outer, order, looks_back=looks_back, state={"u": u, "visited": visited, **self.extra})
        tracker.last_blocks = None if self.last_blocks is None else self.last_blocks.to(u.device)
        return tracker.with_options(options)

    def _keep_extra(self, tracker: Tracker) -> None:
        self.extra = {name: tensor for name, tensor in tracker.state.items() if name not in ("u", "visited")}

    def restart(self) -> None:
        """Go on from the tracker's present rows as from a start."""
        self.extra, self.last_blocks, self.strayed = {}, None, False

    def finish(self, visit: Visit) -> None:
        visit.finish()
        self._keep_extra(visit.tracker)
        self.last_blocks = visit.blocks

    def watched(self, loss: Tensor) -> Tensor:
        """The loss as the user gets it. Under a method that looks back, what is done with it is checked."""
        if not self.method.looks_back or not loss.requires_grad:
            return loss
        if self.at_weights_before and not self.method.estimate.corrects and process_count() == 1:
            loss = loss.detach().requires_grad_().clone()  # only g is needed here, so `backward` has nothing to do
            loss.register_hook(lambda _: give_zero_gradients(self._parameters))
            return loss
        loss.register_hook(self._check_backward)
        return loss

    def _check_backward(self, gradient: Tensor) -> None:
        self.strayed |= self._point is None
        if self._point and gradient >= SCALED:
            raise SettingError(
                f"the loss was multiplied by {float(gradient):g}, as a GradScaler does, and {self.settings.method} "
                "cannot undo that; use bfloat16, which needs no scaler, or method sox"
            )

    def state_dict(self) -> dict[str, Any]:
        return {"extra": dict(self.extra), "last_blocks": self.last_blocks}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.extra = {name: tensor.clone() for name, tensor in saved["extra"].items()}
        self.last_blocks = saved["last_blocks"]

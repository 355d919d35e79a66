"""The tracker behind a `TrackedMean`: one block, whose batch may arrive in several parts."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from ..errors import SettingError
from ..parts.gain import Gain
from ..parts.trackers import Tracker, TrackerRates
from ..problem import Outer
from ..schedules.rates import tracker_numbers
from ..settings import Settings

#: β if none is given and nothing corrects the tracker. A longer memory would lag behind the weights.
UNCORRECTED_BETA = 0.5
UNCORRECTED = Settings(method="sox", order="each")
SAME_BATCHES = (
    "the closure is called twice and must use the same batches; draw them outside it, and keep the tracker out of "
    "activation checkpointing"
)


class Director(Protocol):
    """The part of an optimiser that has chosen a tracker's settings."""

    @property
    def parameters(self) -> Sequence[Tensor]: ...

    def weights_sum(self) -> float: ...


class Pooled(NamedTuple):
    """A mean, and the number of rows that it is taken over."""

    mean: Any = 0.0
    rows: int = 0

    def joined(self, other: "Pooled") -> "Pooled":
        rows = self.rows + other.rows
        return Pooled(self.mean + (other.mean - self.mean) * (other.rows / rows), rows) if self.rows else other


class State(NamedTuple):
    """All that one step hands to the next. The tensors are empty until a batch has been seen."""

    u: Tensor = torch.empty(0, dtype=torch.float64)
    #: The latest correction, from which the next one differs by little but their noise.
    change: Tensor = torch.empty(0, dtype=torch.float64)
    #: The coordinates in which no batch has been below zero.
    positive: Tensor = torch.empty(0, dtype=torch.bool)
    gain: Gain = Gain()

    def to(self, device: torch.device) -> "State":
        return State(self.u.to(device), self.change.to(device), self.positive.to(device), self.gain)

    def as_tensors(self) -> dict[str, Tensor]:
        return self._asdict() | {"gain": torch.tensor(astuple(self.gain), dtype=torch.float64)}

    @classmethod
    def from_tensors(cls, saved: dict[str, Tensor]) -> "State":
        u, change = (saved[name].to(torch.float64, copy=True) for name in ("u", "change"))
        return cls(u, change, saved["positive"].to(torch.bool, copy=True), Gain(*saved["gain"].tolist()))


class RunningMean:
    """Hears the means of batches, and answers with its estimate of the mean over all the data.

    Left alone it is `sox`, and every batch moves it. An optimiser that corrects it runs its closure `at` two points.
    The tracker then moves once a step, as it would on all of that step's batches joined.
    """

    def __init__(self) -> None:
        self.beta: float | None = None
        self.state = State()
        self.direct(UNCORRECTED, None)

    def direct(self, settings: Settings, director: Director | None) -> None:
        """Follow these settings from now on."""
        self.settings, self.director = settings, director
        #: Within a step: the weights at which the closure runs, "before" or "now".
        self.point: str | None = None
        self._forget_step()

    def _forget_step(self) -> None:
        #: The step's batches at the earlier weights that have yet to be seen at the present ones.
        self._before: list[Pooled] = []
        #: The step's batches at the present weights, and how far those in the closure have moved.
        self._fresh, self._change = Pooled(), Pooled()
        #: The rows that were differentiated outside the closure, before the correction was known.
        self.stale_rows = 0
        #: The sum of the weights at which they were.
        self._stale_at = 0.0
        self._next: State | None = None

    @contextmanager
    def at(self, point: str) -> Iterator[None]:
        """Surround one call of the closure. The tracker moves after the second, unless the closure raises."""
        self.point = point
        try:
            yield
            if point == "now" and self._before:
                raise SettingError("the closure is called twice, and must take the same means each time")
        except BaseException:
            self._forget_step()
            raise
        finally:
            self.point = None
        if point == "now":
            self.state = self._next or self.forgetful()  # if it has missed a step, its memory is out of date
            self._forget_step()

    def forgetful(self) -> State:
        """Return the state, but such that the next batch replaces all that it remembers."""
        return self.state._replace(gain=replace(self.state.gain, rows=0.0))

    @property
    def has_heard(self) -> bool:
        """Whether the closure's first call has brought it a batch."""
        return bool(self._before)

    def hear(self, batch: Pooled) -> Tensor:
        """Return the value at which the loss should be taken for this batch."""
        if self.state.u.device != batch.mean.device:
            self.state = self.state.to(batch.mean.device)
        if self.point == "before":
            self._before.append(batch)
            return self._moved(batch, Pooled()).u
        if self.point == "now":
            return self._hear_again(batch)
        if not math.isfinite(batch.mean.sum()):  # as when float16 overflows; a scaler then skips the step too
            return cast(Tensor, batch.mean)
        if self.stale_rows and self.director and self.director.weights_sum() != self._stale_at:
            warnings.warn(
                "the optimiser that corrected this mean no longer steps, so it is a plain average", stacklevel=2
            )
            self.state = self.forgetful()
            self.direct(UNCORRECTED, None)
        if self.settings.parts.looks_back:
            return self.state.u if self.state.gain.rows else batch.mean
        self.state = self._moved(batch, Pooled())
        return self.state.u

    def differentiated(self, batch: Pooled) -> None:
        """Count a batch whose gradient was taken outside the closure, as Lightning does while it accumulates."""
        if math.isfinite(batch.mean.sum()) and self.director:
            self._fresh, self.stale_rows = self._fresh.joined(batch), self.stale_rows + batch.rows
            self._stale_at = self.director.weights_sum()

    def _hear_again(self, batch: Pooled) -> Tensor:
        """Take a batch at the present weights, which the closure's first call has shown at the earlier ones."""
        if not self._before or (before := self._before.pop(0)).rows != batch.rows:
            raise SettingError(SAME_BATCHES)
        change = batch.mean - before.mean
        if not math.isfinite(change.sum()):
            return cast(Tensor, batch.mean)
        self._fresh, self._change = self._fresh.joined(batch), self._change.joined(Pooled(change, batch.rows))
        self._next = self._moved(self._fresh, self._change)
        stale_rows, self.stale_rows = self.stale_rows, 0
        if not self.state.gain.rows:
            return self._next.u
        if self.settings.order == "before":
            old = self.state.u
            return self._guarded(old + change, old, old / 10, self._next.positive) if self.settings.guards else old
        if not stale_rows:
            return self._next.u
        # The stale rows were weighted a step late, which would set the weights swinging. This batch makes up for it.
        ahead = self._next.u + change * (stale_rows / batch.rows)
        return self._guarded(ahead, self._next.u, self._next.u / 10, self._next.positive)

    def _moved(self, fresh: Pooled, change: Pooled) -> State:
        """Return the state after a step with these batches. `change` has no rows if there is no correction."""
        state, mean, still = self.state, fresh.mean, torch.zeros_like(fresh.mean)
        if not state.gain.rows:
            positive = (mean >= 0) & state.positive if state.u.numel() else mean >= 0
            return State(mean, still, positive, state.gain.averaged(fresh.rows, 1))
        tracker = self._tracker()
        sets_itself = self.beta is None and tracker.corrects
        gain = state.gain.corrected(change.rows or fresh.rows) if sets_itself else state.gain
        beta = max(gain.beta(fresh.rows), 0 if sets_itself else self.beta or UNCORRECTED_BETA)
        _, gamma, log_keep = tracker_numbers(self.settings, beta, 1, 1, anneals=False)
        rates = TrackerRates(beta, mean.new_full((), gamma), log_keep, 1)

        def move(by: Tensor) -> Tensor:
            old, new, by = (each.reshape(1, 1, -1) for each in (state.u, mean, by))  # one member, and one block
            return tracker.move(old, new, by, rates).reshape(mean.shape)

        u, positive = move(still), state.positive & (mean >= 0)
        if change.rows and tracker.corrects:
            u = self._guarded(move(change.mean), u, beta * mean, positive)
            surprise, jitter = mean - state.u - change.mean, change.mean - state.change
            noise = float(surprise.square().sum()) / (1 / fresh.rows + 1 / gain.rows)
            gain = gain.measured(noise, float(jitter.square().sum()) / 2 * change.rows)
        return State(u, change.mean if change.rows else still, positive, gain.averaged(fresh.rows, beta))

    def _guarded(self, corrected: Tensor, plain: Tensor, least: Tensor, positive: Tensor) -> Tensor:
        """Undo a correction that takes a mean of positive values down to `least`, since a logarithm may follow."""
        return plain.where(positive & (corrected <= least), corrected) if self.settings.guards else corrected

    def _tracker(self) -> Tracker:
        """Return the method's tracker, of which only `move` is used. It needs no f for that."""
        tracker = self.settings.parts.tracker(cast(Outer, None), "each", looks_back=False)
        return tracker.with_options(self.settings.method_options)

"""Draws each step's blocks and batch on the host, ahead of the step if the problem loads its rows."""

import random
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import SettingError
from ..problem import upload
from ..schedules.schedule import Schedule
from .evaluator import Draw, Evaluator


def stream_seed(seed: int, name: str) -> int:
    """An independent seed for each named use of a run's seed."""
    return random.Random(f"{seed}/{name}").getrandbits(62)


class _Early(NamedTuple):
    draw: Draw
    #: The streams as they were before it, which is what a checkpoint must hold while it waits.
    streams: dict[str, Any]


class Draws:
    """The random streams of a run. They are on the CPU, so a run draws the same rows on any device."""

    def __init__(self, evaluator: Evaluator, schedule: Schedule, seed: int) -> None:
        self.evaluator, self.problem = evaluator, evaluator.problem
        #: From the steps done to B1 and B2.
        self.batch = schedule.batch
        self.blocks = random.Random(stream_seed(seed, "blocks"))
        self.items = torch.Generator().manual_seed(stream_seed(seed, "items"))
        self.masks = stream_seed(seed, "masks")
        self._early: deque[_Early] = deque()

    def next(self, t: int) -> Draw:
        """The inputs of the step that follows `t` done steps."""
        if not self.problem.steps_ahead:
            return self._sample(t, self._draw_blocks(t))
        while len(self._early) <= self.problem.steps_ahead:
            streams, later = self._streams(), t + len(self._early)
            self._early.append(_Early(self._sample(later, self._draw_blocks(later)), streams))
            self.problem.prefetch(self._early[-1].draw.batch)
        return self._early.popleft().draw

    def given(self, t: int, blocks: Tensor | None, batch: Any) -> Draw:
        """As `next`, for the caller's own blocks, and perhaps batch."""
        if blocks is None:
            raise SettingError("a batch needs its blocks: call step(blocks, batch)")
        blocks = self._checked(torch.as_tensor(blocks), self.batch(t)[0])
        if self._early:
            self._set_streams(self._early[0].streams)
        return self._sample(t, blocks) if batch is None else Draw(blocks, batch, self.masks + t)

    def _draw_blocks(self, t: int) -> Tensor:
        drawn = self.blocks.sample(range(self.problem.num_blocks), self.batch(t)[0])
        return upload(torch.tensor(drawn, dtype=torch.long), self.evaluator.device)

    def _sample(self, t: int, blocks: Tensor) -> Draw:
        self.evaluator.reseed(~self.masks - t)  # for a sampler that ignores its generator
        return Draw(blocks, self.problem.sample(blocks, self.batch(t)[1], self.items), self.masks + t)

    def _checked(self, blocks: Tensor, count: int) -> Tensor:
        m = self.problem.num_blocks
        if blocks.shape != (count,):
            raise SettingError(f"blocks must have shape ({count},), as blocks_per_step says, not {tuple(blocks.shape)}")
        if blocks.device.type != "cpu":  # looking at them would wait for the device
            return blocks.clone()
        listed = blocks.tolist()
        if len(set(listed)) < count or min(listed) < 0 or max(listed) >= m:
            raise SettingError(f"blocks must be different numbers from 0 to {m - 1}, not {listed}")
        return upload(torch.tensor(listed), self.evaluator.device)

    def _streams(self) -> dict[str, Any]:
        return {"block_stream": self.blocks.getstate(), "item_stream": self.items.get_state()}

    def _set_streams(self, saved: dict[str, Any]) -> None:
        self.blocks.setstate(saved["block_stream"])
        self.items.set_state(saved["item_stream"].cpu())
        self._early.clear()

    def state_dict(self) -> dict[str, Any]:
        return self._early[0].streams if self._early else self._streams()

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.masks = stream_seed(saved["seed"], "masks")
        self._set_streams(saved)

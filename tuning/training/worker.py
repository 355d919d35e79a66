"""Trains one pack, an evaluation at a time, and hands all that it makes to its caller. Every executor uses it.

Only the driver writes results, so workers need no shared disk.
"""

import time
import warnings
from contextlib import suppress

import torch

from msvr.algorithms.batches.division import LostProcess
from msvr.algorithms.errors import NotCompiled

from ..config import RunConfig
from ..errors import InputError, describe, is_out_of_memory, spoils_process
from .inputs import Inputs
from .loop import Training
from .orders import CHECKPOINT_RATE, CHECKPOINT_SECONDS, Order, Outcome


class Worker:
    """Trains a pack with our solver."""

    def __init__(
        self,
        order: Order,
        inputs: Inputs,
        device: torch.device,
        node: str = "local",
        gpu: str = "",
        rank: int | None = None,
    ) -> None:
        """Take an order. `rank` is this process's place among several, of which the first sends the weights."""
        self._rank = rank
        self._order, self._inputs, self._device, self._place = order, inputs, device, (node, gpu)
        self._training: Training | None = None
        self._saved_at = time.monotonic()

    def advance(self) -> Outcome:
        """Train up to the next evaluation. The last one brings the test scores, or else the weights."""
        outcome = Outcome(*self._place)
        try:
            with warnings.catch_warnings(action="ignore", category=NotCompiled):  # the notes say it
                self._training = self._training or self._begin()
                self._fill(outcome, self._training)
        except Exception as error:
            outcome.error, outcome.out_of_memory = describe(error), is_out_of_memory(error)
            outcome.spoiled, outcome.lost = spoils_process(error), isinstance(error, LostProcess)
            if outcome.out_of_memory and self._training:
                outcome.micro_batch = self._training.smaller_micro_batch()
            self._training = None
        outcome.ended = time.time()
        return outcome

    def keep(self, members: list[int]) -> None:
        assert self._training
        self._training.keep(members)

    def _begin(self) -> Training:
        order = self._order
        runs = {number: RunConfig.model_validate(run) for number, run in order.runs.items()}
        training = Training(runs, self._inputs, self._device, order.shapes, over_processes=self._rank is not None)
        if order.checkpoint:
            with suppress(InputError):  # without a readable checkpoint, the run repeats itself from its start
                training.restore(order.checkpoint)
        order.checkpoint = None
        return training

    def _fill(self, outcome: Outcome, training: Training) -> None:
        began, worked = time.perf_counter(), time.process_time()
        outcome.members = training.advance()
        outcome.busy, outcome.cpu_seconds = time.perf_counter() - began, time.process_time() - worked
        outcome.evaluation, outcome.finished, outcome.notes = training.done, training.finished, training.notes
        if training.finished and self._order.test:
            outcome.tests = {member: training.test(member) for member in training.members}
        elif self._rank:  # only the first of several processes sends weights and checkpoints
            return
        elif training.finished:
            outcome.weights = {member: training.weights(member) for member in training.members}
        elif time.monotonic() > self._saved_at + max(CHECKPOINT_SECONDS, training.state_bytes / CHECKPOINT_RATE):
            outcome.checkpoint, self._saved_at = training.checkpoint(), time.monotonic()

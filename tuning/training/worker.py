"""Trains one pack, an evaluation at a time, and hands all that it makes to its caller. Every executor uses it.

Only the driver writes results, so workers need no shared disk.
"""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from msvr.algorithms.batches.division import LostProcess
from msvr.algorithms.errors import NotCompiled
from msvr.algorithms.scoring.held_out import Assessment

from ..config import RunConfig, Shape
from ..errors import InputError, describe, is_out_of_memory, spoils_process
from .inputs import Inputs
from .loop import Evaluation, Training

#: A checkpoint is taken at an evaluation, once this much work would be lost without it...
CHECKPOINT_SECONDS = 1.0
#: ...and no more often than keeps a worker's traffic below this many bytes a second.
CHECKPOINT_RATE = 4e6


@dataclass(repr=False)
class Order:
    """A pack to train."""

    #: Builds what trains it, from the order, the inputs, the device, the node's and the GPU's names, and the rank.
    worker: Callable[..., "PackWorker"]
    pack: int
    runs: dict[int, dict[str, Any]]
    shapes: list[Shape]
    checkpoint: bytes | None = None
    #: Score the test split at the end. Otherwise send the weights.
    test: bool = False


@dataclass(repr=False)
class Outcome:
    """All that a pack has produced on its way to one evaluation."""

    node: str
    gpu: str
    began: float = field(default_factory=time.time)
    ended: float = 0.0
    #: The seconds of its steps and its evaluation. Starting a process and building the model are not in them.
    busy: float = 0.0
    evaluation: int = 0
    #: It is empty if the work has only ended, after an evaluation that was reported before.
    members: dict[int, Evaluation] = field(default_factory=dict)
    finished: bool = False
    checkpoint: bytes | None = None
    weights: dict[int, bytes] = field(default_factory=dict)
    tests: dict[int, Assessment | None] = field(default_factory=dict)
    error: str | None = None
    out_of_memory: bool = False
    #: Whether the error may have left the worker's process unfit for more work, so that it is replaced.
    spoiled: bool = False
    #: Whether that process has trained other packs, which may be the real cause.
    reused: bool = False
    #: The error is only that another process of the trial is gone.
    lost: bool = False
    #: If it ran out of memory, the `micro_batch` that could be tried next.
    micro_batch: int | None = None
    notes: list[str] = field(default_factory=list)

    def results_of(self, member: int) -> dict[str, Any]:
        """Return the fields that a member's `Trial` gets if it ends here."""
        results: dict[str, Any] = {}
        if evaluation := self.members.get(member):
            results |= {"stage_ends": evaluation.stage_ends, "first_rates": evaluation.first_rates}
        if test := self.tests.get(member):
            results |= {"test": test.score, "resamples": test.resamples}
        return results


class PackWorker(Protocol):
    """Trains one order. It reports an exception as an outcome, so that its process lives on for the next pack."""

    def advance(self) -> Outcome:
        """Train up to the next evaluation."""

    def keep(self, members: list[int]) -> None:
        """Drop all members but these."""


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
        began = time.perf_counter()
        outcome.members = training.advance()
        outcome.busy = time.perf_counter() - began
        outcome.evaluation, outcome.finished, outcome.notes = training.done, training.finished, training.notes
        if training.finished and self._order.test:
            outcome.tests = {member: training.test(member) for member in training.members}
        elif self._rank:  # only the first of several processes sends weights and checkpoints
            return
        elif training.finished:
            outcome.weights = {member: training.weights(member) for member in training.members}
        elif time.monotonic() > self._saved_at + max(CHECKPOINT_SECONDS, training.state_bytes / CHECKPOINT_RATE):
            outcome.checkpoint, self._saved_at = training.checkpoint(), time.monotonic()

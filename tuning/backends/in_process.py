"""Trains packs one after another in this process. The order of results is fixed, so a study repeats exactly."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from ..errors import describe
from ..training.features import Features, Piece
from ..training.inputs import Inputs
from .dispatcher import Dispatcher


class InProcess:
    """An executor that cannot end a trial that hangs. `pack: auto` chooses as it would for so many `workers`."""

    def __init__(self, workers: int) -> None:
        self.workers = workers

    def gpu_bytes(self, should_stop: Callable[[], bool]) -> None:
        return None

    def compute(
        self, features: Features, inputs: Inputs, should_stop: Callable[[], bool]
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        for piece in features.pieces(inputs):
            if not should_stop():
                yield piece, features.compute(inputs, piece, torch.device("cpu"))

    def run(self, dispatcher: Dispatcher) -> None:
        while order := dispatcher.next_order(self.workers):
            worker = order.worker(order, dispatcher.ledger.workload.inputs, torch.device("cpu"))
            dispatcher.worker_started(order.pack)
            try:
                while (going_on := dispatcher.report(order.pack, worker.advance())) and not dispatcher.should_stop():
                    worker.keep(going_on)
            except SystemExit as error:  # a worker with a process of its own would have died of it
                dispatcher.worker_died(order.pack, describe(error))
            if dispatcher.should_stop():
                return

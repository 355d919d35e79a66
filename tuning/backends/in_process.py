"""Trains packs one after another in this process. The order of results is fixed, so a study repeats exactly."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from ..errors import describe
from ..training.features import Features, Piece
from ..training.inputs import Inputs
from ..training.orders import PackWorker
from .dispatcher import Dispatcher


class InProcess:
    """An executor that cannot end a pack that hangs. `pack: auto` chooses as it would for so many `workers`."""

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
            worker = order.worker(order, dispatcher.ledger.workload.worker_inputs(), torch.device("cpu"))
            dispatcher.worker_started(order.pack)
            try:
                _train(dispatcher, order.pack, worker)
            except SystemExit as error:  # a worker with a process of its own would have died of it
                dispatcher.worker_died(order.pack, describe(error))
            if dispatcher.should_stop():
                return


def _train(dispatcher: Dispatcher, pack: int, worker: PackWorker) -> None:
    """Train until the pack or the study ends. However that comes about, no process of the user's code is left."""
    outcome = worker.advance()
    try:
        while (going_on := dispatcher.report(pack, outcome)) and not dispatcher.should_stop():
            worker.keep(going_on)
            outcome = worker.advance()
    finally:
        while outcome.alive:
            worker.keep([])
            dispatcher.ledger.keep_files(outcome := worker.advance())

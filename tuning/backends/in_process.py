"""Trains packs one after another in this process. The order of results is fixed, so a study repeats exactly."""

from collections.abc import Callable

import torch

from ..training.worker import Worker
from .dispatcher import Dispatcher


class InProcess:
    """`pack: auto` chooses as it would for so many `workers`."""

    def __init__(self, workers: int) -> None:
        self.workers = workers

    def gpu_bytes(self, should_stop: Callable[[], bool]) -> None:
        return None

    def run(self, dispatcher: Dispatcher) -> None:
        while order := dispatcher.next_order(self.workers):
            worker = Worker(order, dispatcher.search.space.inputs, torch.device("cpu"))
            while going_on := dispatcher.report(order.pack, worker.advance()):
                if dispatcher.should_stop():
                    return
                worker.keep(going_on)
            if dispatcher.should_stop():
                return

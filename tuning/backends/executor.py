"""The interface between a study's driver and the place where its packs are trained."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from ..config import Study
from ..training.features import Features, Piece
from ..training.inputs import Inputs
from .dispatcher import Dispatcher


class Executor(Protocol):
    """Carries orders to a `Worker` and outcomes back, and decides nothing."""

    def gpu_bytes(self, should_stop: Callable[[], bool]) -> int | None:
        """Return a worker's share of its GPU's memory, or None if it computes on the CPU. Call this first."""

    def compute(
        self, features: Features, inputs: Inputs, should_stop: Callable[[], bool]
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        """Run a frozen backbone over all its pieces of rows, on all workers."""

    def run(self, dispatcher: Dispatcher) -> None:
        """Train the dispatcher's orders, until it has no more or says to stop."""


#: Makes an executor ready for a study, and gives back what it holds afterwards.
Connect = Callable[[Study, Inputs], AbstractContextManager[Executor]]

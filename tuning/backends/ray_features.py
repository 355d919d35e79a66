"""Spreads a frozen backbone's pass over a cluster's workers."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayTaskError

from ..errors import StudyError, cause
from ..training.features import Features, Piece
from ..training.inputs import Inputs
from .cluster import Cluster
from .dispatcher import DEATHS
from .ray_process import assigned_device, install_code


class Backbone:
    """An actor that runs a frozen backbone on pieces of rows.

    Ray logs an error if the constructor of an actor that may restart is given an object reference. So every call
    brings the reference to the inputs, inside the list `shared`, where Ray does not resolve it.
    """

    _work: Any = None

    def ready(self, shared: list[Any]) -> None:
        if self._work is None:
            inputs, name, code = ray.get(shared[0])
            self._code = tempfile.TemporaryDirectory(prefix="msvr-code-")
            install_code(code, Path(self._code.name))
            features = next(features for features in inputs.features.values() if features.name == name)
            features.network(inputs)
            self._work = features, inputs

    def compute(self, shared: list[Any], piece: Piece) -> tuple[Piece, np.ndarray]:
        self.ready(shared)
        features, inputs = self._work
        return piece, features.compute(inputs, piece, assigned_device())


def compute(
    features: Features, inputs: Inputs, cluster: Cluster, code: Mapping[str, Any], should_stop: Callable[[], bool]
) -> Iterator[tuple[Piece, np.ndarray]]:
    """Yield each piece of rows with its features, in any order.

    A worker gets a piece only once it runs, so one that waits for a node holds nothing up.
    """
    waiting = deque(features.pieces(inputs))
    shared = [ray.put((inputs, features.name, code))]
    needs: dict[str, Any] = {
        "num_cpus": cluster.cpu,
        "num_gpus": cluster.gpu,
        "max_restarts": DEATHS,
        "max_task_retries": DEATHS,
    }
    remote: Any = ray.remote(**needs)(Backbone)
    actors = [remote.remote() for _ in range(min(cluster.workers(), len(waiting)))]
    asked = {actor.ready.remote(shared): actor for actor in actors}
    left, working = len(waiting), False
    try:
        while left and not should_stop():
            cluster.watch(working=working)
            for answer in ray.wait(list(asked), timeout=0.1)[0]:
                actor, result = asked.pop(answer), ray.get(answer)
                working = True
                if waiting:
                    asked[actor.compute.remote(shared, waiting.popleft())] = actor
                if result:  # the answer to `ready` is None
                    left -= 1
                    yield result
    except RayTaskError as error:
        raise StudyError(f"the frozen backbone failed: {cause(error)}") from None
    finally:
        for actor in actors:
            ray.kill(actor)

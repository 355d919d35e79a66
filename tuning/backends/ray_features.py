"""Spreads a frozen backbone's pass over a cluster's workers."""

import tempfile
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
    def __init__(self, inputs: Inputs, name: str, code: Mapping[str, Any]) -> None:
        self.inputs, self._code = inputs, tempfile.TemporaryDirectory(prefix="msvr-code-")
        self.features = next(features for features in inputs.features.values() if features.name == name)
        install_code(code, Path(self._code.name))

    def ready(self) -> None:
        self.features.network(self.inputs)

    def compute(self, piece: Piece) -> tuple[Piece, np.ndarray]:
        return piece, self.features.compute(self.inputs, piece, assigned_device())


def compute(
    features: Features, inputs: Inputs, cluster: Cluster, code: Mapping[str, Any], should_stop: Callable[[], bool]
) -> Iterator[tuple[Piece, np.ndarray]]:
    """A worker gets a piece only once it runs, so one that waits for a node holds nothing up."""
    waiting, shared = features.pieces(inputs)[::-1], ray.put(inputs)
    needs: dict[str, Any] = {
        "num_cpus": cluster.cpu,
        "num_gpus": cluster.gpu,
        "max_restarts": DEATHS,
        "max_task_retries": DEATHS,
    }
    remote: Any = ray.remote(**needs)(Backbone)
    actors = [remote.remote(shared, features.name, code) for _ in range(min(cluster.workers(), len(waiting)))]
    asked = {actor.ready.remote(): actor for actor in actors}
    left, working = len(waiting), False
    try:
        while left and not should_stop():
            cluster.watch(working=working)
            for answer in ray.wait(list(asked), timeout=0.1)[0]:
                actor, result, working = asked.pop(answer), ray.get(answer), True
                if waiting:
                    asked[actor.compute.remote(waiting.pop())] = actor
                if result:
                    left -= 1
                    yield result
    except RayTaskError as error:
        raise StudyError(f"the frozen backbone failed: {cause(error)}") from None
    finally:
        for actor in actors:
            ray.kill(actor)

"""The executor that trains packs on Ray. Importing this module does not import Ray."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from ..config import Job, Study
from ..training import user_code
from ..training.features import Features, Piece
from ..training.inputs import Inputs
from . import cluster
from .dispatcher import Dispatcher


class OnRay:
    """Trains on a connected Ray.

    The user's code travels to the workers: `sources` are modules, and `functions` those of a notebook, pickled.
    Image files do not, so every node that can run a trial must be able to read `files`.
    """

    def __init__(
        self, ray_cluster: cluster.Cluster, sources: Mapping[str, bytes], functions: bytes, files: list[str]
    ) -> None:
        self.cluster, self.code, self._files = ray_cluster, {"sources": sources, "functions": functions}, files

    def gpu_bytes(self, should_stop: Callable[[], bool]) -> int | None:
        share = self.cluster.gpu_bytes(should_stop)
        self.cluster.check_files(self._files)  # only now is it known whether nodes without a GPU run trials
        return share

    def compute(
        self, features: Features, inputs: Inputs, should_stop: Callable[[], bool]
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        from . import ray_features

        return ray_features.compute(features, inputs, self.cluster, self.code, should_stop)

    def run(self, dispatcher: Dispatcher) -> None:
        from . import ray_tune

        ray_tune.run(dispatcher, self.cluster, self.code)


def pickled_functions(job: Job) -> bytes:
    """Pickle the job's functions that live in a notebook or script, so that other processes can have them."""
    cluster.prepare_environment()
    from ray import cloudpickle

    functions = user_code.in_memory(job)
    return user_code.pickled(" or ".join(functions), functions, cloudpickle.dumps)


@contextmanager
def connect(address: str | None, study: Study, inputs: Inputs) -> Iterator[OnRay]:
    # A function or a command comes with all its code in the workers' inputs.
    sources, functions = ({}, b"") if study.own_training else (user_code.gather(study), pickled_functions(study))
    with cluster.connect(address, study.resources) as ray_cluster:
        yield OnRay(ray_cluster, sources, functions, inputs.sample_paths())

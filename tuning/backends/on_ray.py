"""The executor that trains packs on Ray. Importing this module does not import Ray."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ..config import Study
from ..training import user_code
from . import cluster
from .dispatcher import Dispatcher


class OnRay:
    """`sources` are the user's modules, which travel to the workers."""

    def __init__(self, ray_cluster: cluster.Cluster, sources: Mapping[str, bytes]) -> None:
        self.cluster, self.sources = ray_cluster, sources

    def gpu_bytes(self, should_stop: Callable[[], bool]) -> int | None:
        return self.cluster.gpu_bytes(should_stop)

    def run(self, dispatcher: Dispatcher) -> None:
        from . import ray_tune

        ray_tune.run(dispatcher, self.cluster, self.sources)


@contextmanager
def connect(address: str | None, study: Study) -> Iterator[OnRay]:
    sources = user_code.gather(study)
    with cluster.connect(address, study.resources) as ray_cluster:
        yield OnRay(ray_cluster, sources)

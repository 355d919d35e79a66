"""Starts a local Ray or joins a cluster, and works out how many packs it can train at once."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .config import Resources
from .errors import InputError

#: Ray reads these as it is imported or started. What the user has set wins.
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray's hook breaks the workers
}


def prepare_environment() -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


@dataclass
class Cluster:
    """A connected Ray, and what each Tune trial asks of it."""

    cpu: float
    gpu: float
    limit: int | None

    def capacity(self) -> int:
        """How many packs fit on the nodes that are alive now."""
        import ray

        asked = {name: amount for name, amount in (("CPU", self.cpu), ("GPU", self.gpu)) if amount}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return sum(min(int(node.get(name, 0) / amount + 1e-6) for name, amount in asked.items()) for node in nodes)

    def workers(self) -> int:
        return self.limit or max(1, self.capacity())

    def gpu_bytes(self) -> int | None:
        """A trial's share of its GPU's memory, or None if it computes on the CPU."""
        if not self.gpu:
            return None
        import ray

        def memory() -> int:
            import torch

            return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0

        return int(ray.get(ray.remote(num_gpus=self.gpu, num_cpus=0)(memory).remote()) * self.gpu) or None


@contextmanager
def connect(address: str | None, resources: Resources) -> Iterator[Cluster]:
    """Use the Ray that the caller has started; else the one at `address` or RAY_ADDRESS; else start a local one."""
    prepare_environment()
    import ray

    own = not ray.is_initialized()
    try:
        if own:
            address = address or os.environ.get("RAY_ADDRESS") or "local"
            local = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, logging_level=logging.ERROR, **local)
        gpu = float("GPU" in ray.cluster_resources()) if resources.gpu == "auto" else resources.gpu
        cluster = Cluster(resources.cpu, gpu, resources.workers)
        if not cluster.capacity():
            raise InputError(f"no node has {cluster.cpu:g} CPUs and {gpu:g} GPUs for a trial; lower resources")
        yield cluster
    finally:
        if own:
            ray.shutdown()

"""The processes of one trial: Ray actors in the bundles of its placement group, joined by `torch.distributed`."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import OutOfMemoryError, RayError
from ray.util import get_current_placement_group, get_node_ip_address
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from torch.distributed import TCPStore

from ..config import Resources
from ..errors import cause
from ..training import process_group
from ..training.inputs import Inputs
from ..training.orders import Order, Outcome
from .ray_process import Process, assigned_device


def visible_gpus(places: Sequence[tuple[str, list[str]]]) -> list[list[str]]:
    """Return, for each process, all the team's GPUs on its node. `places` has each process's node and GPUs."""
    return [sorted({gpu for other, gpus in places if other == node for gpu in gpus}) for node, _ in places]


class TeamProcess(Process):
    """One of a trial's processes."""

    def __init__(self) -> None:
        """Leave the user's code for `begin`, since it may start CUDA, which then fixes the GPUs that it sees."""
        self._gpu_index = 0

    def place(self) -> tuple[str, list[str]]:
        return ray.get_runtime_context().get_node_id(), [str(gpu) for gpu in ray.get_gpu_ids()]

    def see(self, gpus: list[str]) -> None:
        """Show it these GPUs. Ray shows an actor only its own, but NCCL links two directly only if it sees both."""
        if gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
            self._gpu_index = gpus.index(str(ray.get_gpu_ids()[0]))
            if self.device().type == "cuda":
                torch.cuda.set_device(self._gpu_index)

    def device(self) -> torch.device:
        device = assigned_device()
        return torch.device("cuda", self._gpu_index) if device.type == "cuda" else device

    def begin(self, inputs: Inputs, code: Mapping[str, Any], folder: Path) -> None:
        super().__init__(inputs, code, folder)

    def open_store(self, minutes: float) -> tuple[str, int]:
        """Open the store where the processes find each other, and return its host and port."""
        host = get_node_ip_address()
        self.store = TCPStore(host, 0, is_master=True, timeout=timedelta(minutes=minutes), wait_for_workers=False)
        return host, self.store.port

    def join(self, address: tuple[str, int], rank: int, resources: Resources) -> None:
        store = self.store if rank == 0 else TCPStore(*address, timeout=timedelta(minutes=resources.wait_minutes))
        place = {"store": store, "rank": rank, "world_size": resources.processes}
        process_group.join(self.device(), resources.wait_minutes, **place)
        self.rank = rank


class Team:
    """Leads the processes of one trial, with the interface of a single `Process`.

    It computes nothing itself, so it notices at once when one of them dies. One that hangs is noticed by the others,
    whose wait for it has a limit.
    """

    def __init__(self, inputs: Inputs, code: Mapping[str, Any], folder: Path, resources: Resources) -> None:
        self._seconds = 60 * resources.wait_minutes
        group: Any = get_current_placement_group()
        shared, self.processes = ray.put(inputs), []
        for index, bundle in enumerate(group.bundle_specs):
            needs = {"num_cpus": bundle["CPU"], "num_gpus": bundle.get("GPU", 0)}
            remote: Any = ray.remote(**needs, scheduling_strategy=PlacementGroupSchedulingStrategy(group, index))(
                TeamProcess
            )
            self.processes.append(remote.remote())
        places = ray.get([process.place.remote() for process in self.processes], timeout=self._seconds)
        seen = [process.see.remote(gpus) for process, gpus in zip(self.processes, visible_gpus(places), strict=True)]
        ray.get(seen, timeout=self._seconds)
        begun = [process.begin.remote(shared, code, folder / str(rank)) for rank, process in enumerate(self.processes)]
        ray.get(begun, timeout=self._seconds)
        address = ray.get(self.processes[0].open_store.remote(resources.wait_minutes), timeout=self._seconds)
        joined = [process.join.remote(address, rank, resources) for rank, process in enumerate(self.processes)]
        ray.get(joined, timeout=self._seconds)

    def take(self, order: Order) -> None:
        for process in self.processes:
            process.take.remote(order)

    def keep(self, members: list[int]) -> None:
        for process in self.processes:
            process.keep.remote(members)

    def advance(self) -> Outcome:
        """Return the first process's outcome, or the first failure. That ends the team, since the rest is stuck."""
        answers = [process.advance.remote() for process in self.processes]
        waiting, patience = list(answers), None
        while waiting:
            ready, waiting = ray.wait(waiting, timeout=patience)
            try:
                outcome = ray.get(ready[0]) if ready else _lost("a process has not answered within wait_minutes")
            except OutOfMemoryError:
                outcome = _lost("Ray killed a process, since its node ran out of memory")
            except RayError as error:
                outcome = _lost(f"a process has died: {cause(error)}")
            if outcome.error is not None:
                self._end()
                return outcome
            patience = self._seconds
        outcomes: list[Outcome] = ray.get(answers)
        outcomes[0].node = ";".join(each.node for each in outcomes)
        outcomes[0].gpu = ";".join(each.gpu for each in outcomes)
        return outcomes[0]

    def _end(self) -> None:
        for process in self.processes:
            ray.kill(process)


def _lost(why: str) -> Outcome:
    return Outcome("", "", error=why, lost=True)

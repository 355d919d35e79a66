"""Starts a local Ray or joins a cluster, and works out how many packs it can train at once."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from ..config import Resources
from ..console import say
from ..errors import InputError, StudyError, cause
from ..training.devices import Gpu, usable_gpus
from . import ray_internals
from .address import NO_TOKEN, check_head

#: Ray reads these as it is imported or started. What the user has set wins.
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it takes SIGTERM for a crash, and aborts three seconds later
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray's hook breaks the workers
}
#: Seconds between looks at the cluster's size, and between lines that say what a study waits for.
LOOK_INTERVAL, NOTICE_INTERVAL = 2.0, 60.0
#: The seconds that a worker may take to start on a node that is there, before that counts as waiting.
STARTUP = 120.0


def prepare_environment() -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def room(node: Mapping[str, float], cpu: float, gpu: float) -> int:
    """Return how many workers fit on a node. A share of a GPU cannot span two."""
    by_cpu = int(node.get("CPU", 0) / cpu + 1e-6)
    if gpu > 1:
        return min(by_cpu, int(node.get("GPU", 0) // gpu))
    return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpu + 1e-6)) if gpu else by_cpu


def _amounts(cpu: float, gpu: float) -> str:
    return f"{cpu:g} CPU and {gpu:g} GPU"


def _too_small(where: str, nodes: list[dict[str, float]], cpu: float, gpu: float, processes: int) -> InputError:
    """Explain why a trial fits on none of these nodes. `where` comes before the most that any of them has."""
    if fit := sum(room(node, cpu, gpu) for node in nodes):
        return InputError(
            f"a trial asks for {processes} processes of {_amounts(cpu, gpu)}, but there is room for {fit}; "
            "lower resources.processes"
        )
    most = _amounts(*(max(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")))
    key = "gpu" if gpu and all(node.get("GPU", 0) < gpu for node in nodes) else "cpu"
    return InputError(f"a trial asks for {_amounts(cpu, gpu)}, but {where} {most}; lower resources.{key}")


def _nodes() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


class Cluster:
    """A connected Ray, and what each Tune trial asks of it. If the connection is our `own`, it ends with the study."""

    def __init__(self, resources: Resources, *, own: bool) -> None:
        nodes = _nodes()
        self.cpu, self.own, self._resources = resources.cpu, own, resources
        self.processes = resources.processes
        self.gpu = float(any(node.get("GPU") for node in nodes)) if resources.gpu == "auto" else resources.gpu
        self._grows = ray_internals.autoscales()
        self._capacity, self._next_look = 0, 0.0
        self._last_work, self._next_notice = time.monotonic(), 0.0
        if not self.capacity() and not self._grows:
            raise _too_small("the cluster's nodes have at most", nodes, self.cpu, self.gpu, self.processes)

    def capacity(self) -> int:
        """Return how many packs fit on the nodes that are alive."""
        if time.monotonic() >= self._next_look:
            self._capacity = sum(room(node, self.cpu, self.gpu) for node in _nodes()) // self.processes
            self._next_look = time.monotonic() + LOOK_INTERVAL
        return self._capacity

    def workers(self) -> int:
        """Return how many packs to run at once. Those that do not fit yet are the demand that an autoscaler sees."""
        fit, wanted = max(1, self.capacity()), self._resources.workers
        if wanted is None:
            return fit
        return wanted if self._grows else min(wanted, fit)

    def watch(self, *, working: bool) -> None:
        """Say what the study waits for while no worker is `working`, and give up in the end. Call it all the time."""
        now, minutes = time.monotonic(), self._resources.wait_minutes
        if working:
            self._last_work, self._next_notice = now, 0.0
            return
        waited = now - self._last_work - (STARTUP if self.capacity() else 0)
        wanted = f"a node with {_amounts(self.cpu, self.gpu)} free"
        if self.processes > 1:
            wanted += f", for each of {self.processes} processes"
        if waited > 60 * minutes:
            raise StudyError(
                f"waited {minutes:g} minutes for {wanted}; see `ray status`, or raise resources.wait_minutes. "
                "The same command goes on from here"
            )
        if waited > 0 and now >= self._next_notice:
            say(f"waiting for {wanted}, for up to {minutes - waited / 60:.2g} minutes more")
            self._next_notice = now + NOTICE_INTERVAL

    def check_files(self, paths: list[str]) -> None:
        """Refuse a cluster with a node that could run a trial, but cannot read these files."""
        if not paths:
            return
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        def unreadable() -> list[str]:
            return [path for path in paths if not os.access(path, os.R_OK)]

        nodes = [node for node in ray.nodes() if node["Alive"] and room(node["Resources"], self.cpu, self.gpu)]
        places: list[Any] = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        answers = ray.get([ray.remote(num_cpus=0, scheduling_strategy=place)(unreadable).remote() for place in places])
        for node, missing in zip(nodes, answers, strict=True):
            if missing:
                raise InputError(
                    f"the node {node['NodeManagerAddress']} cannot read {missing[0]}; images are not sent, so mount "
                    "or copy them to the same path on every node"
                )

    def gpu_bytes(self, stop: Callable[[], bool]) -> int | None:
        """Return a trial's share of its GPU's memory, or None if it computes on the CPU or `stop` ends the wait."""
        if not self.gpu or (found := self._probe_gpu(stop)) is None:
            return None
        self.watch(working=True)
        if not found.memory:
            say(f"note: {found.why_not or 'torch cannot use the GPU that Ray assigns, so trials compute on the CPU'}")
            if self._resources.gpu == "auto":  # or else each GPU would hold one worker, and most cores none
                self.gpu, self._next_look = 0.0, 0.0
        return int(found.memory * self.gpu) or None

    def _probe_gpu(self, stop: Callable[[], bool]) -> Gpu | None:
        """Run a kernel on the first GPU that is free. Return None if `stop` ends the wait."""
        import ray
        from ray.util import placement_group, remove_placement_group
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        def probe_there() -> Any:
            from msvr.tuning.training.devices import probe

            return probe()

        def first_ready(futures: list[Any]) -> Any:
            while not (ready := ray.wait(futures, timeout=0.1)[0]) and not stop():
                self.watch(working=False)
            return ready[0] if ready else None

        # With no node yet, a place for each worker, so that an autoscaler starts all the nodes at once.
        bundle = {"CPU": self.cpu, "GPU": self.gpu}
        places = [placement_group([bundle]) for _ in range(1 if self.capacity() else self.workers())]
        try:
            futures = [place.ready() for place in places]
            if (granted := first_ready(futures)) is None:
                return None
            there = PlacementGroupSchedulingStrategy(places[futures.index(granted)])
            task = ray.remote(num_cpus=self.cpu, num_gpus=self.gpu, scheduling_strategy=there)(probe_there)
            answer = first_ready([task.remote()])
            return None if answer is None else Gpu(*ray.get(answer))
        except ray.exceptions.RayTaskError as error:
            raise StudyError(f"a worker cannot use its GPU: {cause(error)}") from None
        finally:
            for place in places:
                remove_placement_group(place)


@contextmanager
def _process_group() -> Iterator[int | None]:
    """Give a process group for a local Ray, which ends with this context or with this process, however that dies.

    Ray's servers must stand apart from a signal to our own group, since a driver whose server dies hangs for a
    minute. And after a SIGKILL, Ray's agents would outlive the driver by a minute. Off Linux, Ray has its own way.
    """
    if sys.platform != "linux":
        yield None
        return
    with subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid


def _granted(cpus: float, gpus: int) -> dict[str, float]:
    """Limit what the machine has to what this process may use. Ray heeds neither its affinity nor SLURM."""
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    # A site need not enforce what SLURM grants.
    cpus = min(cpus, float(os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("SLURM_CPUS_PER_TASK") or cpus))
    if "SLURM_JOB_ID" in os.environ:
        shown = gpus if "CUDA_VISIBLE_DEVICES" in os.environ else 0
        gpus = min(gpus, int(os.environ.get("SLURM_GPUS_ON_NODE") or shown))
    return {"CPU": cpus, "GPU": gpus}


def _start(resources: Resources, group: int | None) -> None:
    import ray

    gpus, why_not = usable_gpus()
    if why_not:
        say(f"note: {why_not}")
    here = _granted(ray_internals.usable_cpus(), gpus)
    gpu = 0 if resources.gpu == "auto" else resources.gpu
    if room(here, resources.cpu, gpu) < resources.processes:
        raise _too_small("this machine has", [here], resources.cpu, gpu, resources.processes)
    try:  # Ray would also count GPUs that this build of torch cannot use
        with ray_internals.servers_in_group(group), ray_internals.fewer_servers():
            ray.init(
                "local",
                num_cpus=int(here["CPU"]),
                num_gpus=int(here["GPU"]),
                include_dashboard=False,
                logging_level=logging.ERROR,
                **ray_internals.short_folder(),
            )
    except Exception as error:  # after a slow start, Ray raises a bare Exception
        raise StudyError(f"Ray did not start ({cause(error)}); the same command goes on from here") from None


def _join(address: str) -> None:
    import ray

    if address == "auto":
        try:
            address = ray_internals.address_of_local_cluster()
        except (ConnectionError, ValueError):
            raise InputError("no Ray cluster runs on this machine; start one, or leave --address out") from None
    check_head(address)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise InputError(NO_TOKEN.format(address)) from None
    except Exception as error:  # Ray has no one type for this
        raise InputError(
            f"cannot join the Ray cluster at {address} ({' '.join(str(error.__cause__ or error).split())[:300]}); "
            "run this on one of its nodes, with its versions of Ray and Python, or use `msvr submit`"
        ) from None


@contextmanager
def connect(address: str | None, resources: Resources) -> Iterator[Cluster]:
    """Use the Ray that the caller has started; else the one at `address` or RAY_ADDRESS; else start a local one."""
    prepare_environment()
    import ray

    own = not ray.is_initialized()
    if address in (None, "auto"):
        address = os.environ.get("RAY_ADDRESS") or address
    # Ray prints its events, and whatever workers print, among the results.
    with redirect_stdout(sys.stderr), ExitStack() as cleanup:
        try:
            with ray_internals.own_sigterm_handler(), ray_internals.parameters_left_alone():
                if own and address and address != "local":
                    _join(address)
                elif own:
                    _start(resources, cleanup.enter_context(_process_group()))
            yield Cluster(resources, own=own)
        except ray.exceptions.RayError as error:
            raise StudyError(f"lost the Ray cluster ({cause(error)}); the same command goes on from here") from None
        finally:
            if own:
                ray.shutdown()

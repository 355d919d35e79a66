"""A process that Ray has started for trials: it has the user's code, and trains one order after another."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle

from ..config import functions
from ..training import user_code
from ..training.orders import Order, Outcome

if TYPE_CHECKING:  # a process that only starts the user's code never imports torch
    import torch


def assigned_device() -> "torch.device":
    """Return the GPU that Ray gave this process, or else the CPU. It sees no other, unless it is a `TeamProcess`."""
    from ..training.devices import pick_device

    return pick_device("auto" if ray.is_initialized() and ray.get_gpu_ids() else "cpu")


def install_code(code: Mapping[str, Any], folder: Path) -> None:
    """Make the user's modules and functions, as the driver has sent them, available in this process."""
    user_code.install(code["sources"], folder)
    functions.registered.update(cloudpickle.loads(code["functions"]))  # they may use those modules


class Process:
    """Holds the inputs, and the worker of the current order."""

    #: Its place among the processes of a trial that has several.
    rank: int | None = None

    def __init__(self, inputs: Any, code: Mapping[str, Any], folder: Path) -> None:
        if (here := version("msvr-tune")) != code["version"]:
            raise RuntimeError(f"the node has msvr-tune {here}, and the driver has {code['version']}")
        if not ray.get_gpu_ids():  # Ray would leave them all visible
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._inputs, self._orders, self._is_isolated = inputs, 0, code["is_isolated"]
        if not self._is_isolated:
            install_code(code, folder)
            inputs.check_readable()

    def device(self) -> "torch.device":
        return assigned_device()

    def take(self, order: Order) -> None:
        node, gpus = ray.get_runtime_context().get_node_id()[:12], ",".join(map(str, ray.get_gpu_ids()))
        device = None if self._is_isolated else self.device()
        self._worker = order.worker(order, self._inputs, device, node, gpus, self.rank)
        self._orders += 1

    def keep(self, members: list[int]) -> None:
        self._worker.keep(members)

    def advance(self) -> Outcome:
        outcome = self._worker.advance()
        outcome.reused = self._orders > 1
        return outcome

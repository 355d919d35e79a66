"""The Tune trainable that a study runs: a `Worker` in a Ray actor."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
import torch
from ray import cloudpickle
from ray.tune import Trainable

from ..config import functions
from ..training import user_code
from ..training.devices import pick_device
from ..training.worker import Outcome, Worker


@dataclass(repr=False)
class Delivery:
    """An outcome, and the handle through which the driver drops members."""

    outcome: Outcome | None
    actor: Any

    def take(self) -> tuple[Outcome, Any]:
        """Tune keeps every trial's last result for good, so this one is emptied."""
        assert self.outcome
        taken, self.outcome, self.actor = (self.outcome, self.actor), None, None
        return taken


def assigned_device() -> torch.device:
    """The GPU that Ray gave this trial, which is the only one that it sees; or else the CPU."""
    return pick_device("auto" if ray.is_initialized() and ray.get_gpu_ids() else "cpu")


def install_code(code: Mapping[str, Any], folder: Path) -> None:
    user_code.install(code["sources"], folder)
    functions.registered.update(cloudpickle.loads(code["functions"]))  # they may use those modules


class PackTrainable(Trainable):
    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        if (here := version("msvr-tune")) != shared["version"]:
            raise RuntimeError(f"the node has msvr-tune {here}, and the driver has {shared['version']}")
        self.inputs = shared["inputs"]
        install_code(shared, Path(self.logdir) / "code")
        self.inputs.check_readable()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        node, gpus = ray.get_runtime_context().get_node_id()[:12], ",".join(map(str, ray.get_gpu_ids()))
        self.worker = Worker(new_config["order"], self.inputs, assigned_device(), node, gpus)
        return True

    def keep(self, members: list[int]) -> None:
        self.worker.keep(members)

    def step(self) -> dict[str, Any]:
        return {"delivery": Delivery(self.worker.advance(), ray.get_runtime_context().current_actor)}

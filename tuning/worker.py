"""The trainable as a study uses it: it carries a pack, and hands all that it makes to the driver.

Only the driver writes results, so the nodes need no shared disk.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
import torch

from . import user_code
from .config import RunConfig, Shape
from .errors import InputError, describe
from .problems import Inputs
from .trainables import MSVRTrainable
from .training import Evaluation, Training

#: A checkpoint is taken at an evaluation, once this much work would be lost without it...
CHECKPOINT_SECONDS = 1.0
#: ...and no more often than keeps a worker's traffic below this many bytes a second.
CHECKPOINT_RATE = 4e6


@dataclass(repr=False)
class Order:
    """A pack to train."""

    runs: dict[int, dict[str, Any]]
    shapes: list[Shape]
    checkpoint: bytes | None = None
    #: Score the test split at the end. Otherwise send the weights.
    test: bool = False


@dataclass(repr=False)
class Outcome:
    """What one iteration of a pack gave."""

    node: str = ""
    gpu: str = ""
    began: float = field(default_factory=time.time)
    ended: float = 0.0
    evaluation: int = 0
    members: dict[int, Evaluation] = field(default_factory=dict)
    finished: bool = False
    checkpoint: bytes | None = None
    weights: dict[int, bytes] = field(default_factory=dict)
    tests: dict[int, float | None] = field(default_factory=dict)
    error: str | None = None
    out_of_memory: bool = False
    #: The handle through which the driver drops members.
    actor: Any = None

    def fill(self, training: Training, *, test: bool) -> None:
        """Train up to the next evaluation. At the last one, add the test scores or else the weights."""
        self.members = training.advance()
        self.evaluation, self.finished = training.done, training.finished
        if training.finished and test:
            self.tests = {member: training.test(member) for member in training.members}
        elif training.finished:
            self.weights = {member: training.weights(member) for member in training.members}

    def release(self) -> None:
        """Tune keeps every trial's last result for good, so this one is emptied once it is recorded."""
        self.members, self.weights, self.checkpoint, self.actor = {}, {}, None, None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


class PackTrainable(MSVRTrainable):
    """Reports an exception as an outcome and does not raise it, so that the actor lives on for the next pack."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        if (here := version("msvr-tune")) != shared["version"]:
            raise RuntimeError(f"the node has msvr-tune {here}, and the driver has {shared['version']}")
        self.inputs: Inputs = shared["inputs"]
        user_code.install(shared["sources"], Path(self.logdir) / "code")
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.order: Order = new_config["order"]
        vars(self).pop("training", None)
        self.saved_at = time.monotonic()
        return True

    def keep(self, members: list[int]) -> None:
        self.training.keep(members)

    def step(self) -> dict[str, Any]:
        context = ray.get_runtime_context()
        gpus = ",".join(map(str, ray.get_gpu_ids()))
        outcome = Outcome(node=context.get_node_id()[:12], gpu=gpus, actor=context.current_actor)
        try:
            self._advance(outcome)
        except Exception as error:
            outcome.error, outcome.out_of_memory = describe(error), is_out_of_memory(error)
            vars(self).pop("training", None)
        if outcome.out_of_memory:
            torch.cuda.empty_cache()
        outcome.ended = time.time()
        return {"outcome": outcome}

    def _advance(self, outcome: Outcome) -> None:
        order = self.order
        if not hasattr(self, "training"):
            runs = {number: RunConfig.model_validate(run) for number, run in order.runs.items()}
            self.begin(runs, self.inputs, order.shapes)
            with suppress(InputError):  # without a readable checkpoint, the run repeats itself from its start
                if order.checkpoint:
                    self.training.restore(order.checkpoint)
            order.checkpoint = None
        training = self.training
        outcome.fill(training, test=order.test)
        due = self.saved_at + max(CHECKPOINT_SECONDS, training.state_bytes / CHECKPOINT_RATE)
        if not training.finished and time.monotonic() > due:
            outcome.checkpoint, self.saved_at = training.checkpoint(), time.monotonic()

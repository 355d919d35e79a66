"""What a driver and a worker say to each other. A worker that only starts the user's code needs no torch for it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ..config import Shape
from ..storage.folder import Mark

if TYPE_CHECKING:
    from msvr.algorithms.scoring.held_out import Assessment

#: A checkpoint is taken at an evaluation, once this much work would be lost without it...
CHECKPOINT_SECONDS = 1.0
#: ...and no more often than keeps a worker's traffic below this many bytes a second.
CHECKPOINT_RATE = 4e6


@dataclass
class Evaluation:
    """The result of one member at one evaluation. `value` is None if it has diverged."""

    value: float | None = None
    #: A row of steps.parquet for each shape.
    rows: list[dict[str, Any]] = field(default_factory=list)
    #: The samples at which its stages end, at the first shape.
    stage_ends: list[int] = field(default_factory=list)
    #: η, α and β at its first step, at the first shape.
    first_rates: list[float] = field(default_factory=list)

    @property
    def plan(self) -> dict[str, Any]:
        """The stage ends and the first rates, as columns of trials.parquet."""
        rates = {f"first_{name}": rate for name, rate in zip(("lr", "alpha", "beta"), self.first_rates, strict=False)}
        return {"stage_ends": self.stage_ends, **rates}


@dataclass(repr=False)
class Order:
    """A pack to train."""

    #: Builds what trains it, from the order, the inputs, the device, the node's and the GPU's names, and the rank.
    worker: Callable[..., "PackWorker"]
    pack: int
    runs: dict[int, dict[str, Any]]
    shapes: list[Shape]
    checkpoint: bytes | None = None
    #: Score the test split at the end. Otherwise send the weights.
    test: bool = False
    #: For the user's own code: its folder within the study's, and how a worker can tell that it sees the study's.
    folder: str = ""
    study_folder: Mark | None = None


@dataclass(repr=False)
class Outcome:
    """All that a pack has produced on its way to one evaluation."""

    node: str
    gpu: str
    began: float = field(default_factory=time.time)
    ended: float = 0.0
    #: The seconds of its steps and its evaluation. Starting a process and building the model are not in them.
    busy: float = 0.0
    #: The processor's time for the same, over all threads.
    cpu_seconds: float = 0.0
    evaluation: int = 0
    #: It is empty if the work has only ended, after an evaluation that was reported before; or if there is no news.
    members: dict[int, Evaluation] = field(default_factory=dict)
    finished: bool = False
    checkpoint: bytes | None = None
    weights: dict[int, bytes] = field(default_factory=dict)
    tests: dict[int, "Assessment | None"] = field(default_factory=dict)
    error: str | None = None
    out_of_memory: bool = False
    #: Whether the error may have left the worker's process unfit for more work, so that it is replaced.
    spoiled: bool = False
    #: Whether that process has trained other packs, which may be the real cause.
    reused: bool = False
    #: The error is only that another process of the trial is gone.
    lost: bool = False
    #: If it ran out of memory, the `micro_batch` that could be tried next.
    micro_batch: int | None = None
    notes: list[str] = field(default_factory=list)
    #: The user's code still runs. If its trial has ended, the worker must be told, and asked until that is over.
    alive: bool = False
    #: The error says that the user's code cannot report its metric, whatever its settings.
    silent: bool = False
    #: From a worker that does not see the study's folder: files to write there, and what to add to logs, by name.
    files: dict[str, bytes] = field(default_factory=dict)
    logs: dict[str, bytes] = field(default_factory=dict)

    def results_of(self, member: int) -> dict[str, Any]:
        """Return the fields that a member's `Trial` gets if it ends here."""
        results: dict[str, Any] = {}
        if evaluation := self.members.get(member):
            results |= {"stage_ends": evaluation.stage_ends, "first_rates": evaluation.first_rates}
        if test := self.tests.get(member):
            results |= {"test": test.score, "resamples": test.resamples}
        return results


class PackWorker(Protocol):
    """Trains one order. It reports an exception as an outcome, so that its process lives on for the next pack."""

    def advance(self) -> Outcome:
        """Train up to the next evaluation. While it is `alive`, an outcome may also come without one."""

    def keep(self, members: list[int]) -> None:
        """Drop all members but these."""

"""The interface of a workload: what a study trains. How its settings are searched is the strategy's matter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from ..config import Study
from ..record.trial import Trial
from ..storage.folder import Folder
from ..storage.tensors import is_intact
from ..training.inputs import Inputs
from ..training.orders import PackWorker
from .results import Results
from .sizes import Sizes
from .space import Space


class Workload(ABC):
    """A space, a worker, the record's columns, and the run at other sizes. Building one checks the study."""

    #: What study.yaml has under `record.workload`.
    name: ClassVar[str]
    #: Builds what trains an order; see `Order.worker`. It travels to the workers, so it must be importable there.
    worker: Callable[..., PackWorker]
    #: Whether a worker sends the weights of a complete trial, so that the folder can keep those of the best.
    has_weights: ClassVar[bool] = False
    #: Whether a worker runs each trial as a child process. It then keeps the trial's time limit and ends it by itself.
    #: Such a trial need not repeat itself exactly, so a second attempt's evaluations replace those of the first.
    is_isolated: ClassVar[bool] = False

    def __init__(self, study: Study, inputs: Inputs) -> None:
        self.inputs = inputs
        self.space = self.space_of(study)

    @staticmethod
    @abstractmethod
    def takes(study: Study) -> bool:
        """Tell whether a study file asks for this workload."""

    @staticmethod
    def with_defaults(study: Study) -> Study:
        """Fill in the defaults that must be known before the data is read."""
        return study

    @abstractmethod
    def space_of(self, study: Study) -> Space:
        """Build the space of this study, or of a smaller version of it."""

    def worker_inputs(self) -> Any:
        """Return what every worker gets once, beside its orders."""
        return self.inputs

    def code_digests(self) -> Mapping[str, str]:
        """Return the digest of each file of the user's code that the scores depend on, by its name."""
        return {}

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise a `StudyError` if a trial that began now would not run what the study began with."""

    def why_it_died(self, cause: str, trial: Trial, folder: Folder) -> str:
        """Return the error of a trial whose process has been lost too often, given the cause of the last loss."""
        return cause

    def usable_checkpoint(self, content: bytes) -> bytes | None:
        """Return a stored checkpoint as a worker takes it, or None if it is damaged."""
        return content if is_intact(content) else None

    def results(self, folder: Folder) -> Results:
        return Results(self.space, folder)

    def sizes(self) -> Sizes:
        """Build the versions of the run that the study's `ladder` asks for."""
        return Sizes.of_fixed_settings(self.space, self.space_of)

    def side_of(self, trial: Trial) -> bool | None:
        """Tell whether a trial's model is the baseline's. Return None if the workload has no baseline."""
        return None

    def name_of(self, trial: Trial) -> str:
        """Say in a word or two what earned a trial's value."""
        return trial.arm

    def why_incomparable(self, key: str) -> str | None:
        """Say why a change of this setting in `space` would make scores incomparable. Return None if it would not."""
        return None

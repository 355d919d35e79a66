"""What a search needs to know of any space: which settings a trial has, and what each may be."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msvr.algorithms.scoring.held_out import Rarest

from ..config import Study
from ..config.domains import Range, middle
from ..config.scales import Scale
from ..storage.trial import Trial
from ..training.inputs import Inputs
from .points import Point


class Group(NamedTuple):
    """Settings that are drawn together. Optuna knows them under the prefix, so each branch learns its own."""

    prefix: str
    keys: list[str]


class BaseSpace(ABC):
    """Where a method has a body, that is the answer for a space with one branch and no packs."""

    study: Study
    metric: str
    mode: str
    scale: Scale
    #: How long a trial trains, in words.
    length: str
    #: Which evaluation is a trial's value: "best" or "last".
    keep: str
    #: A point is drawn a group at a time. Each function gets the settings of the groups before it.
    groups: Sequence[Callable[[Point], Group]]
    #: The settings whose names begin so mean much the same in all branches, which learn them from one another.
    pooled: tuple[str, ...] = ()

    def __init__(self, study: Study, inputs: Inputs) -> None:
        self.study, self.inputs, self.edition = study, inputs, study.defaults
        #: The domains that the user wrote, without the default ones.
        self.written = study.space

    @abstractmethod
    def domain(self, key: str, point: Point) -> Any:
        """What a setting may be, given those drawn before it."""

    @abstractmethod
    def run_config(self, point: Point) -> dict[str, Any]:
        """What a worker needs to train this point."""

    @abstractmethod
    def filled(self, trials: int) -> Study:
        """The study with its defaults written out."""

    @abstractmethod
    def is_free(self, key: str) -> bool:
        """Whether any value of this setting can run, so that one to try first may lie outside its domain."""

    @abstractmethod
    def is_limit(self, key: str, side: str, end: float) -> bool:
        """Whether a range's "low" or "high" end could go no further."""

    def lists(self) -> dict[str, Any]:
        """The settings that `compare` can take its rivals from, with their choices."""
        return {key: domain for key, domain in self.study.space.items() if not isinstance(domain, Range)}

    def heads(self) -> Iterator[Point]:
        """Every branch of the space, by the settings that decide which others there are."""
        yield {}

    def acts(self, key: str, point: Point) -> bool:
        return True

    def is_baseline(self, point: Point) -> bool:
        return False

    def is_linear(self, point: Point) -> bool:
        return False

    def passes(self, point: Point) -> int:
        """The cost of a step, by which slow methods get fewer trials."""
        return 1

    def pack_key(self, point: Point) -> Point:
        """The settings that the members of a pack have in common."""
        return point

    def largest_pack(self) -> int:
        return 1

    def rarest_in_test(self) -> Rarest | None:
        return None

    def go_on_from(self, trials: Sequence[Trial]) -> None:  # noqa: B027
        """Take over what must stay as it was for these earlier trials."""

    def domains_at(self, point: Point) -> dict[str, Any]:
        """The settings of a whole point's branch. A trial from before the space changed may have others."""
        return {key: self.domain(key, point) for group in self.groups for key in group(point).keys}

    def build(self, choose: Callable[[str, Any], Any]) -> Point:
        """The point whose every setting is `choose(key, domain)`."""
        point: Point = {}
        for group in self.groups:
            point |= {key: choose(key, self.domain(key, point)) for key in group(point).keys}
        return point

    def centre(self, pinned: Point) -> Point:
        """The point in the middle of the space, but for these settings."""
        return pinned | self.build(lambda key, domain: pinned[key] if key in pinned else middle(key, domain))

    def domains(self) -> Iterator[tuple[str, Any]]:
        """Every setting with its domain, once for each branch of the space."""
        for point in self.heads():
            yield from self.domains_at(point).items()

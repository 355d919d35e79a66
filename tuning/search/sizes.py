"""A workload at several sizes, for a ladder: its cheaper versions, and what is known of its settings beforehand."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..config import Study, rungs
from ..config.domains import Range, extremes, is_positive_number, varies
from ..config.scaling import Exponents, Size
from ..errors import InputError
from ..record.trial import Trial
from .space import Point, Space

#: A stand-in must do with this share of the full size's work.
CHEAPER = 0.95
#: The names that people give to a step size.
STEP_SIZE = re.compile(r"(^|[._-])(lr|learning[_-]?rate|step[_-]?size|eta)($|[._-])", re.IGNORECASE)


class Version(NamedTuple):
    """The run at one size."""

    space: Space
    #: Its size in words.
    label: str
    #: A trial's work, as a share of the full size's: by `budget.cost`, or else by a rough count.
    work: float
    #: Gives the size at which a point's settings hold.
    size: Callable[[Point], Size]


def stated_work(cost: Mapping[str, float], size: Size, full: Size) -> float:
    """Return the work of a run as a share of the full size's, given the power of each size."""
    return math.prod((size[axis] / full[axis]) ** cost.get(axis, 0) for axis in size)


class Sizes:
    """The versions of a run. It knows the settings only by name; a workload that knows more subclasses it."""

    #: What makes a version cheaper, for the error about one that is not.
    how_to_shrink = "give it smaller numbers"
    #: The metric's value without any training, by which a run is seen to have collapsed.
    untrained_value: float | None = None

    def __init__(self, stand_ins: Sequence[Version], full: Version) -> None:
        for number, version in enumerate(stand_ins):
            if version.work > CHEAPER:
                way_out = (
                    "budget.cost must name a size that it lowers"
                    if full.space.study.budget.cost
                    else self.how_to_shrink
                )
                raise InputError(
                    f"rung {number} of the ladder ({version.label}) is no cheaper than the full size: it has about "
                    f"{version.work:.2g} times the work; {way_out}"
                )
        #: From the cheapest to the full size.
        self.versions = [*sorted(stand_ins, key=lambda version: version.work), full]
        self._goal = full.space.goal

    @classmethod
    def of_fixed_settings(cls, full: Space, space_of: Callable[[Study], Space]) -> "Sizes":
        """Build the versions whose sizes are settings that `space` fixes. By default, work is the product of those."""
        study = full.study
        full_size = {key: full.written[key] for key in rungs.sizes_in(study.ladder)}
        cost = study.budget.cost or dict.fromkeys(full_size, 1)

        def version(size: Size) -> Version:
            starts = [{k: x for k, x in start.items() if k not in size} for start in study.search.start]
            search = study.search.model_copy(update={"start": starts})
            smaller = study.model_copy(update={"space": full.nested.with_values(size), "search": search})
            label = ", ".join(f"{key} {value:,.12g}" for key, value in size.items())
            work = stated_work(cost, size, full_size)
            return Version(full if size is full_size else space_of(smaller), label, work, lambda point: size)

        listed = study.ladder if isinstance(study.ladder, list) else rungs.shrunk(study.ladder, full_size, cost)
        sizes = [full_size | rung for rung in listed]
        return cls([version(size) for n, size in enumerate(sizes) if size not in sizes[:n]], version(full_size))

    def decides_size(self, key: str) -> bool:
        """Tell whether a change of this setting in `space` would change the versions' sizes."""
        return key in self.versions[-1].size({})

    def loss(self, value: float | None) -> float:
        """Return the metric on the scale on which a ladder's model takes it. Less is better."""
        return self._goal.scaled_loss(value)

    @cached_property
    def step_sizes(self) -> list[str]:
        """The settings to lower after a run has gone wrong: those named like a step size, or the first log range."""
        domains = {key: domain for key, domain in self.versions[-1].space.domains() if varies(domain)}
        ranges = [key for key, x in domains.items() if isinstance(x, Range) and x.log and not x.is_whole(key)]
        return [key for key in domains if STEP_SIZE.search(key) and _is_positive(domains[key])] or ranges[:1]

    @cached_property
    def batches(self) -> list[str]:
        """The settings to lower after a run has lacked memory."""
        domains = self.versions[-1].space.domains()
        return [key for key, domain in domains if "batch" in key.lower() and varies(domain) and _is_positive(domain)]

    def priors(self, point: Point) -> Exponents:
        """Return the powers that theory expects, for the settings of which it knows."""
        return {}

    def shift(self, key: str, choice: str) -> float:
        """Return by how many e-folds a choice, given as JSON, may move the best values of the numeric settings.

        A named one, such as another optimiser, may move them.
        """
        return 1.0 if isinstance(json.loads(choice), str | dict) else 0.0

    def probe(self) -> tuple[Point, dict[str, Any]] | None:
        """Return the point and the config of a run whose first two evaluations time the full size, if there is one."""
        return None

    def seconds_of_full_run(self, probe: Trial, seconds_of: Callable[[Mapping[str, Any]], float]) -> float:
        """Work out the seconds of a whole run of the full size from its probe. `seconds_of` times an evaluation."""
        raise NotImplementedError

    def with_scaling(
        self,
        config: dict[str, Any],
        point: Point,
        exponents: Exponents,
        at_prior: Mapping[str, Sequence[str]],
        measured: Mapping[str, tuple[float, float]],
    ) -> dict[str, Any]:
        """Return a point's exported config with what the ladder has fitted, if such a config can be moved by that."""
        return config


def _is_positive(domain: Any) -> bool:
    return all(map(is_positive_number, extremes(domain)))

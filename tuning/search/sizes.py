"""A workload at several sizes, for a ladder: its cheaper versions, and how its settings follow the size."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ..config import Study
from ..config.domains import Range, holds, middle
from ..config.scaling import Exponents, Size
from ..errors import InputError
from ..record.trial import Trial
from .space import Point, Space

#: A version must do with this share of the next one's work.
CHEAPER = 0.95


class Version(NamedTuple):
    """The run at one size."""

    space: Space
    #: Its size in words.
    label: str
    #: A rough count of a trial's work, as a share of the full size's.
    work: float
    #: Gives the size at which a point's settings hold.
    size: Callable[[Point], Size]


class Sizes:
    """The versions of a run, and what is known of its settings before any trial.

    This class knows nothing of what the settings mean. A workload that knows more subclasses it.
    """

    #: Trials that agree in these settings have their best values of the others in the same place.
    alike: tuple[str, ...] = ()
    #: The best trial for each choice of these settings may be carried up to the next size.
    branching: tuple[str, ...] = ()
    #: The metric's value for a perfect result, if it has one.
    perfect_value: float | None = None
    #: What makes a version cheaper, for the error about one that is not.
    how_to_shrink = "give each smaller numbers"

    def __init__(self, versions: Sequence[Version]) -> None:
        """`versions` run from the smallest to the full size."""
        self.versions = versions
        for number, (version, following) in enumerate(pairwise(versions)):
            if version.work > CHEAPER * following.work:
                other = "the full size" if following is versions[-1] else f"rung {number + 1}"
                raise InputError(
                    f"rung {number} of the ladder ({version.label}) is no cheaper than {other}: it has about "
                    f"{version.work / following.work:.2g} times the work. List the smallest first, and "
                    + self.how_to_shrink
                )

    @classmethod
    def as_listed(cls, full: Space, space_of: Callable[[Study], Space]) -> "Sizes":
        """Build the versions that `ladder` lists, whose work is taken to be the product of their sizes."""
        study = full.study
        assert isinstance(study.ladder, list)
        full_size = {key: full.written[key] for rung in study.ladder for key in rung}

        def version(size: Size) -> Version:
            starts = [{k: x for k, x in start.items() if k not in size} for start in study.search.start]
            search = study.search.model_copy(update={"start": starts})
            smaller = study.model_copy(update={"space": full.nested.with_values(size), "search": search})
            label = ", ".join(f"{key} {value:g}" for key, value in size.items())
            work = math.prod(size[key] / full_size[key] for key in size)
            return Version(full if size is full_size else space_of(smaller), label, work, lambda point: size)

        return cls([*(version(full_size | rung) for rung in study.ladder), version(full_size)])

    def decides_size(self, key: str) -> bool:
        """Tell whether a change of this setting in `space` would change the versions' sizes."""
        return key in self.versions[-1].size({})

    def priors(self, point: Point) -> Exponents:
        """Return the expected power of each size, for every setting that follows the size. The step size is first.

        Here those are the logarithmic ranges of fractions that every trial has. They are expected to stay put.
        """
        full = self.versions[-1]
        ranges = [(key, domain) for key, domain in full.space.domains_at({}).items() if isinstance(domain, Range)]
        scaled = [key for key, domain in ranges if domain.log and not (domain.is_whole(key) or domain.step)]
        return {key: dict.fromkeys(full.size(point), 0.0) for key in sorted(scaled, key=lambda key: key != "lr")}

    def bounded(self, key: str, value: float) -> float:
        """Bring a forecast value within what the setting can be, and round it so that a config stays readable."""
        return float(f"{value:.4g}")

    def options(self, point: Point) -> list[str]:
        """Return the settings that do not follow the size, and whose neighbouring values are worth a trial."""
        priors = self.priors(point)
        return [key for key in point if key not in priors]

    def carried(self, point: Point, source: Space, target: Space) -> Point:
        """Return a point of one version as a point of another, before any setting has followed the size."""
        return target.build(lambda key, d: point[key] if key in point and holds(d, point[key]) else middle(key, d))

    def untrained_value(self) -> float | None:
        """Return the metric's value without any training, by which a run is seen to have collapsed."""
        return None

    def probe(self) -> tuple[Point, dict[str, Any]] | None:
        """Return the point and the config of a run whose first two evaluations time the full size, if there is one."""
        return None

    def seconds_of_full_run(self, probe: Trial) -> float:
        """Work out the seconds of a whole run of the full size from its probe."""
        raise NotImplementedError

    def with_scaling(self, config: dict[str, Any], scaling: Mapping[str, Any]) -> dict[str, Any]:
        """Return an exported config with what the ladder has fitted, if such a config can be moved by that."""
        return config

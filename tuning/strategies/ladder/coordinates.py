"""Turns a ladder's settings into the numbers that its model takes, and back."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...config.domains import Range, extremes, varies
from ...search.space import Point, Space

#: A range offers so many values.
VALUES = 129
#: No range is less wide than this, in the unit of its coordinate. The model's priors then suit narrow ranges too.
LEAST_WIDTH = 4


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


@dataclass(frozen=True)
class Coordinate:
    """A numeric setting. A positive one is measured by its logarithm, and follows a power of each size."""

    key: str
    is_positive: bool
    unit: float

    def place(self, value: Any) -> float:
        """Return where a value lies. It is NaN for a setting that does not apply."""
        if not _is_number(value) or (self.is_positive and value <= 0):
            return math.nan
        return float((math.log(value) if self.is_positive else value) / self.unit)

    def value(self, place: float) -> float:
        return math.exp(place * self.unit) if self.is_positive else place * self.unit

    def offered(self, domain: Any) -> list[Any]:
        """Return the values that a trial may have, from the least up. They are short, so that configs stay readable."""
        if not isinstance(domain, Range):
            return sorted(extremes(domain))
        low, high = extremes(domain)
        digits = 3 + max(0, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low) / 1.5))) if low < high else 17
        places = np.linspace(self.place(low), self.place(high), VALUES)[1:-1]
        return sorted({low, high, *(domain.rounded(self.key, float(f"{self.value(x):.{digits}g}")) for x in places)})


class Coordinates:
    """The searched settings of a space. Ranges and lists of positive numbers are *numeric*; all others are choices.

    Only the choices that one of the `points` has are known. The settings named in `first` come first.
    """

    def __init__(self, space: Space, points: Iterable[Point], first: Sequence[str] = ()) -> None:
        domains: dict[str, list[Any]] = defaultdict(list)
        for key, domain in space.domains():
            domains[key].append(domain)
        searched = [key for key in dict.fromkeys([*first, *domains]) if any(map(varies, domains[key]))]
        self.numeric: list[Coordinate] = []
        for key in searched:
            ends = [end for domain in domains[key] for end in extremes(domain)]
            if all(map(_is_number, ends)) and (min(ends) > 0 or any(isinstance(x, Range) for x in domains[key])):
                width = math.log(max(ends)) - math.log(min(ends)) if min(ends) > 0 else max(ends) - min(ends)
                unit = width / LEAST_WIDTH
                self.numeric.append(Coordinate(key, min(ends) > 0, min(1, unit) if min(ends) > 0 else unit))
        self.keys = [coordinate.key for coordinate in self.numeric]
        self.chosen_keys = [key for key in searched if key not in self.keys]
        #: Each known choice, as its key and its value in JSON, with its column.
        self.choices: dict[tuple[str, str], int] = {}
        for choice in (choice for point in points for choice in self.choices_in(point)):
            self.choices.setdefault(choice, len(self.choices))
        self._grids: dict[tuple[str, str], tuple[list[Any], np.ndarray]] = {}

    def choices_in(self, point: Point) -> tuple[tuple[str, str], ...]:
        return tuple((key, json.dumps(point[key], sort_keys=True)) for key in self.chosen_keys if key in point)

    def places(self, point: Point) -> np.ndarray:
        return np.array([coordinate.place(point.get(coordinate.key)) for coordinate in self.numeric])

    def indicators(self, point: Point) -> np.ndarray:
        """Return 1 for each known choice that the point has, and 0 for each other."""
        indicators = np.zeros(len(self.choices))
        indicators[[self.choices[choice] for choice in self.choices_in(point) if choice in self.choices]] = 1
        return indicators

    def grid(self, coordinate: Coordinate, domain: Any) -> tuple[list[Any], np.ndarray]:
        """Return the values that a setting is offered in this domain, and their places."""
        if (name := (coordinate.key, repr(domain))) not in self._grids:
            values = coordinate.offered(domain)
            self._grids[name] = values, np.array([coordinate.place(value) for value in values])
        return self._grids[name]

"""How the values of each metric are averaged and named. The search, the record and the report all ask here."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

#: Stands for 0 among values that are averaged as logarithms.
SMALLEST = 1e-300
#: Stands for any larger value, such as a penalty of the user's, whose sums and squares would overflow.
LARGEST = 1e100


@dataclass(frozen=True)
class Scale:
    label: str
    #: The values are positive and differ by orders of magnitude.
    logarithmic: bool = False
    #: The validation and the test value differ.
    held_out: bool = True

    @property
    def name(self) -> str:
        return "log10" if self.logarithmic else "linear"

    def apply(self, value: float) -> float:
        """Return the value as means and intervals take it."""
        return math.log10(max(value, SMALLEST)) if self.logarithmic else max(-LARGEST, min(value, LARGEST))

    def mean(self, values: Sequence[float]) -> float:
        if self.logarithmic and len(values) > 1:
            return geometric_mean(max(value, SMALLEST) for value in values)
        return fmean(map(self.apply, values)) if len(values) > 1 else values[0]


SCALES = {
    "gap": Scale("gap", logarithmic=True, held_out=False),
    **{name: Scale(f"validation {name}", logarithmic=True) for name in ("frechet", "kernel-distance")},
    "objective": Scale("training objective", held_out=False),
}


def scale_of(metric: str) -> Scale:
    return SCALES.get(metric) or Scale(f"validation {metric}")


def enough_digits(values: Iterable[float | None], least: int) -> int:
    """Return the significant digits with which values that differ also print differently, as scores near 1 may not."""
    distinct = {value for value in values if value is not None and math.isfinite(value)}
    return next((n for n in range(least, 8) if len({f"{x:.{n}g}" for x in distinct}) == len(distinct)), 8)

"""A domain is what a setting may be in a search: a range, a list of choices, or one fixed value."""

import math
from decimal import Decimal
from typing import Any, Self

from pydantic import Field, model_validator

from msvr.algorithms.options import Option
from msvr.algorithms.settings import BOUNDS

from .job import Section
from .run import BATCH

#: The largest end of a range, and the largest whole `low`. Beyond them, the samplers overflow.
MAX_END, MAX_WHOLE_LOW = 1e300, 2**63
MAX_STEPS = 1e12


class Range(Section):
    """All numbers from `low` to `high`. With `log`, they are drawn evenly on a logarithmic scale.

    With `step`, they are `low` and whole steps from there.
    """

    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = Field(default=None, exclude_if=lambda step: step is None)

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if max(abs(self.low), abs(self.high)) > MAX_END:
            raise ValueError(f"the ends of a range must lie within ±{MAX_END:g}")
        if isinstance(self.low, int) and abs(self.low) > MAX_WHOLE_LOW:
            raise ValueError(f"a whole low must lie within ±2^63; for fractions, write {self.low:g}")
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high})")
        if self.log and self.low <= 0:
            raise ValueError("a log range needs a low above 0")
        if self.step is not None and not (self.high - self.low) / MAX_STEPS < self.step:
            raise ValueError(f"step must be above 0, and leave at most {MAX_STEPS:g} values")
        return self

    @property
    def steps(self) -> int:
        """The number of whole steps that fit between the ends."""
        low, high, step = (Decimal(str(number)) for number in (self.low, self.high, self.step))
        return int((high - low) / step)

    def after(self, steps: int) -> int | float:
        """Return the value so many steps above `low`. It is worked out in decimals, so that 3 times 0.1 is 0.3."""
        value = Decimal(str(self.low)) + steps * Decimal(str(self.step))
        return int(value) if self.is_whole("") else float(value)

    def rounded(self, key: str, value: float) -> int | float:
        """Return the value that the setting with this key can take, and that lies nearest to this one."""
        within = min(max(value, self.low), self.high)
        if self.step:
            return self.after(min(self.steps, round((within - self.low) / self.step)))
        return round(within) if self.is_whole(key) else within

    def is_whole(self, key: str) -> bool:
        """Tell whether the setting with this key takes only whole numbers."""
        if key in BOUNDS:
            return BOUNDS[key].whole
        return isinstance(self.low, int) and isinstance(self.high, int) and not key.startswith("objective.")


class WrittenRange(Range):
    """The range of a setting that the user has named. Only its own numbers say whether it takes whole ones."""

    def is_whole(self, key: str) -> bool:
        """From 0 to 1 it takes fractions, since 0 and 1 alone would be written as a list."""
        is_unit = (self.low, self.high, self.step) == (0, 1, None)
        return all(isinstance(number, int) for number in (self.low, self.high, self.step or 1)) and not is_unit


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def as_domain(value: Any) -> Any:
    """Check what a study file gives for a setting, and turn a mapping into a `Range`."""
    if value == []:
        raise ValueError("a choice needs at least one value")
    if isinstance(value, dict) and not value.keys() & Range.model_fields.keys():
        raise ValueError("a range has low and high; an option is written with a dot, such as model.dropout")
    domain = Range.model_validate(value) if isinstance(value, dict) else value
    if isinstance(domain, Range) and domain.step:
        raise ValueError("step is for a function or a command; list the values")
    return domain


def searched(option: Option) -> Any:
    """Return the domain that an option declares, or None."""
    if option.low is None or option.high is None:
        return list(option.choices) or None
    kind = int if isinstance(option.default, int) else float
    return Range(low=kind(option.low), high=kind(option.high), log=option.log)


def extremes(domain: Any) -> list[Any]:
    """Return a range's ends, or all the values of a choice or of a fixed setting."""
    if isinstance(domain, Range) and domain.step:
        return [domain.after(0), domain.after(domain.steps)]
    if isinstance(domain, WrittenRange) and not domain.is_whole(""):
        return [float(domain.low), float(domain.high)]
    return [domain.low, domain.high] if isinstance(domain, Range) else as_list(domain)


def holds(domain: Any, value: Any) -> bool:
    if isinstance(domain, Range):
        return isinstance(value, int | float) and domain.low <= value <= domain.high
    return value in as_list(domain)


def varies(domain: Any) -> bool:
    if isinstance(domain, Range):
        return domain.steps > 0 if domain.step else domain.low < domain.high
    return len(as_list(domain)) > 1


def middle(key: str, domain: Any) -> Any:
    """Return a domain's typical value: a range's centre, the median of batch sizes, or the first of other choices."""
    if not isinstance(domain, Range):
        values = as_list(domain)
        is_batch = key in BATCH and all(isinstance(value, int) for value in values)
        return sorted(values)[(len(values) - 1) // 2] if is_batch else values[0]
    centre = math.sqrt(float(domain.low) * domain.high) if domain.log else (domain.low + domain.high) / 2
    return domain.rounded(key, centre)


def is_positive_number(value: Any) -> bool:
    """Tell whether a value is a number above 0. A truth value is no number here."""
    return type(value) in (int, float) and value > 0


def nearest(key: str, domain: Any, value: Any) -> Any:
    """Return the domain's value that is most like this one. Numbers go by their ratio; all else gets the middle."""
    if not isinstance(domain, Range) and holds(domain, value):
        return next(each for each in as_list(domain) if each == value)
    if not all(isinstance(each, int | float) for each in (value, *extremes(domain))):
        return middle(key, domain)
    if not isinstance(domain, Range):
        return min(as_list(domain), key=lambda each: abs(each - value) / (abs(each) + abs(value)))
    return domain.rounded(key, value)

"""What values a setting or an option may take."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from .errors import SettingError


@dataclass(frozen=True)
class Bounds:
    """The numbers that a setting may take. `low` itself is allowed only if `closed`."""

    low: float = 0
    high: float = math.inf
    closed: bool = False
    whole: bool = False

    def check(self, name: str, value: Any) -> None:
        number = isinstance(value, Integral if self.whole else Real) and not isinstance(value, bool)
        above = number and (value >= self.low if self.closed else value > self.low)
        if not (above and value <= self.high and math.isfinite(value)):
            kind = "a whole number" if self.whole else "a number"
            upper = f" and at most {self.high:,}" if self.high < math.inf else ""
            lower = f"{'of at least' if self.closed else 'above'} {self.low}"
            raise SettingError(f"{name} must be {kind} {lower}{upper}, not {value!r}")

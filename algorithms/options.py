"""What values a setting or an option may take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

from .errors import SettingError, unknown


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


class Option(NamedTuple):
    """A value that a model, an objective or a part takes beside the solver's settings.

    A study searches it from `low` to `high`, or among its `choices`; with neither, it keeps its `default`. A class
    declares one as an attribute, which its instances read as a plain value:

    >>> class Lion(Update):
    ...     mix = Option(0.1, low=0.01, high=0.3, log=True)
    """

    default: Any
    #: What may be given. None allows anything.
    allowed: Bounds | tuple[Any, ...] | None = None
    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: tuple[Any, ...] = ()

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self.default

    def check(self, name: str, value: Any) -> None:
        if isinstance(self.allowed, Bounds):
            self.allowed.check(name, value)
        elif self.allowed is not None and value not in self.allowed:
            raise SettingError(unknown(name, value, map(str, self.allowed)))
        elif self.low is not None and (isinstance(value, bool) or not isinstance(value, Real)):
            raise SettingError(f"{name} must be a number, not {value!r}")


def with_plain_containers(value: Any) -> Any:
    """Turn other mappings and sequences, such as Hydra's `DictConfig` and `ListConfig`, into dicts and lists."""
    if isinstance(value, Mapping):
        return {name: with_plain_containers(each) for name, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | tuple):
        return [with_plain_containers(each) for each in value]
    return value


def declared_options(owner: type) -> dict[str, Option]:
    """The options that are attributes of this class."""
    members = {name: member for base in reversed(owner.__mro__[:-1]) for name, member in vars(base).items()}
    return dict(sorted((name, member) for name, member in members.items() if isinstance(member, Option)))


def fill_options(owner: str, known: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the given options and add the defaults."""
    given = with_plain_containers(given)
    for name, value in given.items():
        if name not in known:
            raise SettingError(unknown(f"key of {owner}", name, known))
        known[name].check(name, value)
    return {name: option.default for name, option in known.items()} | dict(given)

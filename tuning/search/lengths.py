"""Foretells how many evaluations a trial of the user's code will have, from the trials that are complete."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

Point = dict[str, Any]
Rule = Callable[[Point], int | None]

#: The rules are fitted to the latest so many complete trials. After the first few, only a surprise refits them.
MOST_EXAMPLES, FIRST_EXAMPLES = 200, 20
#: Pairs of settings are tried as the cause of the length only among so many settings.
MOST_FOR_PAIRS = 12
#: Once so many numbers of a setting have left the length alone, any other is taken to do so too.
ENOUGH_NUMBERS = 3


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _values(point: Point, keys: tuple[str, ...]) -> str:
    return json.dumps([point.get(key) for key in keys])


class Lengths:
    """Looks for the settings that decide the length, such as `epochs`. When in doubt, it foretells nothing.

    A rule holds only for a trial whose other settings are known not to matter. The first complete trials are the short
    ones, so it is not enough that they all had one length.
    """

    def __init__(self) -> None:
        self._examples: list[tuple[Point, int]] = []
        self._rules: list[Rule] = []

    def of(self, point: Point) -> int | None:
        """Return the length of a trial with these settings, or None if that is not known."""
        lengths = {rule(point) for rule in self._rules}
        return lengths.pop() if len(lengths) == 1 else None

    def learn(self, point: Point, length: int) -> bool:
        """Note a complete trial. Return whether other trials' lengths may have changed by that."""
        self._examples = [*self._examples[1 - MOST_EXAMPLES :], (point, length)]
        if len(self._examples) > FIRST_EXAMPLES and self.of(point) == length:
            return False
        self._rules = self._simplest_rules()
        return True

    def _simplest_rules(self) -> list[Rule]:
        examples = self._examples
        keys = list(dict.fromkeys(key for point, _ in examples for key in point))
        varied = [key for key in keys if len({_values(point, (key,)) for point, _ in examples}) > 1]
        longest = max(length for _, length in examples)
        if any(length < longest for _, length in examples):
            for size in (1, 2) if len(varied) <= MOST_FOR_PAIRS else (1,):
                if rules := [rule for causes in itertools.combinations(varied, size) for rule in self._by(causes)]:
                    return rules
        # No setting explains the shorter trials, so they have stopped early. Any other may be as long as the longest.
        full = [point for point, length in examples if length == longest]
        return [_where_others_are_known(lambda point: longest, (), full)]

    def _by(self, causes: tuple[str, ...]) -> Iterator[Rule]:
        """Yield a rule that gives the length from these settings, if the examples bear one out."""
        table: dict[str, int] = {}
        for point, length in self._examples:
            if table.setdefault(_values(point, causes), length) != length:
                return
        line = self._line(causes[0]) if len(causes) == 1 else None

        def length_of(point: Point) -> int | None:
            return table.get(_values(point, causes)) or (line(point) if line else None)

        if line or len(self._examples) - len(table) >= 2:  # with fewer repeats, any setting would seem to explain it
            yield _where_others_are_known(length_of, causes, [point for point, _ in self._examples])

    def _line(self, key: str) -> Rule | None:
        """Fit the length as a multiple of one setting, plus a constant if at least three of its values show that."""
        pairs = [(point.get(key), length) for point, length in self._examples]
        if not all(_is_number(x) for x, _ in pairs):
            return None
        known: list[tuple[Any, int]] = sorted(set(pairs))
        (first, shortest), (last, longest) = known[0], known[-1]
        if first == last:
            return None
        slope = (longest - shortest) / (last - first)
        offset = shortest - slope * first
        if any(abs(slope * x + offset - length) > 1e-6 for x, length in known) or (
            len(known) < 3 and abs(offset) > 1e-6
        ):
            return None
        return lambda point: max(1, round(slope * point[key] + offset)) if _is_number(point.get(key)) else None


def _where_others_are_known(rule: Rule, causes: tuple[str, ...], examples: list[Point]) -> Rule:
    """Limit a rule to points whose other settings have a value that was seen, or a number that is like those seen."""
    seen: dict[str, set[str]] = defaultdict(set)
    numbers: dict[str, set[float]] = defaultdict(set)
    for example in examples:
        for key, value in example.items():
            seen[key].add(_values(example, (key,)))
            if _is_number(value):
                numbers[key].add(value)

    def is_known(point: Point, key: str) -> bool:
        if _is_number(point[key]) and (others := numbers[key]):
            return len(others) >= ENOUGH_NUMBERS or min(others) <= point[key] <= max(others)
        return _values(point, (key,)) in seen[key]

    return lambda point: rule(point) if all(key in causes or is_known(point, key) for key in point) else None

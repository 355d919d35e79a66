"""Takes the numbers from what a function reports, and from a line that a command prints."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
#: JSON is looked for behind so many opening braces of a line.
MOST_BRACES = 8

Numbers = dict[str, float]


def _number(value: Any) -> float | None:
    """Return a single real number, also of NumPy or torch, as a float. A truth value, a text or a date is none."""
    if hasattr(value, "shape") and hasattr(value, "item"):
        kind = getattr(getattr(value, "dtype", None), "kind", "f")
        is_masked = hasattr(value, "mask") and hasattr(value.mask, "any") and value.mask.any()
        if math.prod(value.shape) != 1 or kind not in "iufV" or is_masked:
            return None
        value = float(value.item()) if kind == "f" and hasattr(value.dtype, "kind") else value.item()
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | Fraction):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _flattened(result: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in result.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}/")
        elif (number := _number(value)) is not None:
            yield f"{prefix}{key}", number


def in_result(result: Any, metric: str) -> Numbers:
    """Return a result's numbers by name. Nested keys are joined by a slash, and a bare number is the metric."""
    return dict(_flattened(result if isinstance(result, Mapping) else {metric: result}))


def in_line(line: str, metric: str, pattern: str | None) -> Numbers | None:
    """Return the numbers in a line of output, or None if the metric is not among them."""
    line = COLOUR.sub("", line)
    numbers = _in_json(line, metric) if pattern is None else _in_match(line, metric, pattern)
    return numbers if metric in numbers else None


def _in_json(line: str, metric: str) -> Numbers:
    """Read an object of JSON, before which a logger or a progress bar may have written."""
    for _, brace in zip(range(MOST_BRACES), re.finditer(r'\{\s*"', line), strict=False):
        try:
            return in_result(json.JSONDecoder().raw_decode(line, brace.start())[0], metric)
        except (ValueError, RecursionError):
            continue
    return {}


def _in_match(line: str, metric: str, pattern: str) -> Numbers:
    """Read the last match, since a progress bar redraws its line. Named groups are numbers too."""
    matches = [match for part in line.split("\r") for match in re.finditer(pattern, part)]
    if not matches:
        return {}
    named = matches[-1].re.groupindex
    unnamed = [group for group in range(1, matches[-1].re.groups + 1) if group not in named.values()]
    texts = {name: matches[-1][group] or "" for name, group in ({metric: [*unnamed, 1][0]} | dict(named)).items()}
    texts = {name: text.strip().rstrip(".,;)]}%") for name, text in texts.items()}
    return {name: float(text) for name, text in texts.items() if NUMBER.fullmatch(text)}

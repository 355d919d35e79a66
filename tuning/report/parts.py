"""What a section of the page is made of. All text here is plain: the template escapes it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..config.scales import enough_digits

Json = dict[str, Any]


class Note(NamedTuple):
    """A paragraph. Its tone is a CSS class: plain, aside or warning."""

    text: str
    tone: str = "plain"


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]
    #: So many columns hold words; the rest hold numbers.
    words: int = 1


class Figure(NamedTuple):
    title: str
    #: plotly's data and layout.
    plot: Json


@dataclass
class Panel:
    """Figures that share a legend. With several tabs, buttons choose which figures fill the same places."""

    tabs: dict[str, list[Figure]]
    #: Colours by name. A click on a name hides the traces that have it as their `legendgroup`.
    legend: dict[str, str] = field(default_factory=dict)
    caption: str = ""
    #: A CSS class for the grid: wide, small or tiny figures.
    size: str = "wide"


class Image(NamedTuple):
    title: str
    #: A PNG file in base64.
    png: str


Part = Note | Table | Panel | Image


def number(value: float | None, digits: int = 4) -> str:
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def score(value: float | None, digits: int = 5) -> str:
    """Write a score with its trailing zeros, so that a column lines up. It is never rounded to a perfect 1."""
    if value is None or not abs(value) < 10:
        return number(value, digits)
    return f"{value:#.{enough_digits([value, 1], digits)}g}"


def count(many: int, noun: str) -> str:
    return f"{many:,} {noun}{'' if many == 1 else 's'}"


def duration(seconds: float) -> str:
    unit, length = ("s", 1) if seconds < 120 else ("min", 60) if seconds < 7200 else ("h", 3600)
    return f"{number(seconds / length, 3)} {unit}"

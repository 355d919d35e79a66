"""Builds plotly figures as plain dicts. Text goes through `literal`, because plotly reads its labels as HTML."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .parts import Json

#: All of these can be told from both a light and a dark ground.
MUTED, ACCENT, CAUTION, ALARM, EARTH = "#8a94a3", "#3575dc", "#e8790c", "#dc423d", "#a87541"
COLOURS = (
    *(ACCENT, CAUTION, "#12966b", "#c04ba4", "#8468dc", "#2aa9c9"),
    *(EARTH, "#d64550", "#86991c", "#5f8f8a", "#d0a300", "#e07fa0"),
)


class Palette(dict[str, str]):
    """Gives each name the next colour, and the same one ever after."""

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, COLOURS[len(self) % len(COLOURS)])


def literal(text: object) -> str:
    return html.escape(str(text), quote=False)


def numbers(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]


def spread(length: int, most: int) -> np.ndarray:
    """Return at most `most` evenly spaced positions in a sequence, with the first and the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def spans_decades(values: Iterable[float]) -> bool:
    """Tell whether these values are better read on a log axis."""
    finite = [value for value in values if math.isfinite(value)]
    return bool(finite) and 0 < 20 * min(finite) <= max(finite)


def upper_fence(values: Any) -> float:
    """Return Tukey's fence, above which a value is an outlier."""
    first, third = np.nanquantile(values, [0.25, 0.75])
    return float(third + 1.5 * (third - first))


def axis(title: str, *, log: bool = False, **more: Any) -> Json:
    return {"title": {"text": literal(title)}, "type": "log" if log else "linear", **more}


def rows_axis(names: Sequence[str]) -> Json:
    """Make an axis with the names from top to bottom, at y = 0, 1, and so on."""
    labels = [literal(name if len(name) <= 24 else f"{name[:23]}…") for name in names]
    ticks = {"tickvals": list(range(len(names))), "ticktext": labels}
    return {"type": "linear", "range": [len(names) - 0.5, -0.5], "showgrid": False, "fixedrange": True, **ticks}


def rows_height(rows: int) -> int:
    return max(150, 64 + 30 * rows)


def line(name: str, x: Iterable[float], y: Iterable[float], colour: str, *, dash: str = "solid", **more: Any) -> Json:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": literal(name),
        "legendgroup": name,
        "x": numbers(x),
        "y": numbers(y),
        "line": {"color": colour, "width": 2, "dash": dash},
        "marker": {"color": colour, "size": 5},
        **more,
    }


def dots(name: str, x: Iterable[float], y: Iterable[float], colour: str, texts: Iterable[str], **marker: Any) -> Json:
    """Make points that show their `texts` under the pointer."""
    style = {"color": colour, "size": 7, **marker}
    return line(name, x, y, colour, mode="markers", marker=style, text=list(map(literal, texts)), hoverinfo="text")


def band(name: str, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str) -> Json:
    known = np.isfinite(low) & np.isfinite(high)
    outline = np.r_[x[known], x[known][::-1]], np.r_[low[known], high[known][::-1]]
    return line(name, *outline, colour, mode="none", fill="toself", fillcolor=f"{colour}24", hoverinfo="skip")


def rule(*, x: float | None = None, y: float | None = None, label: str = "") -> Json:
    """Make a dotted line across the whole figure, upright at `x` or level at `y`."""
    along, across, at = ("y", "x", x) if y is None else ("x", "y", y)
    return {
        "type": "line",
        "layer": "below",
        "line": {"color": MUTED, "width": 1, "dash": "dot"},
        "label": {"text": literal(label), "textposition": "start", "xanchor": "left", "font": {"size": 11}},
        **{f"{along}ref": "paper", f"{along}0": 0, f"{along}1": 1, f"{across}0": at, f"{across}1": at},
    }


def plot(traces: list[Json], x: Json, y: Json, *, height: int = 300, rules: Sequence[Json] = ()) -> Json:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, "height": height, "shapes": list(rules)}}

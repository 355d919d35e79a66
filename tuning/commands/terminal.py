"""Lays out sentences and tables as plain text, within 100 columns or the terminal's width."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from ..console import printable

WIDTH = 100
#: The spaces between two columns.
GUTTER = 2


class Page:
    """Collects lines, and prints them. The user's text cannot steer the terminal."""

    def __init__(self) -> None:
        self._width = min(WIDTH, max(40, shutil.get_terminal_size().columns)) if sys.stdout.isatty() else WIDTH
        self._lines: list[str] = []

    def say(self, text: str | None) -> None:
        """Add a paragraph, if there is one. Its later lines are indented."""
        wrapped = textwrap.wrap(printable(text or ""), self._width, subsequent_indent="  ", break_on_hyphens=False)
        self._lines += [part for line in wrapped for part in chop_cells(line, self._width)]

    def command(self, text: str) -> None:
        """Add a line that is never broken, so that it can be copied."""
        self._lines.append(printable(text))

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Add a table. Columns that do not fit go on in further tables, which repeat the first column."""
        cells = [[printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        widths[0] = min(widths[0], self._width // 2)
        widths[1:] = [min(width, self._width - widths[0] - 2 * GUTTER) for width in widths[1:]]
        parts = [[0]]
        for column in range(1, len(header)):
            if sum(GUTTER + widths[each] for each in (*parts[-1], column)) > self._width:
                parts.append([0])
            parts[-1].append(column)
        self.gap()
        self.say(title)
        for part in parts:
            lines = ["".join(" " * GUTTER + _fitted(row[each], widths[each]) for each in part) for row in cells]
            rule = " " * GUTTER + "─" * (cell_len(lines[0]) - GUTTER)
            self._lines += [lines[0].rstrip(), rule, *(line.rstrip() for line in lines[1:])]
            self.gap()

    def print(self) -> None:
        print("\n".join(self._lines))


def _fitted(cell: str, width: int) -> str:
    """Pad a cell to the width, or cut out its middle, since long names often differ only at their end."""
    if cell_len(cell) <= width:
        return set_cell_size(cell, width)
    start = set_cell_size(cell, (width - 1) // 3)
    return f"{start}…{set_cell_size(cell[::-1], width - 1 - cell_len(start))[::-1]}"

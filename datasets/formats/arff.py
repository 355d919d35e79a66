"""ARFF files, dense and sparse, through liac-arff."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import arff
import numpy as np
import pyarrow as pa

from msvr.datasets.files import count_lines, long_cells, open_text, reading
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import DataError, Dialect

_ATTRIBUTE = r"""(?i)^(@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)"""
#: A comment at the end of a line. Its sign stands outside quotes, and after a space, unlike that of `5%`.
_COMMENTED = re.compile(r"""((?:[^'"%]|(?<!\s)%|'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")++)%""")
_WEIGHT = re.compile(r"[,}]\s*\{\s*[\d.eE+-]+\s*\}$")


class ArffTable(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        self.encoding = dialect.encoding
        with reading(path, "an ARFF file", arff.ArffException), open_text(path, self.encoding) as text:
            attributes = arff.load(_lines(text), return_type=arff.DENSE_GEN)["attributes"]
            self.sparse = next((line for line in _lines(text) if line and line[0] != "%"), "").startswith("{")
            self.most_rows = count_lines(path, self.encoding) - len(attributes)
        self.names = [name for name, _ in attributes]
        self.kinds = [kind for _, kind in attributes]
        self.categorical = {name for name, kind in attributes if kind != "NUMERIC" and set(kind) != {"0", "1"}}
        self.check_size(self.most_rows, len(self.names))

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        with reading(self.path, "an ARFF file", arff.ArffException), open_text(self.path, self.encoding) as text:
            layout = arff.LOD_GEN if self.sparse else arff.DENSE_GEN
            rows = arff.load(_lines(text), encode_nominal=True, return_type=layout)["data"]
            while batch := _next_rows(rows, self.batch_rows):
                # An entry that a sparse row leaves out is 0, or the first value of a nominal attribute.
                cells = np.zeros((len(batch), len(self.names)), object if "STRING" in self.kinds else float, order="F")
                for index, row in enumerate(batch):
                    if self.sparse:
                        cells[index, list(row)] = list(row.values())
                    else:
                        cells[index] = row
                yield [_column(cells[:, position], self.kinds[position]) for position in positions]


def _next_rows(rows: Iterator[Any], count: int) -> list[Any]:
    with long_cells():  # liac-arff parses rows with the csv module
        return list(islice(rows, count))


def _lines(text: TextIO) -> Iterator[str]:
    """The lines, with all mended that liac-arff refuses (dates, tabs, comments at the end) or rounds (integers)."""
    for line in map(str.strip, text):
        if "%" in line[1:] and (commented := _COMMENTED.match(line)):
            line = commented[1].strip()
        if line.endswith("}") and line[0] not in "@%" and _WEIGHT.search(line):
            raise DataError(f"the ARFF row {line[-40:]!r} ends in a row weight, which is not supported; remove those")
        if line.startswith("@"):
            line = re.sub(_ATTRIBUTE + r"date\b.*", r"\1string", line.replace("\t", " "))
            line = re.sub(_ATTRIBUTE + r"(integer|real|numeric)\b.*", r"\1numeric", line)
        yield line


def _column(cells: np.ndarray, kind: Any) -> pa.Array:
    if kind == "STRING":
        return pa.array([cell or None for cell in cells], pa.string())
    values = pa.array(cells.astype(float), from_pandas=True)
    if isinstance(kind, list) and kind != ["0", "1"]:
        return pa.array(kind, pa.string()).take(values.cast(pa.int32()))
    return values

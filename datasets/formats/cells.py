"""What the text of a cell means: a number, a category or nothing."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
_MISSING_NUMBER = (*MISSING, "none", "-", "--", ".")  # among categories, these may be real values
_WHOLE = re.compile(r"\+?(-?\d+)(?:[.,]0{1,2})?")


def tidy(text: str) -> str:
    """Text without the spaces and quotes around it, in one Unicode form."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def name_key(name: str) -> str:
    """Equal for two spellings of one column name."""
    return re.sub(r"[ _]+", "_", tidy(name).casefold())


def spelling(text: str) -> str:
    """A category as it is shown: `'1.0'` is `1`, and `>50K.` is `>50K`."""
    text = tidy(text).replace("−", "-")
    text = text.removesuffix(".") or text
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def category_key(text: str, case_sensitive: bool) -> str:
    """Equal for two spellings of one category."""
    return spelling(text) if case_sensitive else spelling(text).casefold()


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers."""

    decimal: str = "."
    thousands: str | None = None
    missing: Sequence[str] = ()

    def numbers(self, cells: pa.Array) -> np.ndarray | None:
        """The cells as float64, with NaN where one is missing; None if some cell is not a number."""
        kind = cells.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            parsed = cells.cast(pa.float64(), safe=False)
        else:
            parsed = self._parse(cells.cast(pa.string()))
        if parsed is None:
            return None
        values = parsed.to_numpy(zero_copy_only=False)
        codes = [float(code) for code in self.missing if re.fullmatch(r"[-+]?(\d+\.?\d*|inf)", code)]
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _parse(self, cells: pa.Array) -> pa.Array | None:
        if self.decimal == "." and not self.thousands and (plain := _floats(cells)) is not None:
            return plain
        if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
            cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
        cells = pc.utf8_lower(pc.utf8_trim(cells, " \t\r\n'\""))
        absent = pa.array([*_MISSING_NUMBER, *(code.lower() for code in self.missing)])
        cells = pc.if_else(pc.is_in(cells, absent), None, cells)
        if self.thousands:
            grouped = rf"^[-+]?\d{{1,3}}([{self.thousands}]\d{{3}})+([{self.decimal}]\d*)?$"
            joined = pc.replace_substring(cells, self.thousands, "")
            cells = pc.if_else(pc.match_substring_regex(cells, grouped), joined, cells)
        if self.decimal == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".")
        return _floats(cells)

    def first_stranger(self, cells: pa.Array) -> int:
        """The position of the first cell that is not a number, given that there is one."""
        low, high = 0, len(cells)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.numbers(cells[low:middle]) is None else (middle, high)
        return low


def _floats(cells: pa.Array) -> pa.Array | None:
    try:
        cells[:8].cast(pa.float64())  # a cast that fails is slow, so let it fail early
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None

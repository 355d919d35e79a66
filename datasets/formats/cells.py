"""What the text of a cell means: a number, a category or nothing."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
_MISSING_NUMBER = (*MISSING, "none", "-", "--", ".")  # among categories, these may be real values
YES, NO = {"1", "yes", "true", "positive", "pos"}, {"0", "-1", "no", "false", "negative", "neg"}
#: With the letters, which may also mean other things, as f does.
TRUTHS = dict.fromkeys((*YES, "y", "t"), "1") | dict.fromkeys((*NO, "n", "f"), "0")
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?")
_MOMENT = re.compile(r"(?:(\d{4}-\d\d-\d\d)[ t]?)?(\d\d:\d\d:\d\d(?:\.\d+)?)?(?:z|\+00:?00)?")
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


def meaning(key: str, *, truths: bool) -> str:
    """Equal for one value in any type or unit: a number, a moment or, in a column of `truths`, a yes or a no."""
    key = key.casefold()
    if truths and key in TRUTHS:
        return TRUTHS[key]
    if _NUMBER.fullmatch(key):
        return str(Decimal(key).normalize(Context(prec=100)))
    if key and (moment := _MOMENT.fullmatch(key)):
        clock, _, fraction = (moment[2] or "00:00:00").partition(".")
        return f"{moment[1]} {clock}.{fraction.rstrip('0')}"
    return key


def _plain(cells: pa.Array, *, seconds: bool = True) -> pa.Array:
    """Typed cells in the one type that stands for all their widths and units."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_duration(kind := cells.type):
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), _TICKS[kind.unit] if seconds else 1)
    if pa.types.is_timestamp(kind) and kind.tz:
        return cells.cast(pa.timestamp(kind.unit, "UTC"))
    return cells.cast(pa.float32()) if pa.types.is_float16(kind) else cells


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers."""

    decimal: str = "."
    thousands: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    #: Whether a duration is read as seconds, or as a count of the unit in which the file stores it.
    seconds: bool = True

    def texts(self, cells: pa.Array) -> pa.Array:
        return _plain(cells, seconds=self.seconds).cast(pa.string())

    def durations(self, cells: pa.Array) -> np.ndarray | None:
        """The seconds of cells such as `0 days 00:04:07`, as pandas writes a duration."""
        texts = self.texts(cells)
        if not pc.all(pc.match_substring_regex(texts, r"^-?\d+ days?( \+?[\d:.]+)?$")).as_py():
            return None
        import pandas as pd

        return self.numbers(pa.array(pd.to_timedelta(texts.to_pandas()).dt.as_unit("ns")))

    def flags(self, cells: pa.Array) -> np.ndarray | None:
        """As `numbers`, where words for yes and no stand for 1 and 0."""
        words = pc.utf8_lower(pc.utf8_trim_whitespace(self.texts(cells)))
        digits = pa.array(TRUTHS.values()).take(pc.index_in(words, pa.array(TRUTHS.keys())))
        return self.numbers(pc.coalesce(digits, words))

    def numbers(self, cells: pa.Array) -> np.ndarray | None:
        """The cells as float64, with NaN where one is missing; None if some cell is not a number."""
        cells = _plain(cells, seconds=self.seconds)
        kind = cells.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            parsed = cells.cast(pa.float64(), safe=False)
        else:
            parsed = self._parse(cells.cast(pa.string()))
        if parsed is None:
            return None
        values = parsed.to_numpy(zero_copy_only=False)
        codes = [float(code) for code in self.missing if re.fullmatch(r"[-+]?(\d+\.?\d*(e[-+]?\d+)?|inf)", code)]
        if pa.types.is_float32(kind):  # as the file has rounded them
            codes = pa.array(codes, pa.float64()).cast(kind, safe=False).to_pylist()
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

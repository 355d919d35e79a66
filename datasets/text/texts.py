"""A column of texts, and the word numbers that a model without a tokenizer of its own gets."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from msvr.datasets.assembly import narrowed

#: A word's number is its place in the vocabulary plus this. 0 pads, and 1 stands for any other word.
RESERVED = 2
#: The numbers of so many texts are kept, since finding words takes longer than a step.
REMEMBERED = 50_000
#: Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


class Texts:
    """They are held as UTF-8, and turned into tokens a batch at a time."""

    def __init__(self, texts: pa.Array, fingerprint: str | None = None) -> None:
        self.texts = texts
        self.fingerprint = self._digest() if fingerprint is None else fingerprint

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for batch in self.batches():
            digest.update(repr(batch).encode())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self.texts)

    def fetch(self, indices: list[int]) -> list[str]:
        return list(self.texts.take(indices).to_pylist())

    def take(self, rows: np.ndarray) -> "Texts":
        return Texts(self.texts.take(rows), narrowed(self.fingerprint, rows))

    def followed_by(self, other: "Texts") -> "Texts":
        return Texts(pa.chunked_array([self.texts, other.texts]), self.fingerprint + other.fingerprint)

    def batches(self, size: int = 1024) -> Iterator[list[str]]:
        for first in range(0, len(self), size):
            yield self.texts[first : first + size].to_pylist()


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def vocabulary(texts: Texts, size: int) -> list[str]:
    """The commonest words."""
    counts = Counter(word for batch in texts.batches() for text in batch for word in words(text))
    return [word for word, _ in counts.most_common(size)]


class WordNumbers:
    """Turns texts into (rows, words) numbers, padded to the longest and cut at `length`."""

    def __init__(self, known: list[str], length: int) -> None:
        self.numbers, self.length = {word: RESERVED + place for place, word in enumerate(known)}, length
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, texts: list[str]) -> np.ndarray:
        rows = [self._numbered(text) for text in texts]
        table = np.zeros((len(rows), max(1, *map(len, rows))), np.int64)
        for line, row in zip(table, rows, strict=True):
            line[: len(row)] = row
        return table

    def _numbered(self, text: str) -> np.ndarray:
        if (row := self._known.get(text)) is None:
            row = np.array([self.numbers.get(word, 1) for word in words(text)[: self.length]], np.int32)
            if len(self._known) < REMEMBERED:
                self._known[text] = row
        return row

    def count_unknown(self, texts: list[str]) -> int:
        """The texts that have words, but none that training saw."""
        return sum(bool(len(row := self._numbered(text)) and row.max() < RESERVED) for text in texts)

    def count_cut(self, texts: list[str]) -> int:
        return sum(len(words(text)) > self.length for text in texts)

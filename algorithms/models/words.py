"""A model of texts that needs no download."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag


def _sums(table: Tensor, picks: Tensor, counts: Tensor) -> Tensor:
    """The sums of these rows of the table, so many at a time."""
    return embedding_bag(picks, table.detach().contiguous(), counts.cumsum(0) - counts, mode="sum")


class _WordSums(torch.autograd.Function):
    """Each text's sum of vectors, from the words of all texts in a row and the texts' lengths.

    torch's `embedding_bag` has no rule for `vmap` or for a forward derivative, and its gradient is slow.
    """

    @staticmethod
    def forward(vectors: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
        return _sums(vectors, words, lengths)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.vocabulary, ctx.words, ctx.lengths = len(inputs[0]), *inputs[1:]

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        """A word's gradient is the sum over the texts that have it."""
        texts = torch.repeat_interleave(ctx.lengths, output_size=len(ctx.words))[ctx.words.int().argsort(stable=True)]
        return _sums(slopes[0], texts, ctx.words.bincount(minlength=ctx.vocabulary)), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _sums(tangents[0], ctx.words, ctx.lengths)

    @staticmethod
    def vmap(info: Any, axes: tuple[int, ...], vectors: Tensor, words: Tensor, lengths: Tensor) -> tuple[Tensor, int]:
        """The members' vectors of a word stand side by side, as one wide vector."""
        sums = _WordSums.apply(vectors.movedim(axes[0], 1).flatten(1), words, lengths)
        return sums.unflatten(1, (info.batch_size, -1)), 1


def _unpadded(words: Tensor) -> tuple[Tensor, Tensor]:
    """The words of all texts in a row, and each text's length."""
    places = words.flatten().nonzero().flatten()
    return words.take(places).long(), words.count_nonzero(1)


class BagOfWords(nn.Module):
    """The mean of a text's word vectors, then a linear layer. It takes (rows, words) numbers, of which 0 pads."""

    def __init__(self, vocabulary: int, outputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.vectors = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.vectors.weight, std=0.1)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(width, outputs)

    def forward(self, words: Tensor) -> Tensor:
        return self.each([words])[0]

    def each(self, batches: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of several batches. Separate calls would each make a gradient as large as the vocabulary."""
        words, lengths = map(torch.cat, zip(*map(_unpadded, batches), strict=True))
        means = _WordSums.apply(self.vectors.weight, words, lengths) / lengths.clamp(min=1)[:, None]
        return [self.head(self.dropout(part)) for part in means.split([len(batch) for batch in batches])]


def bag_of_words(
    shape: Sequence[int], outputs: int, width: int = 64, dropout: float = 0.0, **reading: int
) -> nn.Module:
    """`shape` holds the number of different word numbers. The options for `reading` texts have been applied to them."""
    return BagOfWords(shape[0], outputs, width, dropout)

"""A model of texts that needs no download."""

from collections.abc import Sequence

from torch import Tensor, nn


class BagOfWords(nn.Module):
    """The mean of a text's word vectors, then a linear layer. It takes (rows, words) numbers, of which 0 pads."""

    def __init__(self, vocabulary: int, outputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.vectors = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.vectors.weight, std=0.1)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(width, outputs)

    def forward(self, words: Tensor) -> Tensor:
        present = (words > 0).unsqueeze(-1)
        mean = (self.vectors(words) * present).sum(1) / present.sum(1).clamp(min=1)
        return self.head(self.dropout(mean))


def bag_of_words(
    shape: Sequence[int], outputs: int, width: int = 64, dropout: float = 0.0, **reading: int
) -> nn.Module:
    """`shape` holds the number of different word numbers. The options for `reading` texts have been applied to them."""
    return BagOfWords(shape[0], outputs, width, dropout)

"""Multi-task AUC with a margin. A block is a task.

g = (mean₊ s − mean₋ s, mean₊ (s − a)² + mean₋ (s − b)²) and f(u) = ½ max(c − u₁, 0)² + u₂.
The paper prints the hinge with the opposite sign.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..settings import SettingError
from .labels import Labels
from .supervised import Batch, Rows, Supervised


class AUC(Supervised):
    metric = "auc"

    def __init__(
        self, model: nn.Module, train: Rows, *, margin: float = 1.0, sampling: str = "shared", **common: Any
    ) -> None:
        super().__init__(model, train, **common)
        self.margin, self.sampling, self.num_blocks = margin, sampling, self.tasks
        self.labels = Labels(train.y)
        self.a = nn.Parameter(torch.full((self.tasks,), 0.5, device=self.device))
        self.b = nn.Parameter(torch.full((self.tasks,), 0.5, device=self.device))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Batch:
        labels = self.labels
        if self.sampling == "shared":
            index, weight = labels.shared(size, generator, self.a.dtype)
            return self._weighted(blocks, self.data.features(index), self.data.y.index_select(0, index), weight)
        if size < 2:
            raise SettingError(
                "per-block sampling draws a positive and a negative: samples_per_block must be 2 or more"
            )
        half = size // 2
        positives = labels.nth_positive(blocks, self.draw(labels.positives[blocks], half, generator))
        negatives = labels.nth_negative(blocks, self.draw(labels.negatives[blocks], size - half, generator))
        positive = torch.arange(size, device=self.device) < half
        weight = torch.where(positive, half, size - half).to(self.a.dtype).reciprocal_()
        return Batch(
            self.data.features(torch.cat([positives, negatives], 1).flatten()), positive, weight, separate=True
        )

    def _weighted(self, blocks: Tensor, x: Tensor, y: Tensor, weight: Tensor, share: float = 1.0) -> Batch:
        positive = y.T.index_select(0, blocks)
        counts = torch.where(positive, self.labels.positives[blocks, None], self.labels.negatives[blocks, None])
        return Batch(x, positive, weight / counts, share)

    def full_pass(self) -> Iterator[tuple[Tensor, Batch]]:
        blocks, parts = torch.arange(self.tasks, device=self.device), self.data.chunks(self.rows_per_chunk)
        for part in parts:
            x, y = self.data.features(part), self.data.y[part]
            yield blocks, self._weighted(blocks, x, y, self.a.new_ones(1), 1 / len(parts))

    def inner(self, blocks: Tensor, batch: Batch) -> Tensor:
        h = self.scores(batch.x).index_select(-2, blocks)
        if batch.separate:
            h = h.unflatten(-1, (len(blocks), -1)).diagonal(dim1=-3, dim2=-2).mT
        a, b = self.a.index_select(-1, blocks), self.b.index_select(-1, blocks)
        gap = a - b
        positive = batch.labels.to(h.dtype)
        # The means are estimated as a + mean₊ (s − a) and b + mean₋ (s − b). That is unbiased too, and far less
        # noisy when the number of positives in a batch varies.
        spread = h.sigmoid() - torch.addcmul(b[..., None], gap[..., None], positive)
        weighted = spread * batch.weight
        difference = torch.add((weighted * (2 * positive - 1)).sum(-1), gap, alpha=batch.share)
        return torch.stack([difference, (weighted * spread).sum(-1)], -1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return (self.margin - u[:, 0]).relu().square() / 2 + u[:, 1]

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        slope = (u - self.margin).clamp_(max=0)
        slope[:, 1] = 1
        return slope

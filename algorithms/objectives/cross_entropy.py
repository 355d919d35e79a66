"""The baseline. A block is a task, g its mean binary cross-entropy, and f(u) = u."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..problem import upload
from .supervised import Batch, Rows, Supervised


def binary_loss(h: Tensor, labels: Tensor) -> Tensor:
    return softplus(h * (1 - 2 * labels.to(h.dtype)), threshold=40)


class CrossEntropy(Supervised):
    metric = "auc"

    def __init__(self, model: nn.Module, train: Rows, **common: Any) -> None:
        super().__init__(model, train, **common)
        self.num_blocks = self.tasks

    def _batch(self, blocks: Tensor, index: Tensor | slice, count: int) -> Batch:
        x = self.data.features(index)
        return Batch(x, self.data.y[index].T.index_select(0, blocks), x.new_full((), 1 / count))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Batch:
        index = torch.randint(len(self.data), (size,), generator=generator)
        return self._batch(blocks, upload(index, self.device), size)

    def full_pass(self) -> Iterator[tuple[Tensor, Batch]]:
        blocks = torch.arange(self.tasks, device=self.device)
        for part in self.data.chunks(self.rows_per_chunk):
            yield blocks, self._batch(blocks, part, len(self.data))

    def inner(self, blocks: Tensor, batch: Batch) -> Tensor:
        h = self.scores(batch.x).index_select(-2, blocks)
        return binary_loss(h, batch.labels).sum(-1, keepdim=True) * batch.weight

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u[:, 0]

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        return torch.ones_like(u)

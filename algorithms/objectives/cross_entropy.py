"""Ordinary training, each label against the rest. A block is a task, g its mean binary cross-entropy, and f(u) = u."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..batches.sources import ModelInput, Pending
from ..problem import upload
from ..rows import Rows
from .supervised import Batch, Supervised


def binary_loss(h: Tensor, labels: Tensor) -> Tensor:
    return softplus(h * (1 - 2 * labels.to(h.dtype)), threshold=40)


class CrossEntropy(Supervised):
    metric = "auc"

    rarity: Tensor | None  # (tasks, 1): the rows for each one whose label is not masked

    def __init__(self, model: nn.Module, train: Rows, **common: Any) -> None:
        super().__init__(model, train, **common)
        self.num_blocks = self.tasks
        counts = None if train.labelled is None else train.labelled.sum(0).clamp(min=1)[:, None]
        self.register_buffer("rarity", None if counts is None else len(train) / counts.double(), persistent=False)

    def _batch(self, blocks: Tensor, index: Tensor | slice, x: ModelInput | Pending, count: int) -> Batch:
        weight = torch.full((), 1 / count, dtype=torch.float64, device=blocks.device)
        if self.rarity is not None:
            weight = self.data.masked(self.rarity.index_select(0, blocks) / count, index, blocks)
        return Batch(x, self.data.y[index].T.index_select(0, blocks), weight)

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Batch:
        index = upload(torch.randint(len(self.data), (size,), generator=generator), self.device)
        return self._batch(blocks, index, self.data.request(index), size)

    def full_pass(self) -> Iterator[tuple[Tensor, Batch]]:
        blocks = torch.arange(self.tasks, device=self.device)
        for part, x in self.data.in_chunks(self.rows_per_chunk):
            yield blocks, self._batch(blocks, part, x, len(self.data))

    def losses(self, blocks: Tensor, labels: Tensor, h: Tensor) -> Tensor:
        """Of each drawn task and row: (..., blocks, rows)."""
        return binary_loss(h.index_select(-2, blocks), labels)

    def from_outputs(self, blocks: Tensor, batch: Batch, h: Tensor) -> Tensor:
        losses = self.losses(blocks, batch.labels, h)
        if batch.weight.dim():
            return (losses * batch.weight.to(losses.dtype)).sum(-1, keepdim=True)
        return losses.sum(-1, keepdim=True) * batch.weight

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u[:, 0]

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        return torch.ones_like(u)

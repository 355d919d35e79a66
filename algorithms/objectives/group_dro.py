"""Group distributionally robust training. A block is a group, and g = (its mean loss − ν, ν), with ν learnt.

f(u) = λ (exp(u₁/λ) − 1) + u₂ for the KL divergence, and max(u₁, 0)/q + u₂ for CVaR. A row's loss is the softmax
cross-entropy if every row has exactly one of several labels, and otherwise the mean binary cross-entropy.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..batches.sources import ModelInput, Pending
from ..errors import SettingError
from ..rows import Rows
from .cross_entropy import binary_loss
from .supervised import Supervised


class GroupBatch(NamedTuple):
    x: ModelInput | Pending
    labels: Tensor  # (tasks, rows)
    block: Tensor  # (rows,): each row's place among the blocks
    counts: Tensor  # (blocks,): what each block's sum is divided by
    share: float = 1.0
    labelled: Tensor | None = None  # (tasks, rows)


class GroupDRO(Supervised):
    metric = "worst-group-accuracy"
    needs = ("y", "group")

    order: Tensor  # all rows, by group
    first: Tensor  # (m,): where a group begins in it
    sizes: Tensor
    rarity: Tensor  # (m,): if labels are masked, a group's rows for each label that is not

    def __init__(
        self,
        model: nn.Module,
        train: Rows,
        *,
        divergence: str = "kl",
        temperature: float = 1.0,
        quantile: float = 0.5,
        **common: Any,
    ) -> None:
        super().__init__(model, train, **common)
        self.divergence, self.temperature, self.quantile = divergence, temperature, quantile
        sizes = train.group.bincount()
        if not sizes.all():
            raise SettingError(f"group {int(sizes.argmin())} has no training rows")
        buffers = {"order": train.group.argsort(stable=True), "first": sizes.cumsum(0) - sizes, "sizes": sizes}
        if train.labelled is not None:
            buffers["rarity"] = sizes / train.group.bincount(train.labelled.sum(1).double()).clamp(min=1)
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        self.num_blocks, self.items_per_block = len(sizes), max(1, len(train) // len(sizes))
        self.nu = nn.Parameter(torch.zeros(1, device=self.device))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> GroupBatch:
        index = self.order[self.first[blocks, None] + self.draw(self.sizes[blocks], size, generator)].flatten()
        block = torch.arange(len(index), device=self.device) // size
        return GroupBatch(
            self.data.request(index),
            self.data.y[index].T,
            block,
            torch.full_like(blocks, size),
            1.0,
            self._labelled(index),
        )

    def _labelled(self, index: Tensor | slice) -> Tensor | None:
        return None if self.data.labelled is None else self.data.labelled[index].T

    def full_pass(self) -> Iterator[tuple[Tensor, GroupBatch]]:
        data, blocks = self.data, torch.arange(self.num_blocks, device=self.device)
        parts = data.chunks(self.rows_per_chunk)
        for part, x in data.in_chunks(self.rows_per_chunk):
            yield (
                blocks,
                GroupBatch(x, data.y[part].T, data.group[part], self.sizes, 1 / len(parts), self._labelled(part)),
            )

    def from_outputs(self, blocks: Tensor, batch: GroupBatch, h: Tensor) -> Tensor:
        if self.exclusive:
            loss = -(self.log_chances(h) * batch.labels).sum(-2).double()
        elif batch.labelled is None:
            loss = binary_loss(h, batch.labels).mean(-2).double()
        else:  # a group's mean is over the labels that it has
            loss = (binary_loss(h, batch.labels) * batch.labelled).sum(-2).double() * self.rarity[blocks[batch.block]]
        return self.from_losses(blocks, batch, loss)

    def from_losses(self, blocks: Tensor, batch: GroupBatch, loss: Tensor) -> Tensor:
        """g from each row's loss: (..., rows)."""
        means = loss.new_zeros((*loss.shape[:-1], len(blocks))).index_add(-1, batch.block, loss) / batch.counts
        nu = (self.nu.double() * batch.share).expand_as(means)
        return torch.stack([means - nu, nu], -1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        if self.divergence == "kl":
            return self.temperature * (u[:, 0] / self.temperature).expm1() + u[:, 1]
        return u[:, 0].relu() / self.quantile + u[:, 1]

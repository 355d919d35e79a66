"""Multi-task AUC with a margin. A block is a task.

g = (mean₊ s − mean₋ s, mean₊ (s − a)² + mean₋ (s − b)²) and f(u) = ½ max(c − u₁, 0)² + u₂.
The paper prints the hinge with the opposite sign.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..batches.sources import ModelInput, Pending
from ..errors import SettingError
from ..rows import Rows
from .labels import Labels
from .supervised import Supervised


class TaskBatch(NamedTuple):
    """Rows, and for each drawn task their labels and the weights that make sums over a class its mean."""

    x: ModelInput | Pending
    positive: Tensor  # 1 or 0
    sign: Tensor  # 1 or −1
    weight: Tensor
    #: The part of a term without rows that this batch carries: 1, or less for a piece of an exact pass.
    share: float = 1.0
    #: Each task has rows of its own, one task after another.
    separate: bool = False


class AUC(Supervised):
    metric = "auc"

    counts: Tensor  # (2, tasks, 1): the negatives, and the positives less the negatives

    def __init__(
        self, model: nn.Module, train: Rows, *, margin: float = 1.0, sampling: str = "shared", **common: Any
    ) -> None:
        super().__init__(model, train, **common)
        self.margin, self.sampling, self.num_blocks = margin, sampling, self.tasks
        self.labels = labels = Labels(train.y, train.labelled)
        counts = torch.stack([labels.negatives, labels.positives - labels.negatives])
        self.register_buffer("counts", counts[..., None], persistent=False)
        self.a = nn.Parameter(torch.full((self.tasks,), 0.5, device=self.device))
        self.b = nn.Parameter(torch.full((self.tasks,), 0.5, device=self.device))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> TaskBatch:
        data, labels, dtype = self.data, self.labels, self.a.dtype
        if self.sampling == "shared":
            index, weight = labels.shared(size, generator, dtype)
            return self._weighted(
                blocks, data.request(index), data.y.index_select(0, index), data.masked(weight, index, blocks)
            )
        if size < 2:
            raise SettingError("per-block sampling draws from both classes, so samples_per_block must be 2 or more")
        half = size // 2
        positives = labels.nth_positive(blocks, self.draw(labels.positives[blocks], half, generator))
        negatives = labels.nth_negative(blocks, self.draw(labels.negatives[blocks], size - half, generator))
        x = data.request(torch.cat([positives, negatives], 1).flatten())
        positive = (torch.arange(size, device=self.device) < half).to(dtype)
        return TaskBatch(x, positive, 2 * positive - 1, 1 / (size - half + (2 * half - size) * positive), separate=True)

    def _weighted(
        self, blocks: Tensor, x: ModelInput | Pending, y: Tensor, weight: Tensor, share: float = 1.0
    ) -> TaskBatch:
        positive = y.t().index_select(0, blocks)
        negatives, excess = self.counts.index_select(1, blocks).unbind()
        weight = weight / torch.addcmul(negatives, excess, positive.long())
        positive = positive.to(weight.dtype)
        return TaskBatch(x, positive, positive.add(positive).sub_(1), weight, share)

    def full_pass(self) -> Iterator[tuple[Tensor, TaskBatch]]:
        blocks, parts = torch.arange(self.tasks, device=self.device), self.data.chunks(self.rows_per_chunk)
        for part, x in self.data.in_chunks(self.rows_per_chunk):
            weight = self.data.masked(self.a.new_ones(1), part, blocks)
            yield blocks, self._weighted(blocks, x, self.data.y[part], weight, 1 / len(parts))

    def from_outputs(self, blocks: Tensor, batch: TaskBatch, h: Tensor) -> Tensor:
        h = h.index_select(-2, blocks)
        if batch.separate:
            h = h.unflatten(-1, (len(blocks), -1)).diagonal(dim1=-3, dim2=-2).mT
        return self.from_drawn(batch, h, self.a.index_select(-1, blocks), self.b.index_select(-1, blocks))

    def from_drawn(self, batch: TaskBatch, h: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """g, from the outputs and the centres of the drawn tasks alone."""
        # The means are estimated as a + mean₊ (s − a) and b − mean₋ (b − s). That is unbiased too, and far less
        # noisy when the number of positives in a batch varies. `spread` is s − a or b − s, by the row's class.
        a, b = a.unsqueeze(-1), b.unsqueeze(-1)
        spread = torch.addcmul(torch.addcmul(b, a + b, batch.positive, value=-1), h.sigmoid(), batch.sign)
        weighted = spread * batch.weight
        difference = weighted.sum(-1, keepdim=True).add(a - b, alpha=batch.share)
        return torch.cat([difference, (weighted * spread).sum(-1, keepdim=True)], -1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return (self.margin - u[:, 0]).relu().square() / 2 + u[:, 1]

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        slope = u.sub(self.margin).clamp_(max=0)
        slope.select(1, 1).fill_(1)
        return slope

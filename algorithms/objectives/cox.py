"""Cox's partial likelihood, with Breslow's rule for ties. A block is a row i with an event.

g = (mean_j exp(h_j), h_i) over the r_i rows with time_j ≥ time_i, and f(u) = log(r_i u₁) − u₂.
Tracking mean_j exp(h_j − h_i) would need one coordinate only, but diverges under the paper's γ.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import SettingError
from ..rows import Rows
from .supervised import Batch, Coupled

FLOOR = 1e-8


class Cox(Coupled):
    metric = "concordance"
    needs = ("time", "event")

    order: Tensor  # all rows, by falling time: a block's risk set is the first r_i of them
    row: Tensor  # (m,)
    at_risk: Tensor  # (m,): r_i

    def __init__(self, model: nn.Module, train: Rows, **common: Any) -> None:
        super().__init__(model, train, **common)
        falling, order = train.time.sort(descending=True, stable=True)
        row = train.event.nonzero().flatten()
        if len(row) == 0:
            raise SettingError("cox needs at least one event in the training rows")
        at_risk = torch.searchsorted(-falling, -train.time[row], right=True)
        for name, tensor in {"order": order, "row": row, "at_risk": at_risk}.items():
            self.register_buffer(name, tensor, persistent=False)
        self.num_blocks, self.items_per_block = len(row), round(float(at_risk.double().mean()))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Batch:
        others = self.order[self.draw(self.at_risk[blocks], size, generator)]
        x = self.data.request(torch.cat([self.row[blocks, None], others], 1).flatten())
        return Batch(x, blocks.new_empty(0), blocks.new_empty(0))

    def from_outputs(self, blocks: Tensor, batch: Batch, h: Tensor) -> Tensor:
        """Each block's own row is followed by its rows at risk, whose weights are equal if the batch has none."""
        h = h[..., 0, :].double().unflatten(-1, (len(blocks), -1))
        others = h[..., 1:].exp()
        mean = (others * batch.weight).sum(-1) if batch.weight.numel() else others.mean(-1)
        return torch.stack([mean, h[..., 0]], -1)

    def from_scores(self, task: int, scores: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        h = scores.double()
        means = h[..., self.order].exp().cumsum(-1)[..., self.at_risk - 1] / self.at_risk
        yield torch.arange(self.num_blocks, device=self.device), torch.stack([means, h[..., self.row]], -1)

    def exact_objective(self, inner: Tensor | None = None) -> Tensor:
        """In log space, so that it is finite where g is not."""
        h = self.all_scores(self.data)[..., 0, :].double()
        return (h[..., self.order].logcumsumexp(-1)[..., self.at_risk - 1] - h[..., self.row]).mean(-1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return (self.at_risk[blocks] * u[:, 0]).log() - u[:, 1]

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        slope = u.reciprocal()
        slope[:, 1] = -1
        return slope

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        return torch.stack([u[:, 0].clamp(min=FLOOR), u[:, 1]], 1)

"""Average precision and partial AUC. A block is a positive row i of a task, and ℓ_ij = max(c − (s_i − s_j), 0)²."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..rows import Rows
from . import check_temperature
from .labels import Labels
from .supervised import Batch, Coupled

#: An exact pass that compares all pairs holds this many pairs at once, and is costly above the second number.
PAIRS_AT_ONCE = 2**20
COSTLY_PAIRS = 4_000_000


class Ranking(Coupled):
    """A batch is the drawn blocks' own rows, then rows that they all share.

    A subclass writes `from_outputs` and `outer`. `batch.labels` says, for each block, which shared rows are positive
    in its task. A sum over those rows, weighted by `batch.weight`, estimates the sum over all rows without bias.
    """

    def __init__(self, model: nn.Module, train: Rows, *, margin: float = 1.0, **common: Any) -> None:
        super().__init__(model, train, **common)
        self.margin, self.labels = margin, Labels(train.y, train.labelled)
        self.num_blocks = len(self.labels.row)
        self._ends: list[int] = [0, *self.labels.positives.cumsum(0).tolist()]
        if type(self).from_scores is Ranking.from_scores:
            self._charge_exact_pass(self.num_blocks * len(train))

    def _charge_exact_pass(self, comparisons: int) -> None:
        self.comparisons_per_pass = comparisons
        self.costly_pass |= comparisons > COSTLY_PAIRS

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Batch:
        index, weight = self.labels.shared(size, generator, torch.float64)
        x = self.data.request(torch.cat([self.labels.row.index_select(0, blocks), index]))
        tasks = self.labels.task.index_select(0, blocks)
        return Batch(
            x, self.data.y.index_select(0, index).T.index_select(0, tasks), self.data.masked(weight, index, tasks)
        )

    def pair_losses(self, blocks: Tensor, h: Tensor) -> Tensor:
        """ℓ of each block against each shared row: (..., blocks, shared rows)."""
        s, tasks, count = h.sigmoid(), self.labels.task.index_select(0, blocks), len(blocks)
        own = s[..., :count].flatten(-2).index_select(-1, tasks * count + torch.arange(count, device=self.device))
        return self.hinges(own[..., None], s[..., count:].index_select(-2, tasks))

    def hinges(self, own: Tensor, others: Tensor) -> Tensor:
        """ℓ, from the sigmoids of the blocks' own rows and of the rows that they are compared with."""
        return (others + (self.margin - own)).relu_().square()

    def negative_weights(self, blocks: Tensor, batch: Batch) -> Tensor:
        """Those that make a sum over the shared rows a mean over the negatives of each block's task."""
        return ~batch.labels * batch.weight / self.labels.negatives[self.labels.task[blocks], None]

    def from_scores(self, task: int, scores: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """`from_outputs`, with all rows as the shared ones. A subclass may know a quicker way."""
        for blocks in self._blocks_of(task).split(max(1, PAIRS_AT_ONCE // scores.numel())):
            h = torch.cat([scores.index_select(-1, self.labels.row[blocks]), scores], -1).unsqueeze(-2)
            every = torch.ones(len(self.data), dtype=torch.float64, device=self.device)
            weight = self.data.masked(every, slice(None), self.labels.task[blocks])
            batch = Batch(h, self.data.y[:, task].expand(len(blocks), -1), weight)
            yield blocks, self.from_outputs(blocks, batch, h.expand(*h.shape[:-2], self.tasks, -1))

    def _blocks_of(self, task: int) -> Tensor:
        return torch.arange(self._ends[task], self._ends[task + 1], device=self.device)


class AveragePrecision(Ranking):
    """g = (mean_j ℓ_ij [y_j = 1], mean_j ℓ_ij) over all rows, and f(u) = −u₁/u₂."""

    metric = "ap"

    def from_outputs(self, blocks: Tensor, batch: Batch, h: Tensor) -> Tensor:
        return self.from_losses(self.pair_losses(blocks, h), batch.labels, batch.weight / len(self.data))

    def from_losses(self, losses: Tensor, positive: Tensor, weight: Tensor) -> Tensor:
        """g, with weights that make a sum over the shared rows a mean over all rows."""
        weighted = losses * weight.to(losses.dtype)
        return torch.stack([(weighted * positive).sum(-1), weighted.sum(-1)], -1)

    def from_scores(self, task: int, scores: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        # ℓ_ij is a quadratic in s_j above the threshold s_i − c, so sorted running sums give every block's mean.
        blocks = self._blocks_of(task)
        s = scores.double().sigmoid()
        positives = s.index_select(-1, self.labels.row[blocks])
        threshold = (positives - self.margin).contiguous()

        def total(others: Tensor) -> Tensor:
            falling = others.sort(-1, descending=True).values
            count = torch.searchsorted(-falling.detach().contiguous(), -threshold.detach())
            first, second = (pad(power.cumsum(-1), (1, 0)).gather(-1, count) for power in (falling, falling.square()))
            return second - 2 * threshold * first + count * threshold.square()

        counted = s if self.data.labelled is None else s[..., self.data.labelled[:, task]]
        yield blocks, (torch.stack([total(positives), total(counted)], -1) / len(self.data)).to(scores.dtype)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return -u[:, 0] / u[:, 1]

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        hits, total = u.unbind(1)
        return torch.stack([total.reciprocal().neg(), hits / total.square()], 1)

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        hits, total = u.unbind(1)
        total = total.clamp(min=self.margin**2 / len(self.data))
        return torch.stack([hits.clamp(min=0).minimum(total), total], 1)


class PartialAUC(Ranking):
    """g = mean_j exp(ℓ_ij/λ) over the negative rows, and f(u) = λ log u.

    g is kept in float64, and a temperature λ at which that could overflow is refused.
    """

    metric = "pauc"

    def __init__(self, model: nn.Module, train: Rows, *, temperature: float = 1.0, **common: Any) -> None:
        super().__init__(model, train, **common)
        check_temperature(self.margin, temperature)
        self.temperature = temperature
        self._charge_exact_pass(int((self.labels.positives * self.labels.negatives).sum()))

    def from_outputs(self, blocks: Tensor, batch: Batch, h: Tensor) -> Tensor:
        return self.from_losses(self.pair_losses(blocks, h), self.negative_weights(blocks, batch))

    def from_losses(self, losses: Tensor, weight: Tensor) -> Tensor:
        """g, with weights that make a sum over the shared rows a mean over the negatives."""
        # The mean is estimated as 1 + mean (exp − 1): unbiased, and in the domain with no negative in the batch.
        return 1 + ((losses.double() / self.temperature).expm1() * weight).sum(-1, keepdim=True)

    def from_scores(self, task: int, scores: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        labelled = True if self.data.labelled is None else self.data.labelled[:, task]
        negatives = (~self.data.y[:, task] & labelled).nonzero().flatten()
        for blocks in self._blocks_of(task).split(max(1, PAIRS_AT_ONCE // scores.numel())):
            own = scores.index_select(-1, self.labels.row[blocks]).double().sigmoid()
            others = scores.index_select(-1, negatives).double().sigmoid()
            losses = self.hinges(own[..., None], others[..., None, :])
            yield blocks, (losses / self.temperature).exp().mean(-1, keepdim=True)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return self.temperature * u[:, 0].log()

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        return self.temperature / u

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u.clamp(min=1)

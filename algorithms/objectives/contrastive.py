"""Contrastive training. A block is a pair i of N, with unit embeddings a_i and b_i, and s_ij = a_i·b_j / τ.

g = ((1/N) Σ_j exp(s_ij − s_ii), (1/N) Σ_j exp(s_ji − s_ii)) and f(u) = (log N u₁ + log N u₂)/2. So F is the symmetric
cross-entropy with all pairs as one batch. The sums leave out the other pairs that share a side with pair i.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..batches.sources import ModelInput, Pending
from ..problem import upload
from ..rows import Rows
from ..scoring.retrieval import strangers
from . import objective_options
from .supervised import Coupled

#: An exact pass holds about so many similarities at once.
AT_ONCE = 2**20
#: Beyond so many pairs, the recorded objective compares some pairs with a fixed sample of this size.
READING = 2048
#: An exact pass is quadratic, so -v3 is refused beyond so many pairs.
MOST_EXACT = 50_000
#: A pair that is no negative has its similarity lowered by this, so that it is not the largest of its row.
FAR_BELOW = 1e4


class PairBatch(NamedTuple):
    """The drawn blocks' own pairs, then any further ones."""

    x: ModelInput | Pending
    weight: Tensor  # (blocks, rows): what each row stands for in a block's sum. 0 if it is not a negative.


class Contrastive(Coupled):
    """The model gives both embeddings of a pair side by side, as `Towers` does. A batch has max(B1, B2) pairs."""

    metric = "ndcg"
    needs = ("sides",)
    # A pair is visited once an epoch, so its row is stale, and a weight exp/u from before the step has no bound.
    default_order = "each"
    default_start = "lazy"
    blocks_are_items = positive_inner = True

    def __init__(self, model: nn.Module, train: Rows, *, temperature: float = 0.05, k: int = 10, **common: Any) -> None:
        super().__init__(model, train, **common)
        objective_options("contrastive", {"temperature": temperature})
        self.temperature, self.k, self.num_blocks = temperature, k, len(train)
        self.tasks = 2 * getattr(model, "size", 1)
        self.items_per_reading = min(READING, 16 * self.rows_per_chunk)
        self.costly_pass = len(train) > self.items_per_reading
        self.comparisons_per_pass = len(train) ** 2
        if len(train) > MOST_EXACT:
            self.why_no_snapshots = f"an exact pass compares all pairs with all, so -v3 takes at most {MOST_EXACT:,}"

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> PairBatch:
        index, weight = self._drawn(blocks, size, generator)
        return PairBatch(self.data.request(index), weight)

    def _drawn(self, blocks: Tensor, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        index, count, n = blocks, len(blocks), self.num_blocks
        if (further := max(size, 2) - count) > 0:
            index = torch.cat([blocks, upload(torch.randint(n, (further,), generator=generator), self.device)])
        return index, self.weights(index, count, self.data.x.dtype)

    def weights(self, index: Tensor, count: int, dtype: torch.dtype = torch.float64) -> Tensor:
        """For pairs of which the first `count` are blocks. Another block is one of N − 1, and a further pair of N."""
        sides, others = self.data.sides.index_select(0, index), len(index) - 1
        weight = strangers(sides[:count], sides, dtype).div_(others)
        weight[:, :count] *= 1 - 1 / self.num_blocks
        return weight

    def _sums(self, h: Tensor, own: slice, weight: Tensor) -> Tensor:
        """Σ_j weight_ij exp(s_ij − s_ii) for the `own` rows i, and the same with s_ji: (..., own, 2).

        The similarities keep the dtype of `h`. Each row's largest is taken out, so that no exponential overflows, and
        is put back in float64.
        """
        both, weight = h.unflatten(-2, (2, -1)), weight.to(h.dtype)
        anchors, others = both[..., own] / self.temperature, both.flip(-3)
        with torch.autocast(h.device.type, enabled=False):
            s = (anchors.mT @ others).add_(weight.sign().sub_(1), alpha=FAR_BELOW)
        shift = s.detach().amax(-1)
        sums = (s.sub_(shift[..., None]).exp_() * weight).sum(-1)
        return (sums.double() * (shift - (anchors * others[..., own]).sum(-2)).double().exp()).mT

    def from_outputs(self, blocks: Tensor, batch: PairBatch, h: Tensor) -> Tensor:
        return self._sums(h, slice(len(blocks)), batch.weight) + 1 / self.num_blocks

    def parts(self) -> Sequence[Any]:
        return [slice(None)]

    def from_scores(self, task: Any, scores: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        n, sides = self.num_blocks, self.data.sides
        size = max(16, AT_ONCE // (n * scores.shape[:-2].numel()))
        for own in (slice(first, min(first + size, n)) for first in range(0, n, size)):
            weight = strangers(sides[own], sides, scores.dtype).div_(n)
            yield torch.arange(own.start, own.stop, device=self.device), self._whole(self._sums(scores, own, weight))

    def _whole(self, sums: Tensor) -> Tensor:
        """g from the `_sums` over rows that stand for all pairs."""
        return sums + 1 / self.num_blocks

    def sampled_inner(self, blocks: Tensor) -> Tensor:
        index, weight = self._drawn(blocks, self.items_per_reading, torch.Generator().manual_seed(0))
        h = torch.cat([self.scores(self.data.request(part)) for part in index.split(self.rows_per_chunk)], -1)
        return self._whole(self._sums(h, slice(len(blocks)), weight))

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return (self.num_blocks * u).log().mean(1)

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        return 0.5 / u

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u.clamp(min=1 / self.num_blocks)


class InfoNCE(Contrastive):
    """The baseline: g is a pair's cross-entropy within its batch, and f(u) = u. The exact F is the same."""

    positive_inner = False

    def from_outputs(self, blocks: Tensor, batch: PairBatch, h: Tensor) -> Tensor:
        return self._sums(h, slice(len(blocks)), batch.weight.sign()).log1p().mean(-1, keepdim=True)

    def _whole(self, sums: Tensor) -> Tensor:
        return (self.num_blocks * sums).log1p().mean(-1, keepdim=True)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u[:, 0]

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        return torch.ones_like(u)

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u

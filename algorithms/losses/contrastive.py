"""Contrastive training as a loss. A block is a pair."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..errors import SettingError
from ..objectives.contrastive import Contrastive, InfoNCE, PairBatch
from ..options import Bounds
from ..rows import Pairs
from .arguments import as_key, batch_column, distinct_rows, plain
from .tracked import BlockValues, TrackedLoss, outcomes_only


def _numbered(sides: Any) -> Tensor:
    """(pairs, 2) numbers, equal for equal values. A text may stand on either side, but each side has its own ids."""
    numbers: dict[Any, int] = {}
    columns = []
    for place, side in enumerate(sides):
        values = map(as_key, side.tolist() if hasattr(side, "tolist") else side)
        keys = (value if isinstance(value, str | bytes) else (place, value) for value in values)
        columns.append([numbers.setdefault(key, len(numbers)) for key in keys])
    return torch.tensor(columns).T


class ContrastiveLoss(TrackedLoss):
    """The symmetric cross-entropy with all training pairs as negatives, from a small batch.

    >>> loss_fn = ContrastiveLoss(len(dataset))
    >>> loss_fn(encode(questions), encode(answers), index).backward()

    `sides` is two lists, such as all questions and all answers, or ids for them. Pairs that share a side are then not
    each other's negatives. In eval mode the value is the usual loss within the batch, which ignores `sides`.
    """

    objective_name = "contrastive"
    exponential = True
    gamma = 0.03
    needs = "two pairs"
    objective: Contrastive

    def __init__(
        self, pairs: int, *, temperature: float = 0.05, sides: Any = None, beta: float = 0.9, order: str | None = None
    ) -> None:
        pairs = plain(pairs)
        Bounds(2, closed=True, whole=True).check("the number of pairs", pairs)
        if sides is not None and [len(side) for side in sides] != [pairs, pairs]:
            raise SettingError(f"sides must be two lists, each with a value for all {pairs:,} pairs")
        numbers = None if sides is None else _numbered(sides)
        rows = Pairs(outcomes_only(pairs), outcomes_only(pairs), numbers)
        objective = Contrastive(nn.Identity(), rows, **self._checked(temperature=temperature))
        super().__init__(objective, torch.zeros(pairs, dtype=torch.long), 2, beta, order)

    def forward(self, a: Tensor, b: Tensor, index: Tensor | None = None) -> Tensor:
        """The embeddings are (rows, size), of any length. `index` has each pair's position; validation needs none."""
        if a.dim() != 2 or a.shape != b.shape:
            raise SettingError(
                f"both embeddings must have one shape (rows, size), not {tuple(a.shape)} and {tuple(b.shape)}"
            )
        h = torch.cat([normalize(side.to(torch.promote_types(side.dtype, torch.float32))) for side in (a, b)], 1)
        if not self.tracks:
            return self.compute(h)
        return self.compute(h, batch_column("index", index, h))

    def estimate(self, output: Tensor, *columns: Tensor) -> BlockValues | None:
        (index,), objective = columns, self.objective
        if (distinct := distinct_rows(index, objective.num_blocks)) is not None:
            output, index = output[distinct], index[distinct]
        if len(index) < 2:
            return None
        batch = PairBatch(output, objective.weights(index, len(index), output.dtype))
        return BlockValues(index, objective.from_outputs(index, batch, output.T))

    def batch_objective(self, output: Tensor, *columns: Tensor) -> Tensor | None:
        if len(output) < 2:
            return None
        blocks = torch.arange(len(output), device=output.device)
        rows = Pairs(outcomes_only(len(output)), outcomes_only(len(output)))
        within = InfoNCE(nn.Identity(), rows, temperature=self.objective.temperature)
        return within.from_outputs(blocks, PairBatch(output, blocks[:, None] != blocks), output.T).mean()

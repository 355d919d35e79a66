"""Draws rows by their labels, at a cost that does not grow with the number of rows."""

import torch
from torch import Tensor, nn

from ..errors import SettingError
from ..problem import upload


class Labels(nn.Module):
    """An index of a (rows, tasks) table of labels."""

    positives: Tensor  # (tasks,): how many each task has
    negatives: Tensor
    first: Tensor  # (tasks,): where a task's positives begin in the next two
    task: Tensor  # (all positives,), by task and then by row
    row: Tensor
    gaps: Tensor  # the negatives before each row that is not one, plus task · rows, which keeps them sorted
    first_gap: Tensor  # (tasks,)

    def __init__(self, y: Tensor, labelled: Tensor | None = None) -> None:
        super().__init__()
        self.rows = len(y)
        task, row = y.T.nonzero().T.contiguous()
        positives = task.bincount(minlength=y.shape[1])
        other_task, other_row = (task, row) if labelled is None else (y | ~labelled).T.nonzero().T
        others = other_task.bincount(minlength=y.shape[1])
        negatives = len(y) - others
        if one_class := ((positives == 0) | (negatives == 0)).nonzero().flatten().tolist():
            raise SettingError(f"task {one_class[0]} has only one class in the training rows")
        first = positives.cumsum(0) - positives
        buffers = {"positives": positives, "negatives": negatives, "first": first, "task": task, "row": row}
        buffers["first_gap"] = others.cumsum(0) - others
        passed = torch.arange(len(other_row), device=y.device) - buffers["first_gap"][other_task]
        buffers["gaps"] = other_task * len(y) + other_row - passed
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

        # Shared rows follow the mean of the tasks' half-positive distributions, so a rare label is seen often.
        lift = 1 / positives.double() - 1 / negatives.double()
        chance = lift.new_full((len(y),), float((1 / negatives.double()).sum())).cpu()
        chance.index_add_(0, row.cpu(), lift[task].cpu())
        chance /= chance.sum()
        self._rarity, self._cumulative = chance.reciprocal(), chance.cumsum(0)[:-1]

    def shared(self, size: int, generator: torch.Generator, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Rows for all tasks at once, and weights that make a weighted sum over them an unbiased sum over all."""
        points = torch.rand(size, generator=generator, dtype=torch.float64)
        index = torch.searchsorted(self._cumulative, points)
        weight = self._rarity.index_select(0, index).div_(size).to(dtype)
        return upload(index, self.row.device), upload(weight, self.row.device)

    def nth_positive(self, tasks: Tensor, n: Tensor) -> Tensor:
        """The rows of each task's n-th positives. `n` is (len(tasks), any)."""
        return self.row[self.first[tasks, None] + n]

    def nth_negative(self, tasks: Tensor, n: Tensor) -> Tensor:
        """As `nth_positive`. The n-th negative lies at n plus the other rows before it, found by bisection."""
        passed = torch.searchsorted(self.gaps, tasks[:, None] * self.rows + n, right=True) - self.first_gap[tasks, None]
        return n + passed

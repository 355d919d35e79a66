"""Multi-task AUC as a loss."""

from typing import Any

import torch
from torch import Tensor, nn

from ..objectives.auc import AUC, TaskBatch
from .arguments import batch_labels, batch_outputs, training_labels
from .tracked import BlockValues, TrackedLoss, outcomes_only


class AUCLoss(TrackedLoss):
    """Maximises each task's AUC. It has parameters of its own, so give those to the optimiser too.

    >>> loss_fn = AUCLoss(train_labels)
    >>> loss_fn(model(x), y).backward()
    """

    objective: AUC
    objective_name = "auc"
    needs = "a positive and a negative row"

    def __init__(self, labels: Any, *, margin: float = 1.0, beta: float = 0.1, order: str | None = None) -> None:
        y = training_labels(labels)
        objective = AUC(nn.Identity(), outcomes_only(len(y), y), **self._checked(margin=margin))
        super().__init__(objective, torch.arange(objective.tasks), 2, beta, order)

    def forward(self, output: Tensor, y: Tensor, index: Tensor | None = None) -> Tensor:
        """`index` is not needed. It is taken so that one loop serves every loss."""
        h = batch_outputs(output, self.objective.tasks)
        return self.compute(h, batch_labels(y, h))

    def estimate(self, output: Tensor, *columns: Tensor) -> BlockValues | None:
        positive = columns[0].T.to(output.dtype)
        positives = positive.sum(1, keepdim=True)
        negatives = len(output) - positives
        blocks = (positives * negatives).flatten().nonzero().flatten()
        if len(blocks) == 0:
            return None
        weight = torch.where(columns[0].T, positives, negatives).reciprocal_()
        drawn = [positive, weight, output.T, self.objective.a, self.objective.b]
        positive, weight, h, a, b = drawn if len(blocks) == len(positive) else (each[blocks] for each in drawn)
        batch = TaskBatch(output, positive, positive.add(positive).sub_(1), weight)
        return BlockValues(blocks, self.objective.from_drawn(batch, h, a, b))

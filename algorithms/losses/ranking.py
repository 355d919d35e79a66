"""Average precision and partial AUC as losses. A block is a positive row of a task."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..errors import SettingError
from ..objectives.ranking import AveragePrecision, PartialAUC, Ranking
from ..rows import Rows
from .arguments import batch_column, batch_labels, batch_outputs, distinct_rows, training_labels
from .tracked import BlockValues, TrackedLoss, outcomes_only


class RankingLoss(TrackedLoss):
    #: How many of a task's positives a batch must hold.
    least_positives: ClassVar[int]

    objective: Ranking
    block_keys: Tensor  # (m,): task · rows + row, which is sorted

    def __init__(
        self, kind: type[Ranking], labels: Any, width: int, beta: float, order: str | None, **options: Any
    ) -> None:
        y = training_labels(labels)
        objective = kind(nn.Identity(), outcomes_only(len(y), y), **self._checked(**options))
        super().__init__(objective, objective.labels.task, width, beta, order)
        labels = objective.labels
        #: Each task's negatives and positives.
        self.class_sizes = list(zip(labels.negatives.tolist(), labels.positives.tolist(), strict=True))
        self._keep(block_keys=labels.task * len(y) + labels.row)

    def forward(self, output: Tensor, y: Tensor, index: Tensor | None = None) -> Tensor:
        """`index` has each row's position among the training labels. Validation needs none."""
        h = batch_outputs(output, self.objective.tasks)
        if not self.tracks:
            return self.compute(h, batch_labels(y, h))
        return self.compute(h, batch_labels(y, h), batch_column("index", index, h))

    def estimate(self, output: Tensor, *columns: Tensor) -> BlockValues | None:
        (y, index), objective = columns, self.objective
        rows, sizes = objective.labels.rows, self.class_sizes
        if (distinct := distinct_rows(index, rows)) is not None:
            output, y, index = output[distinct], y[distinct], index[distinct]
        if not torch.equal(y, objective.data.y.index_select(0, index)):
            raise SettingError(
                "the batch's labels differ from the training labels at its index; build the loss from the labels of "
                "the dataset that Indexed wraps, and validate under torch.no_grad()"
            )
        counts = y.sum(0).tolist()
        usable = [min(total, self.least_positives) <= p < len(y) for p, (_, total) in zip(counts, sizes, strict=True)]
        positive = y.T
        tasks, own = (positive if all(usable) else positive & y.new_tensor(usable)[:, None]).nonzero().unbind(1)
        if len(own) == 0:
            return None
        blocks = torch.searchsorted(self.block_keys, index.index_select(0, own).add_(tasks, alpha=rows))
        s, own = output.sigmoid().T.index_select(0, tasks), own[:, None]
        losses = objective.hinges(s.gather(1, own), s)
        return BlockValues(blocks, self._inner(losses, positive.index_select(0, tasks), tasks, own, counts))

    def _inner(self, losses: Tensor, positive: Tensor, tasks: Tensor, own: Tensor, counts: list[int]) -> Tensor:
        """g, from each block's ℓ against every row of the batch, and which of those are positive: (blocks, rows).

        Each block has one of the `tasks`, and its `own` row. The batch holds `counts` positives of each task.
        """
        raise NotImplementedError

    def batch_objective(self, output: Tensor, *columns: Tensor) -> Tensor | None:
        usable = columns[0].any(0) & ~columns[0].all(0)
        if not usable.any():
            return None
        rows = Rows(output[:, usable], columns[0][:, usable])
        return type(self.objective)(nn.Identity(), rows, **self._options()).exact_objective()


class APLoss(RankingLoss):
    """Maximises average precision, over the positives of all tasks. Its value is minus a smooth form of that.

    >>> loss_fn = APLoss(train_labels)
    >>> loss_fn(model(x), y, index).backward()
    """

    objective: AveragePrecision
    objective_name = "ap"
    gamma_scale = 0.01
    least_positives = 2
    needs = "two positive rows and a negative one"

    def __init__(self, labels: Any, *, margin: float = 1.0, beta: float = 0.5, order: str | None = None) -> None:
        super().__init__(AveragePrecision, labels, 2, beta, order, margin=margin)

    def _inner(self, losses: Tensor, positive: Tensor, tasks: Tensor, own: Tensor, counts: list[int]) -> Tensor:
        rows, size = self.objective.labels.rows, losses.shape[1]
        # The share of the training set that each negative and each other positive stands for, by task.
        shares = [
            (negatives / max(1, size - p) / rows, (positives - 1) / max(1, p - 1) / rows)
            for p, (negatives, positives) in zip(counts, self.class_sizes, strict=True)
        ]
        weight = losses.new_tensor(shares).index_select(0, tasks).gather(1, positive.long())
        weight.scatter_(1, own, 1 / rows)  # a block's own row is in its batch for certain, so it stands for itself
        return self.objective.from_losses(losses, positive, weight)


class PartialAUCLoss(RankingLoss):
    """Maximises the AUC at low false-positive rates. The lower the `temperature`, the fewer negatives count."""

    objective: PartialAUC
    objective_name = "pauc"
    exponential = True
    gamma_scale = 0.01
    least_positives = 1
    needs = "a positive and a negative row"

    def __init__(
        self, labels: Any, *, margin: float = 1.0, temperature: float = 1.0, beta: float = 0.5, order: str | None = None
    ) -> None:
        super().__init__(PartialAUC, labels, 1, beta, order, margin=margin, temperature=temperature)

    def _inner(self, losses: Tensor, positive: Tensor, tasks: Tensor, own: Tensor, counts: list[int]) -> Tensor:
        shares = losses.new_tensor([[1 / max(1, losses.shape[1] - p)] for p in counts], dtype=torch.float64)
        return self.objective.from_losses(losses, shares.index_select(0, tasks).where(~positive, 0))

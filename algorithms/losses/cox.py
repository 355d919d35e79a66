"""Cox's partial likelihood as a loss. A block is a row with an event."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import SettingError
from ..objectives.cox import Cox
from ..objectives.supervised import Batch
from ..rows import Rows
from .arguments import as_tensor, batch_column, batch_outputs, distinct_rows
from .tracked import BlockValues, TrackedLoss, outcomes_only

#: With a smaller share of censored rows, all rows are one class. Many batches would otherwise lack the other.
FEW_CENSORED = 0.1
#: In training, a higher score counts as this one. Sums of its exponential still fit in float64.
HIGHEST_SCORE = 600


class CoxLoss(TrackedLoss):
    """Risk sets are those of the whole training set, however small the batch. A higher output means more at risk.

    >>> loss_fn = CoxLoss(time, event)
    >>> loss_fn(model(x), index).backward()

    For a validation value, build a second one from the validation rows, in eval mode.
    """

    objective_name = "cox"
    exponential = True
    gamma_scale = 0.01
    needs = "two events and a censored row"

    objective: Cox
    common: Tensor  # (rows,): whether a row is of the events' class

    def __init__(self, time: Any, event: Any, *, beta: float = 0.5, order: str | None = None) -> None:
        time, event = as_tensor(time), as_tensor(event)
        if time.isnan().any() or not ((event == 0) | (event == 1)).all():
            raise SettingError("CoxLoss(time, event) needs a time for every row, and events of 0 or 1")
        rows = outcomes_only(len(time), time=time, event=event)
        objective = Cox(nn.Identity(), rows)
        super().__init__(objective, torch.zeros_like(objective.row), 2, beta, order)
        self._keep(common=rows.event | ((~rows.event).double().mean() < FEW_CENSORED))
        self._sizes = int(self.common.sum()), int((~self.common).sum())

    def forward(self, output: Tensor, index: Tensor | None = None) -> Tensor:
        h = batch_outputs(output, 1)
        return self.compute(h, batch_column("index", index, h))

    def estimate(self, output: Tensor, *columns: Tensor) -> BlockValues | None:
        (index,), cox, (all_common, all_censored) = columns, self.objective, self._sizes
        if (distinct := distinct_rows(index, len(cox.data))) is not None:
            output, index = output[distinct], index[distinct]
        own, common = cox.data.event[index].nonzero().flatten(), self.common[index]
        others = int(common.sum()) - 1
        censored = len(index) - 1 - others
        if len(own) == 0 or (others == 0 and all_common > 1) or (censored == 0 and all_censored > 0):
            return None
        blocks, time = torch.searchsorted(cox.row, index[own]), cox.data.time[index]

        # Each other row stands for its class, and a block's own row for itself alone.
        stands_for = output.new_full(index.shape, all_censored / max(1, censored), dtype=torch.float64)
        stands_for.masked_fill_(common, (all_common - 1) / max(1, others))
        weight = (stands_for * (time >= time[own, None])).scatter_(1, own[:, None], 1) / cox.at_risk[blocks, None]
        if output.max() > HIGHEST_SCORE:
            output = output.detach().clamp(max=HIGHEST_SCORE) + (output - output.detach())
        h = torch.cat([output[own], output.T.expand(len(own), -1)], 1).view(1, -1)
        return BlockValues(blocks, cox.from_outputs(blocks, Batch(h, common, weight), h))

    def batch_objective(self, output: Tensor, *columns: Tensor) -> Tensor | None:
        (index,), data = columns, self.objective.data
        distinct_rows(index, len(data))
        if not data.event[index].any():
            return None
        return Cox(nn.Identity(), Rows(output, time=data.time[index], event=data.event[index])).exact_objective()

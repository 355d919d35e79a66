"""Group distributionally robust training as a loss, round any loss of single rows. A block is a group."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import SettingError
from ..objectives.group_dro import GroupBatch, GroupDRO
from .arguments import as_tensor, batch_column
from .tracked import BlockValues, TrackedLoss, outcomes_only

#: The square of exp(40) is near the end of float32.
STEEPEST = 40


class GroupDROLoss(TrackedLoss):
    """Leans towards the groups with the highest mean loss. It has a parameter of its own, for the optimiser.

    >>> loss_fn = GroupDROLoss(train_groups)
    >>> loss_fn(cross_entropy(model(x), y, reduction="none"), group).backward()
    """

    objective_name = "group-dro"

    objective: GroupDRO
    groups: Tensor  # the user's numbers for them, sorted

    def __init__(
        self,
        groups: Any,
        *,
        divergence: str = "kl",
        temperature: float = 1.0,
        quantile: float = 0.5,
        beta: float = 0.1,
        order: str | None = None,
    ) -> None:
        given = as_tensor(groups)
        names, group = batch_column("groups", given, given).unique(return_inverse=True)
        options = self._checked(divergence=divergence, temperature=temperature, quantile=quantile)
        rows = outcomes_only(len(group), torch.zeros(len(group)), group=group)  # the labels are the user's affair
        objective = GroupDRO(nn.Identity(), rows, **options)
        super().__init__(objective, torch.arange(len(names)), 2, beta, order)
        self._keep(groups=names)

    def forward(self, losses: Tensor, group: Tensor) -> Tensor:
        """Several losses for one row, as for several labels, are averaged."""
        if losses.dim() == 0:
            raise SettingError('GroupDROLoss needs each row\'s loss; compute it with reduction="none"')
        losses = losses.flatten(1).mean(1) if losses.dim() > 1 else losses
        return self.compute(losses, batch_column("group", group, losses))

    def estimate(self, output: Tensor, *columns: Tensor) -> BlockValues | None:
        names, place, counts = columns[0].unique(return_inverse=True, return_counts=True)
        if len(names) == 0:
            return None
        blocks = torch.searchsorted(self.groups, names).clamp_(max=len(self.groups) - 1)
        if self.tracks and not torch.equal(self.groups[blocks], names):
            stranger = names[self.groups[blocks] != names][0]
            raise SettingError(f"group {int(stranger)} is not among the training groups that the loss was built from")
        batch = GroupBatch(output, place, place, counts)
        g, dro = self.objective.from_losses(blocks, batch, output.double()), self.objective
        if (
            self.tracks
            and dro.divergence == "kl"
            and STEEPEST * dro.temperature < (excess := g[:, 0].max().item()) < math.inf
        ):
            raise SettingError(
                f"a group's mean loss lies {excess:.3g} above the level ν, whose exponential at temperature "
                f"{dro.temperature} would overflow the optimiser; raise temperature, or set divergence to cvar"
            )
        return BlockValues(blocks, g)

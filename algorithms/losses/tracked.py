"""What a call of any loss does: it moves the tracker, and gives a value whose gradient is G."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import SettingError
from ..parts.visit import Visit
from ..problem import mean_outer
from ..rows import Rows
from .hugging_face import calling_trainer, join_checkpoints
from .placement import move, working_device
from .processes import joined, process_count
from .state import StatefulLoss

#: Training is refused once so many batches have passed and none could be used.
PATIENCE = 100
#: A tracker that lies further below its batch's g is out of date. The gradient is then weighted as if it lay here.
LARGEST_WEIGHT = 1e6


class BlockValues(NamedTuple):
    """The blocks that a batch can estimate, and their g."""

    blocks: Tensor
    g: Tensor


def outcomes_only(count: int, y: Tensor | None = None, **outcomes: Any) -> Rows:
    """Rows for an objective whose outputs come from the user's own model."""
    return Rows(torch.empty(count, 0), y, **outcomes)


class TrackedLoss(StatefulLoss):
    """In training, each call moves the tracker and returns an estimate of F whose gradient is G.

    In eval mode or without gradients it returns F on the batch alone, and no state moves.
    """

    #: The `gamma_scale` of an `MSVR` optimiser that is given none.
    gamma_scale: ClassVar[float] = 1.0
    #: Or its γ itself, where the paper's is far too large.
    gamma: ClassVar[float | None] = None
    #: What a batch must hold to be of use.
    needs: ClassVar[str] = "a row"
    #: Whether g is a mean of exponentials and f its logarithm, so that a block's weight g/u needs a bound.
    exponential: ClassVar[bool] = False
    #: The parameters whose step size `backbone_lr_scale` multiplies, if the loss knows the model.
    backbone: Sequence[nn.Parameter] = ()

    @property
    def tracks(self) -> bool:
        return self.training and torch.is_grad_enabled()

    def estimate(self, output: Tensor, *columns: Tensor) -> BlockValues | None:
        """g without bias, from a batch of training rows. None if it can estimate no block."""
        raise NotImplementedError

    def batch_objective(self, output: Tensor, *columns: Tensor) -> Tensor | None:
        """F as if the batch were all the data. Its rows need not be training rows."""
        found = self.estimate(output, *columns)
        return None if found is None else mean_outer(self.objective, *found)

    def compute(self, output: Tensor, *columns: Any) -> Tensor:
        """What `forward` returns, once it has given its arguments their shapes."""
        tracks, home, device = self.tracks, output.device, working_device(output.device)
        if self.u.device != device:
            move(self, device)
        if tracks and not self.tracking.directed and (trainer := calling_trainer()):
            join_checkpoints(self, trainer)  # an MSVR stores its loss by itself
        output = output.to(device, torch.promote_types(output.dtype, torch.float32))
        if tracks and process_count() > 1:
            output, *rest = joined(output, *columns)
            columns = tuple(rest)
        loss = self._tracked(output, *columns) if tracks else self.batch_objective(output, *columns)
        if loss is None:  # every parameter still gets a gradient, as DistributedDataParallel expects
            loss = self.value + 0 * sum((p.sum() for p in self.parameters()), output.sum())
        loss = loss.to(output.dtype).to(home)
        return self.tracking.watched(loss) if tracks else loss

    def _tracked(self, output: Tensor, *columns: Tensor) -> Tensor | None:
        found, tracking = self.estimate(output, *columns), self.tracking
        blocks = None if found is None else found.blocks
        visit = tracking.visit(blocks, self.u, self.visited, self._shares)
        if found is None or visit is None:
            return None
        g = found.g.detach().double()[None]
        value: Tensor | float
        if tracking.at_weights_before:
            slope, value = visit.at_weights_before(g), self._value_before(visit, g)
        else:
            slope = visit.at_weights_now(g)
            value = float(self.objective.outer(found.blocks, visit.rows[0]).mean())
            if not math.isfinite(value):  # as when float16 overflows: a scaler skips the step, and so does the tracker
                return found.g.sum() * math.nan
            tracking.finish(visit)
            self.value.fill_(value)
        if self.exponential:
            slope = slope.minimum(LARGEST_WEIGHT * visit.share / g.abs())
        loss = (found.g * slope[0].to(found.g.dtype)).sum()
        loss.detach().fill_(value)  # a sum's gradient does not depend on its value
        return loss

    def _value_before(self, visit: Visit, g: Tensor) -> Tensor:
        """F as a plain average would track it. Lightning logs the closure's first call too, so it needs a value."""
        rows = visit.u.lerp(g, visit.rates.beta)
        rows = rows if visit.visited is None else rows.where(visit.visited, g)
        return self.objective.outer(visit.blocks, self.objective.project(visit.blocks, rows[0])).mean()

    def _shares(self, blocks: Tensor | None) -> Tensor | float | None:
        """Count a batch, and give each block its weight in G: (blocks, 1).

        With one kind of block, and no batch that lacks it, that is 1/B1. Otherwise a kind's mean is divided by how
        often batches have held it, so that a rare task or group counts as much in the long run as it does in F.
        """
        self.batches.add_(1)
        if blocks is None:
            if self.batches >= PATIENCE and not self.seen.any():
                raise SettingError(
                    f"{type(self).__name__} has learnt nothing from {PATIENCE} batches, since it needs {self.needs} "
                    "in one; shuffle, use larger batches, or oversample the rare class"
                )
            return None
        if len(self.seen) == 1:
            return int(self.batches) / (int(self.seen.add_(1)) * len(blocks))
        kinds = self.kind.index_select(0, blocks)
        counts = kinds.bincount(minlength=len(self.seen))
        self.seen.add_(counts.sign())
        return (self.portion * self.batches / (counts * self.seen)).index_select(0, kinds)[:, None]

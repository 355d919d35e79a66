"""Means over the whole data set, for a loss that is a function of them. docs/statistics.md shows their use."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn

from ..engine.replay import give_zero_gradients
from ..errors import SettingError
from ..moments import FrechetDistance, mean_and_covariance, moments
from ..settings import check_setting
from .arguments import as_tensor, plain
from .hugging_face import calling_trainer, join_checkpoints
from .placement import working_device
from .processes import process_count
from .running_mean import SAME_BATCHES, Pooled, RunningMean, State


class TrackedStatistic(nn.Module):
    """In training, it stands for a mean over all the data: its value is a tracker's, and its gradient the batch's.

    In eval mode or without gradients it is the batch's own mean, and no state moves. `beta` is the weight of a new
    batch. By default it sets itself under an optimiser that corrects the tracker, and is 0.5 under any other.
    """

    #: The fewest rows that a batch may have, over all processes.
    fewest_rows = 1

    def __init__(self, beta: float | None = None) -> None:
        super().__init__()
        self.running = RunningMean()
        self.beta = beta
        #: In the first corrected step, the rows of the closure's first call.
        self._first_rows: list[Tensor] = []
        #: Whether the closure has called it, and has not called `backward` since.
        self._awaits_backward = False

    @property
    def beta(self) -> float | None:
        return self.running.beta

    @beta.setter
    def beta(self, beta: float | None) -> None:
        if beta is not None:
            check_setting("beta", plain(beta))
        self.running.beta = plain(beta)

    def batch_mean(self, values: Tensor) -> Tensor:
        """Return the mean over these rows, in float64."""
        raise NotImplementedError

    def track(self, values: Tensor) -> Tensor:
        """Return the tracked counterpart of `batch_mean`."""
        name = type(self).__name__
        if not isinstance(values, Tensor) or values.is_complex():
            kind = "complex ones; see torch.view_as_real" if isinstance(values, Tensor) else type(values).__name__
            raise SettingError(f"{name} takes a tensor of real numbers, not {kind}")
        if not values.dim() or not values.numel():
            raise SettingError(f"{name} takes the mean over the first axis, and got the shape {tuple(values.shape)}")
        values = values.to(working_device(values.device))
        own, tracks = self.batch_mean(values), self.training and torch.is_grad_enabled()
        batch = Pooled(own.detach(), len(values))
        if tracks and process_count() > 1:
            batch = _over_processes(batch)
            own = own * (len(values) * process_count() / batch.rows)  # DistributedDataParallel averages the gradients
        if batch.rows < self.fewest_rows:
            raise SettingError(f"{name} needs at least {self.fewest_rows} rows in a batch; set drop_last=True")
        return self._tracked(values, own, batch) if tracks else own

    def _tracked(self, values: Tensor, own: Tensor, batch: Pooled) -> Tensor:
        running = self.running
        if running.state.u.numel() and running.state.u.shape != own.shape:
            raise SettingError(
                f"{type(self).__name__} has tracked a mean of the shape {tuple(running.state.u.shape)}, and these rows "
                f"give {tuple(own.shape)}; put the rows on the first axis, and use a new one for each statistic"
            )
        if running.director is None and (trainer := calling_trainer()):
            join_checkpoints(self, trainer)
        if running.point:
            self._check_closure(values)
        value = running.hear(batch)
        if running.point == "before":
            return self._rehearsed(value, own)
        result = value + (own - own.detach())
        if result.requires_grad and running.point is None and running.settings.parts.looks_back:
            result.register_hook(lambda _: running.differentiated(batch))
        return result

    def _rehearsed(self, value: Tensor, own: Tensor) -> Tensor:
        """Return the result of a call at the earlier weights. Unless its gradient is needed, `backward` ends here."""
        running = self.running
        skips = not running.settings.parts.estimate.corrects and process_count() == 1
        if skips or not own.requires_grad:
            own = own.detach().requires_grad_()

        def on_backward(_: Tensor) -> None:
            self._awaits_backward = False
            if skips and running.director:
                give_zero_gradients(running.director.parameters)

        result, self._awaits_backward = value + (own - own.detach()), True
        result.register_hook(on_backward)
        return result

    def _check_closure(self, values: Tensor) -> None:
        """Refuse a closure that would mix two statistics in one tracker, or that draws a new batch at each call."""
        running = self.running
        if running.point == "before" and not running.has_heard:
            self._first_rows, self._awaits_backward = [], False
        if running.point == "before" and self._awaits_backward:
            raise SettingError(
                f"{type(self).__name__} was called twice with no backward() between; use one for each statistic, and "
                "to accumulate gradients, call backward() after each batch, outside any activation checkpointing"
            )
        if running.state.u.numel():
            return
        rows = values.detach().double()  # at the first step both calls have the same weights, and so the same rows
        if running.point == "before":
            self._first_rows.append(rows)
        elif self._first_rows and (first := self._first_rows.pop(0)).shape == rows.shape:
            spread = (rows - rows.mean(0)).square().sum()
            if 0 < spread < 2 * (rows - first).square().sum():  # two batches differ by twice their spread
                raise SettingError(SAME_BATCHES)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Save the tracker. It is in no buffer, since casts, weight averaging and DDP must not touch it."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: tensor for name, tensor in self.running.state.as_tensors().items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        saved = {name: state_dict.pop(prefix + name) for name in State._fields if prefix + name in state_dict}
        missing_keys = others[2]
        missing_keys += [prefix + name for name in State._fields if name not in saved]
        if len(saved) == len(State._fields):
            self.running.state = State.from_tensors(saved)
        super()._load_from_state_dict(state_dict, prefix, *others)


def _over_processes(batch: Pooled) -> Pooled:
    """Add up the means of all processes, each of which may have another number of rows."""
    total = torch.cat([batch.mean.flatten(), batch.mean.new_ones(1)]) * batch.rows
    distributed.all_reduce(total)
    return Pooled(total[:-1].view_as(batch.mean) / total[-1], round(float(total[-1])))


def _like(values: Tensor, result: Tensor) -> Tensor:
    """Put a result on the device of the values and in their precision, but at least in float32."""
    return result.to(torch.promote_types(values.dtype, torch.float32)).to(values.device)


class TrackedMean(TrackedStatistic):
    """`mean(values)` stands for `values.mean(0)`, as if the batch were all the data. Rows may have any shape.

    >>> mean = TrackedMean()
    >>> optimizer = MSVR(model.parameters(), mean, lr=0.01, rule="cosine", steps=steps)
    >>> loss = (mean(payoffs(model(noise))) - prices).square().mean()  # in the closure of optimizer.step
    """

    def batch_mean(self, values: Tensor) -> Tensor:
        return values.to(torch.promote_types(values.dtype, torch.float32)).mean(0).double()

    def forward(self, values: Tensor) -> Tensor:
        return _like(values, self.track(values))


class MeanAndCovariance(NamedTuple):
    mean: Tensor
    covariance: Tensor


class TrackedCovariance(TrackedStatistic):
    """Gives the mean and the covariance of (rows, d) features, as if the batch were all the data.

    It keeps one matrix, and makes none for a single row. A corrected covariance can have small negative eigenvalues.
    """

    fewest_rows = 2

    def batch_mean(self, values: Tensor) -> Tensor:
        return moments(values)

    def forward(self, features: Tensor) -> MeanAndCovariance:
        return MeanAndCovariance(*(_like(features, each) for each in mean_and_covariance(self.track(features))))


class FrechetLoss(TrackedStatistic):
    """The squared Fréchet distance, as in the FID, from `real_features` to the features of all that a model makes.

    >>> loss_fn = FrechetLoss(encoder(real_images))
    >>> optimizer = MSVR(generator.parameters(), loss_fn, lr=0.01, rule="cosine", steps=steps)
    >>> loss = loss_fn(encoder(generator(noise)))  # in the closure of optimizer.step
    """

    fewest_rows = 2

    def __init__(self, real_features: Any, *, beta: float | None = None) -> None:
        super().__init__(beta)
        self.distance = FrechetDistance(as_tensor(real_features))

    def batch_mean(self, values: Tensor) -> Tensor:
        return self.distance.checked(moments(values))

    def forward(self, features: Tensor) -> Tensor:
        return _like(features, self.distance(self.track(features)))

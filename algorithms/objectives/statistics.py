"""A base class for a loss that is a function of means over the whole data set."""

from typing import Any

import torch
from torch import Tensor

from ..batches.copies import map_tensors
from ..engine.draws import stream_seed
from ..errors import SettingError
from ..problem import Problem, device_of


class StatisticsProblem(Problem):
    """Minimises `loss(statistics(all rows))`. A subclass writes those two methods, and `draw`.

    It is a `Problem` with one block, whose g is all the statistics. A study judges a trial by the same loss on
    `rows_per_evaluation` rows, which every trial shares. Override `evaluate` to judge by held-out data instead.
    """

    num_blocks = 1
    metric = "loss"
    default_order = "each"
    default_start = "average"
    rows_per_evaluation = 16_384
    rows_per_chunk = 1024
    #: The shape of what `statistics` returns, once it has been called.
    _shape: torch.Size | None = None

    def draw(self, size: int, generator: torch.Generator) -> Any:
        """Draw a batch of `size` rows, or of noise for as many. The generator is on the CPU, and we move the batch."""
        raise NotImplementedError(f"{type(self).__name__} needs draw(size, generator)")

    def statistics(self, batch: Any) -> Tensor:
        """Run the model, and return means over the batch's rows, in any shape. `moments` gives a covariance's."""
        raise NotImplementedError(f"{type(self).__name__} needs statistics(batch)")

    def loss(self, statistics: Tensor) -> Tensor:
        """Return one number, as if these were the statistics of all the data. It must use no parameter."""
        raise NotImplementedError(f"{type(self).__name__} needs loss(statistics)")

    def estimate(self, seed: int) -> Tensor:
        """Return the statistics of `rows_per_evaluation` rows, which this seed draws."""
        generator, rows = torch.Generator().manual_seed(seed), self.rows_per_evaluation
        total: Any = 0
        for first in range(0, rows, self.rows_per_chunk):
            size = min(self.rows_per_chunk, rows - first)
            total = total + self._checked(self._on_device(self.draw(size, generator))) * (size / rows)
        return torch.as_tensor(total)

    def evaluate(self, split: str) -> Tensor | float:
        return self.loss(self.estimate(stream_seed(0, split)))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Any:
        return self._on_device(self.draw(size, generator))

    def inner(self, blocks: Tensor, batch: Any) -> Tensor:
        return self._checked(batch).reshape(1, -1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        assert self._shape is not None
        return torch.stack([self.loss(row.view(self._shape)) for row in u])

    def _on_device(self, batch: Any) -> Any:
        device = device_of(self)
        return map_tensors(lambda tensor: tensor.to(device), batch)

    def _checked(self, batch: Any) -> Tensor:
        """Return the batch's statistics, and refuse a shape that changes."""
        found = self.statistics(batch)
        if not isinstance(found, Tensor):
            raise SettingError(f"statistics() must return one tensor, not a {type(found).__name__}; use torch.cat")
        if self._shape not in (None, found.shape):
            raise SettingError(
                f"statistics() returned the shape {tuple(found.shape)} after {tuple(self._shape or ())}; "
                "it must take the mean over the batch's rows, as .mean(0) does"
            )
        self._shape = found.shape
        return found

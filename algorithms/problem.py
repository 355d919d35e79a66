"""The interface between an objective and the solver."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from .batches.division import Division
from .errors import SettingError


class Problem(nn.Module):
    """Minimise ``F(w) = (1/m) Σ_i f_i(g_i(w))``, where ``w`` is this module's parameters.

    A subclass sets `num_blocks` and writes `sample`, `inner` and `outer`. All else is optional.
    `check_problem` tests one.
    """

    num_blocks: int
    #: n, the mean number of items of a block.
    items_per_block: int | None = None
    #: The samples that an exact pass costs.
    rows_per_pass: int | None = None
    #: About how many rows may go through the model at once, in the start and in an exact pass.
    rows_per_chunk: int = 4096
    #: True if the recorded objective should come from a fixed sample, although an exact pass exists.
    costly_pass: bool = False
    #: The size of that sample's batches.
    items_per_reading: int = 128
    #: The name of what `evaluate` returns, and whether "min" or "max" is better.
    metric: str = "objective"
    mode: str = "min"
    #: False if `evaluate` gives one value for "val" and "test".
    has_splits: bool = True
    #: True if every method also works when each parameter has a leading axis of members, and then gives its
    #: result that axis. A pack of such a problem skips `vmap`, and takes `members_per_pass` through an exact pass.
    broadcasts: bool = False
    members_per_pass: int = 1
    #: What the settings `order` and `start` are if a run leaves them out.
    default_order: str = "before"
    default_start: str = "pass"
    #: True if the drawn blocks are each other's items. For fixed blocks, only a lone one's batches are then unbiased.
    blocks_are_items: bool = False
    #: True if g is a mean of exponentials. In the order "each", a tracker then stays above β g.
    positive_inner: bool = False
    #: True if the guards should bound the correction in every coordinate of g, and not only where f needs that.
    guards_every_coordinate: bool = False
    #: What an exact pass compares, if that grows faster than its rows; and why it cannot be paid for at all.
    comparisons_per_pass: int = 0
    why_no_snapshots: str | None = None
    #: So many steps' batches are drawn early, and given to `prefetch`.
    steps_ahead: int = 0
    #: True if the model is only ever run through `self.division.outputs`, as `micro_batch` and several processes need.
    divisible: bool = False
    division = Division()

    def divide(self, division: Division) -> None:
        """A solver calls this. With several processes, all of them must from then on make the same calls."""
        if not (self.divisible or division.whole):
            raise SettingError(
                f"{type(self).__name__} cannot be split over processes or into micro-batches; run its model as "
                "self.division.outputs(model, x), and set divisible = True"
            )
        self.division = division

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Any:
        """Draw `size` items for each of `blocks`, as any batch object. The generator is on the CPU."""
        raise NotImplementedError(f"{type(self).__name__} needs sample(blocks, size, generator)")

    def backbone_parameters(self) -> list[nn.Parameter]:
        """Those whose step size the setting `backbone_lr_scale` multiplies."""
        return []

    def warm_problem(self) -> "Problem":
        """What the setting `warm_start` trains first. Its parameters must be among this problem's."""
        raise SettingError(f"warm_start trains cross-entropy first, but {type(self).__name__} has no labels")

    def prefetch(self, batch: Any) -> None:
        """Begin to load a batch that a later step will use. Called only if `steps_ahead` is set."""

    def inner(self, blocks: Tensor, batch: Any) -> Tensor:
        """Estimate g on the batch: (len(blocks), p), differentiable in w."""
        raise NotImplementedError(f"{type(self).__name__} needs inner(blocks, batch)")

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        """Apply f to each row of `u`: (len(blocks),), differentiable in u. A block may stand more than once."""
        raise NotImplementedError(f"{type(self).__name__} needs outer(blocks, u)")

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        """∇f at each row of `u`. A closed form here saves a step one call of autograd."""
        with torch.enable_grad():
            u = u.detach().requires_grad_()
            return torch.autograd.grad(self.outer(blocks, u).sum(), u)[0]

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        """Move each row of `u` onto the domain of f."""
        return u

    def rows(self, blocks: Tensor, batch: Any) -> int | None:
        """The samples that a batch costs. None means `size` for each block."""
        return None

    def full_pass(self) -> Iterable[tuple[Tensor, Any]]:
        """Yield (blocks, batch) pieces whose inner values add up to the exact g."""
        raise NotImplementedError(f"{type(self).__name__} needs full_pass() for -v3 methods and the exact F")

    def exact_inner(self) -> Tensor:
        """The exact g of every block: (m, p). Override it, with `exact_terms`, if blocks share work."""
        total = None
        for blocks, batch in self.full_pass():
            total = add_piece(total, blocks, self.inner(blocks, batch), self.num_blocks)
        if total is None:
            raise ValueError(f"{type(self).__name__}.full_pass() yielded nothing")
        return total

    def exact_terms(self, weights: Tensor) -> Iterator[Tensor]:
        """Yield scalars whose gradients add up to the gradient of ``Σ_i weights_i · g_i``."""
        for blocks, batch in self.full_pass():
            yield (self.inner(blocks, batch) * weights.index_select(-2, blocks)).sum()

    def exact_objective(self, inner: Tensor | None = None) -> Tensor:
        """The exact F. Pass `inner` if the exact g is at hand."""
        inner = self.exact_inner() if inner is None else inner
        return mean_outer(self, torch.arange(self.num_blocks, device=inner.device), inner)

    def sampled_inner(self, blocks: Tensor) -> Tensor:
        """g of these blocks from a fixed sample, for the recorded objective. By default, batches are averaged."""
        raise NotImplementedError

    def evaluate(self, split: str) -> Tensor | float:
        """The `metric` on "val" or "test". Called in eval mode and without gradients."""
        with torch.no_grad():
            return self.exact_objective()

    def pictures(self) -> Mapping[str, Any]:
        """Draw pictures of the trained model for the report and TensorBoard, by their titles.

        Each is a matplotlib figure, or a tensor from 0 to 1: (height, width), (channels, height, width), or a batch
        of the latter, which becomes a grid. Called in eval mode and without gradients.
        """
        return {}


def overrides(problem: Problem, method: str) -> bool:
    return getattr(type(problem), method) is not getattr(Problem, method)


def has_exact_pass(problem: Problem) -> bool:
    return overrides(problem, "full_pass") or overrides(problem, "exact_inner")


def add_piece(total: Tensor | None, blocks: Tensor, piece: Tensor, num_blocks: int) -> Tensor:
    """Add a (..., len(blocks), p) piece to its rows of a (..., m, p) total, which the first piece creates."""
    if total is None:
        total = piece.new_zeros((*piece.shape[:-2], num_blocks, piece.shape[-1]))
    return total.index_add_(-2, blocks, piece)


def by_rows(function: Any, blocks: Tensor, u: Tensor) -> Tensor:
    """Call `outer`, `outer_gradient` or `project` once on (..., len(blocks), p) values, leading axes and all."""
    shape = u.shape
    if len(shape) == 3 and shape[0] == 1:  # one member, in the fewest operations
        return function(blocks, u[0])[None]
    copies = math.prod(shape[:-2])
    result: Tensor = function(blocks if copies == 1 else blocks.repeat(copies), u.flatten(0, -2))
    return result.reshape(shape[:-1] + result.shape[1:])


class Outer:
    """A problem's f, on a pack's (members, blocks, p) values."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._projects = problem, overrides(problem, "project")
        self.positive = problem.positive_inner
        #: Flags for the coordinates in which the guards leave a correction whole. None if there are none.
        self.free: Tensor | None = None

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        return by_rows(self._problem.project, blocks, u) if self._projects else u

    def slope(self, blocks: Tensor, u: Tensor) -> Tensor:
        return by_rows(self._problem.outer_gradient, blocks, u)

    def slope_at_value(self, blocks: Tensor, g: Tensor) -> Tensor:
        return self.slope(blocks, self.project(blocks, g))


def saved_buffers(problem: Problem) -> dict[str, Tensor]:
    """The problem's persistent buffers, such as BatchNorm's running statistics."""
    saved = problem.state_dict(keep_vars=True)
    return {name: buffer for name, buffer in problem.named_buffers() if name in saved}


def mean_outer(problem: Problem, blocks: Tensor, inner: Tensor) -> Tensor:
    return by_rows(problem.outer, blocks, inner).mean(-1)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a small CPU tensor to the device without waiting for the work that is queued there."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)


def device_of(problem: Problem) -> torch.device:
    return next(chain(problem.parameters(), problem.buffers())).device  # a loss's objective may have no parameter


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Each submodule gets its own mode back, so a frozen one stays frozen."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training

"""Evaluates a problem at a point: a (members, weights) tensor that stands in for its parameters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.modules.batchnorm import _BatchNorm

from ..batches.copies import Copies
from ..batches.division import still_statistics
from ..errors import SettingError
from ..problem import Problem


class Draw(NamedTuple):
    """A step's inputs."""

    blocks: Tensor
    batch: Any
    #: The seed of its dropout masks and augmentation, so that every point sees the same. None leaves the streams be.
    masks: int | None = None


class Evaluator:
    """One member runs through the problem's own parameters, so any module works. Several need `vmap`, unless
    the problem broadcasts."""

    def __init__(self, problem: Problem, *, bf16: bool = False) -> None:
        self.problem, self.bf16 = problem, bf16
        self.parameters = [p for p in problem.parameters() if p.requires_grad]
        if not self.parameters:
            raise SettingError(f"{type(problem).__name__} has no parameter to train")
        if len({(p.dtype, p.device) for p in self.parameters}) > 1:
            raise SettingError("all trained parameters must have one dtype and one device")
        self.device = self.parameters[0].device
        self.norms = [m for m in problem.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
        position = {id(p): i for i, p in enumerate(self.parameters)}
        # A tied parameter has several slots.
        self._slots: list[tuple[dict[str, Any], str, int]] = [
            (module._parameters, name, position[id(p)])
            for module in problem.modules()
            for name, p in module._parameters.items()
            if id(p) in position
        ]
        self._sizes = [p.numel() for p in self.parameters]
        self._cached: dict[int, tuple[Tensor, list[Tensor]]] = {}
        self._copies = Copies()
        self._generators = [torch.default_generator]
        if self.device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[self.device.index])

    def flatten(self) -> Tensor:
        """The problem's own parameters, as a point of one member."""
        return torch.cat([p.detach().reshape(1, -1) for p in self.parameters], 1)

    def split(self, point: Tensor) -> list[Tensor]:
        """Views of the point in the parameters' shapes. They have a member axis only if there are several."""
        lead = point.shape[:1] if point.shape[0] > 1 else ()
        parts = zip(point.detach().split(self._sizes, 1), self.parameters, strict=True)
        return [part.view((*lead, *p.shape)).detach().requires_grad_() for part, p in parts]

    def leaves(self, point: Tensor) -> list[Tensor]:
        """`split`, remembered until `forget`. For the few points that live as long as the run."""
        if id(point) not in self._cached:
            self._cached[id(point)] = (point, self.split(point))
        return self._cached[id(point)][1]

    def forget(self) -> None:
        self._cached.clear()

    @contextmanager
    def _replaced(self, values: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
        own = [slot[name] for slot, name, _ in self._slots]
        for slot, name, index in self._slots:
            slot[name] = values[index]
        try:
            yield values
        finally:
            for (slot, name, _), value in zip(self._slots, own, strict=True):
                slot[name] = value

    @contextmanager
    def _aliased(self, values: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
        own = [p.data for p in self.parameters]
        for p, value in zip(self.parameters, values, strict=True):
            p.data = value
        try:
            yield self.parameters
        finally:
            for p, value in zip(self.parameters, own, strict=True):
                p.data = value

    def _at(self, values: Sequence[Tensor], members: int) -> Any:
        return self._aliased(values) if members == 1 else self._replaced(values)

    @contextmanager
    def own_randomness(self) -> Iterator[None]:
        """Give the caller's global random streams back afterwards, as they were."""
        states = [generator.get_state() for generator in self._generators]
        try:
            yield
        finally:
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)

    def reseed(self, seed: int) -> None:
        """Evaluations after the same seed see the same dropout masks and the same augmentation."""
        for generator in self._generators:
            generator.manual_seed(seed)

    def still_statistics(self) -> AbstractContextManager[None]:
        return still_statistics(self.norms)

    def _call(self, blocks: Tensor, batch: Any) -> Tensor:
        kind = self.device.type
        if not (self.bf16 or torch.is_autocast_enabled(kind)):
            return self.problem.inner(blocks, batch)
        # Autocast remembers each parameter's cast, and would give every point the weights of the first.
        torch.clear_autocast_cache()
        with torch.autocast(kind, torch.bfloat16 if self.bf16 else None, cache_enabled=False):
            inner = self.problem.inner(blocks, batch)
        return inner.to(torch.promote_types(inner.dtype, torch.float32))

    def spare(self, draw: Draw) -> Draw:
        """The draw for a pass that is not its last. A problem that changes its batch in place gets a copy."""
        return draw._replace(batch=self._copies.of(draw.batch))

    def _inner(self, values: Sequence[Tensor], members: int, draw: Draw) -> Tensor:
        blocks, batch, masks = draw
        if masks is not None:
            self.reseed(masks)
        if members == 1 or self.problem.broadcasts:
            return self._call(blocks, batch)

        def one(*own: Tensor) -> Tensor:
            with self._replaced(own):
                return self._call(blocks, batch)

        result: Tensor = torch.vmap(one, randomness="same")(*values)
        return result

    def value(self, point: Tensor, draw: Draw) -> Tensor:
        """g on the batch: (members, blocks, p)."""
        members = point.shape[0]
        with torch.no_grad(), self._at(self.leaves(point), members) as values:
            return _checked(self._inner(values, members, draw), members, draw.blocks)

    def gradient(self, point: Tensor, draw: Draw, slope: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """g on the batch, and the gradient of ``Σ s · g``, where s is `slope(g)` and held constant."""
        members = point.shape[0]
        with self._at(self.leaves(point), members) as values:
            with torch.enable_grad():
                inner = self._inner(values, members, draw)
            g = _checked(inner.detach(), members, draw.blocks)
            return g, _flat_gradient(inner, values, members, slope(g).reshape(inner.shape))

    def gradient_along(
        self, point: Tensor, direction: Tensor, draw: Draw, slope: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """The gradient as above, where `slope` also gets the derivative of g along `direction`."""
        leaves, members = self.leaves(point), point.shape[0]
        with torch.enable_grad(), forward_ad.dual_level():
            duals = [forward_ad.make_dual(x, d.detach()) for x, d in zip(leaves, self.split(direction), strict=True)]
            with self._replaced(duals):
                inner, tangent = forward_ad.unpack_dual(self._inner(duals, members, draw))
        g = _checked(inner.detach(), members, draw.blocks)
        along = torch.zeros_like(g) if tangent is None else tangent.detach().view_as(g)
        return _flat_gradient(inner, leaves, members, slope(g, along).reshape(inner.shape))

    def each(self, point: Tensor, function: Callable[..., Sequence[Tensor]], *arguments: Tensor) -> list[Tensor]:
        """Run a pass over all members, as many at a time as the problem takes, and join its results.

        `function` gets the parameters in force and the members' part of each argument. For one member,
        neither its arguments nor its results have a member axis.
        """
        size = self.problem.members_per_pass if self.problem.broadcasts else 1
        results = []
        for first in range(0, len(point), size):
            group = point[first : first + size]
            lone = len(group) == 1
            parts = [argument[first] if lone else argument[first : first + size] for argument in arguments]
            torch.clear_autocast_cache()
            with self._at(self.split(group), len(group)) as values:
                results.append([result[None] if lone else result for result in function(values, *parts)])
        return [torch.cat(column) for column in zip(*results, strict=True)]

    def sum_gradients(self, terms: Iterable[Tensor], values: Sequence[Tensor]) -> Tensor:
        """The flat gradient of a sum of scalars, holding one graph at a time. For use inside `each`."""
        lead = values[0].shape[: values[0].dim() - self.parameters[0].dim()]
        total = values[0].new_zeros((lead.numel(), sum(self._sizes)))
        with torch.enable_grad():
            for term in terms:
                if term.requires_grad:
                    total += _flat_gradient(term, values, lead.numel(), None)
        return total.view(*lead, -1)


class TracedEvaluator(Evaluator):
    """For a step that is being recorded as a graph, in which no tensor has values."""

    def __init__(self, eager: Evaluator, before_pass: Callable[[], None]) -> None:
        vars(self).update(vars(eager), _cached={}, _copies=Copies())
        self._before_pass = before_pass

    def _at(self, values: Sequence[Tensor], members: int) -> Any:
        return self._replaced(values)

    def reseed(self, seed: int) -> None:
        self._before_pass()


def _checked(inner: Tensor, members: int, blocks: Tensor) -> Tensor:
    own = inner.shape[1:] if members > 1 else inner.shape
    if len(own) != 2 or own[0] != len(blocks):
        raise SettingError(f"inner() must return shape ({len(blocks)}, p) for {len(blocks)} blocks, not {tuple(own)}")
    return inner if members > 1 else inner[None]


def _flat_gradient(output: Tensor, values: Sequence[Tensor], members: int, weights: Tensor | None) -> Tensor:
    if weights is not None:  # given as `grad_outputs`, they would make torch import SymPy, which takes a second
        with torch.enable_grad():
            output = (output * weights.detach()).sum()
    gradients = torch.autograd.grad(output, values, materialize_grads=True)
    return torch.cat([gradient.reshape(members, -1) for gradient in gradients], 1)

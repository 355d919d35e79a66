"""Tells the author of a `Problem` what is wrong with it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine.evaluator import Evaluator
from ..problem import Problem, device_of, evaluating, has_exact_pass, overrides

#: A mean this many standard errors from its expectation is a fault. Chance alone almost never gets there.
SIGMAS = 6.0
BLOCKS = 16


class Fault(NamedTuple):
    text: str
    #: Whether no run of the problem could take a step.
    fatal: bool = False


def check_problem(problem: Problem, *, size: int = 8, draws: int = 400, seed: int = 0) -> list[str]:
    """Return the faults found, one sentence each, or an empty list. The problem is left as it was.

    It checks shapes, gradients, the use of the generator and the projection. It compares the mean of `draws`
    batches of `size` items with larger batches and with the exact pass, on up to 16 blocks, in eval mode.
    """
    return [fault.text for fault in find_faults(problem, size=size, draws=draws, seed=seed)]


def find_faults(problem: Problem, *, size: int = 8, draws: int = 400, seed: int = 0) -> list[Fault]:
    count = getattr(problem, "num_blocks", None)
    if not isinstance(problem, Problem):
        return [Fault(f"{type(problem).__name__} is not a subclass of msvr.algorithms.Problem", fatal=True)]
    if not isinstance(count, int) or count < 1:
        return [Fault(f"num_blocks must be a whole number of at least 1, not {count!r}", fatal=True)]
    if not any(p.requires_grad for p in problem.parameters()):
        return [Fault("the problem has no parameter to train; wrap the weights in nn.Parameter", fatal=True)]
    checks = _Checks(problem, size, draws, seed)
    faults: list[Fault] = []
    with evaluating(problem), checks.evaluator.own_randomness():
        stages: list[Callable[[], Iterator[Fault]]] = [checks.shapes, checks.functions, checks.sampler, checks.exact]
        for stage in stages[: 4 if draws else 2]:
            try:
                faults += stage()
            except Exception as error:
                faults.append(Fault(f"{checks.calling}() raised {type(error).__name__}: {error}"))
            if faults:  # later checks would only repeat the cause
                break
    return faults


def _shape(value: Any) -> object:
    return tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__


def _close(a: Tensor, b: Tensor) -> bool:
    return bool((a - b).norm() <= torch.finfo(torch.float32).eps ** 0.5 * (b.norm() + 1e-6))


class _Checks:
    def __init__(self, problem: Problem, size: int, draws: int, seed: int) -> None:
        self.problem, self.size, self.draws, self.evaluator = problem, size, draws, Evaluator(problem)
        self.generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(problem.num_blocks, generator=self.generator)
        self.blocks = order[: 1 if problem.blocks_are_items else BLOCKS].to(device_of(problem))
        self.calling = "sample"

    def call(self, name: str, *arguments: Any) -> Any:
        self.calling = name
        return getattr(self.problem, name)(*arguments)

    def draw(self, size: int, blocks: Tensor | None = None) -> Tensor:
        blocks = self.blocks if blocks is None else blocks
        inner: Tensor = self.call("inner", blocks, self.call("sample", blocks, size, self.generator))
        return inner

    def shapes(self) -> Iterator[Fault]:
        if self.problem.mode not in ("min", "max"):
            yield Fault(f"mode must be 'min' or 'max', not {self.problem.mode!r}", fatal=True)
        for blocks in (self.blocks, self.blocks[:1]):
            count = len(blocks)
            with torch.enable_grad():
                g = self.draw(self.size, blocks)
                if not isinstance(g, Tensor) or g.dim() != 2 or len(g) != count:
                    yield Fault(
                        f"inner() must return shape ({count}, p) for {count} blocks, not {_shape(g)}", fatal=True
                    )
                    return
                if not g.requires_grad:
                    yield Fault("inner() does not depend on the parameters; look for detach(), item() or numpy()")
                    return
                u = self.call("project", blocks, g.detach())
                if _shape(u) != _shape(g):
                    yield Fault(f"project() must keep the shape {_shape(g)}, not return {_shape(u)}", fatal=True)
                    return
                f = self.call("outer", blocks, u.clone().requires_grad_())
            if _shape(f) != (count,):
                yield Fault(f"outer() must return shape ({count},) for {count} blocks, not {_shape(f)}", fatal=True)
                return
            if not f.requires_grad:
                yield Fault("outer() is not differentiable in u; look for detach(), item() or numpy()")
                return

    def functions(self) -> Iterator[Fault]:
        blocks, before = self.blocks, self.generator.get_state()
        g = self.draw(self.size)
        if not g.isfinite().all():
            yield Fault("inner() is not finite at the starting weights")
            return
        self.generator.set_state(before)
        if not _close(self.draw(self.size), g):
            yield Fault(
                "one generator state gave two different values: sample() must draw from the generator it is given"
            )
        u = self.call("project", blocks, g)
        if not _close(self.call("project", blocks, u), u):
            yield Fault("project() moves a point that it has already projected")
        with torch.enable_grad():
            f = self.call("outer", blocks, u.clone().requires_grad_())
            parts = torch.autograd.grad(f.sum(), self.evaluator.parameters, allow_unused=True)
        if any(part is not None for part in parts):
            yield Fault(
                "outer() uses a parameter, which would get no gradient; pass it through inner() as a coordinate"
            )
        slope = Problem.outer_gradient(self.problem, blocks, u)
        if not (f.isfinite().all() and slope.isfinite().all()):
            yield Fault("outer() or its gradient is not finite on a batch's values; add project() onto its domain")
        elif not _close(self.call("outer", blocks[:1], u[:1]), f[:1].detach()):
            yield Fault("outer() mixes its rows: each value must depend on its own block and row of u alone")
        elif not _close(self.call("outer_gradient", blocks, u), slope):
            yield Fault("outer_gradient() is not the gradient of outer()")

    def _mean(self, size: int) -> tuple[Tensor, Tensor]:
        """The mean of many batches, and its variance."""
        values = torch.stack([self.draw(size) for _ in range(self.draws)]).double()
        return values.mean(0), values.var(0) / self.draws

    def _worst(self, mean: Tensor, expected: Tensor, variance: Tensor) -> tuple[str, float, float] | None:
        excess = (mean - expected).abs() / (SIGMAS * variance.sqrt() + 1e-4 * expected.abs() + 1e-7)
        row, column = divmod(int(excess.argmax()), mean.shape[1])
        place = f"block {int(self.blocks[row])}, coordinate {column}"
        return (place, float(mean[row, column]), float(expected[row, column])) if excess.max() > 1 else None

    def sampler(self) -> Iterator[Fault]:
        small, small_variance = self._mean(self.size)
        self.large = large, variance = self._mean(16 * self.size)
        # Few rare items may show in small batches, so their own variance can understate the truth.
        if worst := self._worst(small, large, small_variance.maximum(16 * variance) + variance):
            yield Fault(
                f"batches are biased: for {worst[0]}, inner() averages {worst[1]:.4g} on {self.size} items and "
                f"{worst[2]:.4g} on {16 * self.size}; g must be a mean over items, with the non-linear part in outer()"
            )

    def exact(self) -> Iterator[Fault]:
        problem = self.problem
        if not has_exact_pass(problem):
            return
        self.calling = "exact_inner" if overrides(problem, "exact_inner") else "full_pass"
        exact = problem.exact_inner()
        mean, variance = self.large
        if exact.shape != (problem.num_blocks, mean.shape[1]):
            yield Fault(
                f"the exact g must have shape {(problem.num_blocks, mean.shape[1])}, not {_shape(exact)}", fatal=True
            )
            return
        # At the starting weights, often zero, a wrong sampler can go unseen; so a nearby point is tried too.
        start = self.evaluator.flatten()
        nearby = start + 0.1 * torch.randn(start.shape, generator=self.generator).to(start)
        moved = self.evaluator.each(nearby, lambda _: [problem.exact_inner(), *self._mean(16 * self.size)])
        for total, batches, spread in ((exact, mean, variance), [part[0] for part in moved]):
            if worst := self._worst(batches, total[self.blocks].double(), spread):
                yield Fault(
                    f"for {worst[0]}, batches average {worst[1]:.4g} but the exact pass gives {worst[2]:.4g}: "
                    "either sample() is biased, or the pieces of full_pass() do not add up to g (weight each piece "
                    "by its share of the items, and cover each item once)"
                )
                return
        if overrides(problem, "exact_terms") or overrides(problem, "exact_inner"):
            yield from self._exact_gradient(exact)

    def _exact_gradient(self, exact: Tensor) -> Iterator[Fault]:
        weights, parameters = torch.randn(exact.shape, generator=self.generator).to(exact), self.evaluator.parameters
        self.calling = "exact_terms"
        given = self.evaluator.sum_gradients(self.problem.exact_terms(weights), parameters)
        with torch.enable_grad():
            total = (self.problem.exact_inner() * weights).sum()
        if total.requires_grad and not _close(given, self.evaluator.sum_gradients([total], parameters)):
            yield Fault("the gradients of exact_terms() do not add up to the gradient of the weighted exact_inner()")

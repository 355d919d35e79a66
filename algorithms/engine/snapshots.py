"""The snapshot of a -v3 method: weights w_τ at which g and the gradient Z are known exactly."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from ..parts.guards import bounded_offset
from ..parts.part import Part
from ..parts.visit import Visit
from ..problem import add_piece, overrides
from .evaluator import Draw, Evaluator


class Snapshot(Part):
    """The model stays in training mode for it, so that its values are what batches estimate."""

    keeps = ("w_snapshot", "g_snapshot", "z_snapshot", "slope_snapshot")

    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__()
        self.evaluator, self.problem = evaluator, evaluator.problem

    @property
    def z(self) -> Tensor:
        return self.state["z_snapshot"]

    def exact_inner(self, masks: int) -> Tensor:
        self.evaluator.reseed(masks)
        return self.problem.exact_inner()

    def take(self, w: Tensor, slope: Tensor, masks: int) -> None:
        """Make an exact pass at `w`. `slope` is ∇f(u_τ) of all blocks."""
        problem, evaluator = self.problem, self.evaluator

        def exact(values: Sequence[Tensor], weights: Tensor) -> tuple[Tensor, Tensor]:
            g: Any = self.exact_inner(masks) if overrides(problem, "exact_terms") else None

            def one_pass() -> Iterator[Tensor]:
                nonlocal g
                for blocks, batch in problem.full_pass():
                    piece = problem.inner(blocks, batch)
                    g = add_piece(g, blocks, piece.detach(), problem.num_blocks)
                    yield (piece * weights.index_select(-2, blocks)).sum()

            evaluator.reseed(masks)
            z = evaluator.sum_gradients(one_pass() if g is None else problem.exact_terms(weights), values)
            return g, z

        self.state.update(w_snapshot=w.clone(), slope_snapshot=slope)
        self.state["g_snapshot"], self.state["z_snapshot"] = evaluator.each(w, exact, slope / problem.num_blocks)
        evaluator.forget()

    def on_batch(self, evaluator: Evaluator, draw: Draw, visit: Visit) -> Tensor:
        """G(w_τ, u_τ). The visit hears how far the batch is from the exact g there."""
        slope = self.state["slope_snapshot"].index_select(1, draw.blocks) * visit.share
        g, gradient = evaluator.gradient(self.state["w_snapshot"], draw, lambda _: slope)
        visit.anchor = g, self.state["g_snapshot"].index_select(1, draw.blocks)
        return gradient

    def target(self, now: Tensor, then: Tensor, *, guards: bool) -> Tensor:
        """Z + G(w_t, u_{t−1}) − G(w_τ, u_τ), from those two gradients. They are used up."""
        return now.add_(bounded_offset(then.neg_().add_(self.z), now)) if guards else now.sub_(then).add_(self.z)

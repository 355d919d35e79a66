"""A noisy linear system with a known solution. A block is a row: g = mean_j (A_ij·w − b_ij), and f(u) = u²/2."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ..problem import Problem, upload


class Planted(Problem):
    """Its metric is the exact gap F − F*, and `mu` is its Polyak-Łojasiewicz constant."""

    metric = "gap"
    has_splits = False
    broadcasts = divisible = True

    items: Tensor  # (m, n, d + 1): A_ij, then b_ij
    means: Tensor  # (m, d + 1)
    hessian: Tensor
    solution: Tensor

    def __init__(self, blocks: int = 200, items: int = 64, dim: int = 20, seed: int = 0) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        centres = normal(blocks, 1, dim) / dim**0.5
        a = centres + normal(blocks, items, dim) / dim**0.5
        b = centres @ normal(dim) + 0.3 * normal(blocks, 1) + normal(blocks, items)
        table = torch.cat([a, b[..., None]], -1)
        means = table.mean(1)
        hessian = means[:, :-1].T @ means[:, :-1] / blocks
        solution = torch.linalg.lstsq(means[:, :-1], means[:, -1:], driver="gelsd").solution[:, 0]
        for name, tensor in {"items": table, "means": means, "hessian": hessian, "solution": solution}.items():
            self.register_buffer(name, tensor, persistent=False)
        self.mu = max(0.0, float(torch.linalg.eigvalsh(hessian)[0]))
        self.num_blocks, self.items_per_block, self.rows_per_pass = blocks, items, blocks * items
        self.members_per_pass = max(1, 2**22 // blocks)
        self.w = nn.Parameter(torch.zeros(dim, dtype=torch.float64))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Tensor:
        picks = torch.randint(self.items.shape[1], (len(blocks), size), generator=generator)
        return self.items[blocks[:, None], upload(picks, blocks.device)].mean(1)

    def full_pass(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield torch.arange(self.num_blocks, device=self.means.device), self.means

    def inner(self, blocks: Tensor, batch: Tensor) -> Tensor:
        residuals = self.division.outputs(self, batch, lambda rows: self.w @ rows[:, :-1].T - rows[:, -1], dim=-1)
        return residuals.unsqueeze(-1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u[:, 0].square() / 2

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u.clone()

    def evaluate(self, split: str = "val") -> Tensor:
        """The gap as a quadratic form: a difference of two losses would drown in rounding."""
        error = self.w.detach() - self.solution
        return ((error @ self.hessian) * error).sum(-1) / 2

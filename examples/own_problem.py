"""A `Problem` and a model of your own. own-problem.yaml tunes the problem."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from msvr.algorithms import Problem, check_problem


class FairRegression(Problem):
    """A linear fit that leans towards its worst groups: g is a group's mean squared error, and f(u) = u²."""

    x: Tensor
    y: Tensor

    def __init__(self, groups: int = 30, rows: int = 50, features: int = 8) -> None:
        super().__init__()
        self.num_blocks, self.items_per_block = groups, rows
        self.register_buffer("x", torch.randn(groups, rows, features), persistent=False)
        slopes = 0.3 + 0.2 * torch.randn(groups, 1, features)
        self.register_buffer("y", (self.x * slopes).sum(-1), persistent=False)
        self.w = nn.Parameter(torch.zeros(features))

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.randint(self.x.shape[1], (len(blocks), size), generator=generator).to(blocks.device)
        return self.x[blocks[:, None], rows], self.y[blocks[:, None], rows]

    def inner(self, blocks: Tensor, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, y = batch
        return (x @ self.w - y).square().mean(1, keepdim=True)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u[:, 0].square()

    def project(self, blocks: Tensor, u: Tensor) -> Tensor:
        return u.clamp(min=0)

    def full_pass(self) -> Iterator[tuple[Tensor, tuple[Tensor, Tensor]]]:
        yield torch.arange(self.num_blocks, device=self.x.device), (self.x, self.y)


def make_problem(groups: int = 30) -> Problem:
    torch.manual_seed(0)  # the data stays the same on fresh seeds; msvr restores the global stream afterwards
    return FairRegression(groups)


def make_model(input_shape: tuple[int, ...], outputs: int, width: int = 32) -> nn.Module:
    inputs = torch.Size(input_shape).numel()
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


if __name__ == "__main__":
    print("\n".join(check_problem(make_problem())) or "no faults found")

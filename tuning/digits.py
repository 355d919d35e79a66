"""The problem that `msvr tune` runs when it is given no file: a generator of scikit-learn's handwritten digits."""

import torch
from torch import Tensor, nn

from msvr.algorithms import Problem
from msvr.algorithms.engine.draws import stream_seed
from msvr.datasets.dataset import Dataset

DIGITS, SIDE, NOISE, HIDDEN, FREQUENCIES = 10, 8, 8, 128, 128
#: The kernel's width, for pixels from 0 to 1. Two images of one digit lie about this far apart.
BANDWIDTH = 1.6
#: The images of each digit that an evaluation draws.
EVALUATED = 1000


class DigitGenerator(Problem):
    """A small network learns to draw each digit, by matching the kernel mean of that digit's training images.

    A block is a digit, its g the mean of 256 random Fourier features, and f the squared distance from the real mean.
    The metric is 1,000 times the mean of those distances, on noise that no run has seen.
    """

    num_blocks, metric = DIGITS, "kernel-distance"
    frequencies: Tensor
    real_means: Tensor

    def __init__(self, data: Dataset) -> None:
        super().__init__()
        self.label, self.first = nn.Embedding(DIGITS, HIDDEN), nn.Linear(NOISE, HIDDEN)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN, SIDE * SIDE), nn.Sigmoid())
        frequencies = torch.randn(SIDE * SIDE, FREQUENCIES, generator=torch.Generator().manual_seed(0))
        self.register_buffer("frequencies", frequencies / BANDWIDTH, persistent=False)
        features, is_digit = self._features(torch.tensor(data.train.x).flatten(1) / 16), torch.tensor(data.train.y)
        means = torch.stack([features[rows.bool()].mean(0) for rows in is_digit.T])
        self.register_buffer("real_means", means, persistent=False)

    def forward(self, digits: Tensor, noise: Tensor) -> Tensor:
        """Draw images as (digits, rows, 64) pixels, from noise of the shape (digits, rows, 8)."""
        images: Tensor = self.rest(self.first(noise) + self.label(digits)[:, None])
        return images

    def _features(self, images: Tensor) -> Tensor:
        angles = images @ self.frequencies
        return torch.cat([angles.cos(), angles.sin()], -1) / FREQUENCIES**0.5

    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> Tensor:
        return torch.randn(len(blocks), size, NOISE, generator=generator).to(blocks.device)

    def inner(self, blocks: Tensor, batch: Tensor) -> Tensor:
        return self._features(self(blocks, batch)).mean(1)

    def outer(self, blocks: Tensor, u: Tensor) -> Tensor:
        return (u - self.real_means[blocks]).square().sum(1)

    def outer_gradient(self, blocks: Tensor, u: Tensor) -> Tensor:
        return 2 * (u - self.real_means[blocks])

    def _noise(self, size: int, purpose: str) -> tuple[Tensor, Tensor]:
        digits = torch.arange(DIGITS, device=self.frequencies.device)
        return digits, self.sample(digits, size, torch.Generator().manual_seed(stream_seed(0, purpose)))

    def evaluate(self, split: str) -> Tensor:
        digits, noise = self._noise(EVALUATED, split)
        return 1000 * self.outer(digits, self.inner(digits, noise)).mean()

    def pictures(self) -> dict[str, Tensor]:
        images = self(*self._noise(DIGITS, "pictures"))
        return {"Ten images of each digit, drawn from new noise": 1 - images.reshape(-1, 1, SIDE, SIDE)}

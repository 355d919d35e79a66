"""Trains a generator of digits in a plain torch loop, on the Fréchet distance of a frozen network's features.

python examples/frechet_generator.py
"""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from msvr.algorithms.losses import FrechetLoss
from msvr.algorithms.optim import MSVR

NOISE, BATCH = 16, 32


def frozen_encoder(images: Tensor, labels: Tensor) -> nn.Module:
    """Train a classifier, and return it without its last layer. Any pretrained network would do in its place."""
    encoder = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 32), nn.Tanh())
    classifier = nn.Sequential(encoder, nn.Linear(32, 10))
    optimizer = torch.optim.AdamW(classifier.parameters(), lr=0.01)
    for rows in torch.randint(len(images), (100, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(images[rows]), labels[rows]).backward()
        optimizer.step()
    return encoder.requires_grad_(False).eval()


def train(encoder: nn.Module, images: Tensor, steps: int, method: str | None = None) -> float:
    """Train a new generator, and return its distance from the real images."""
    generator = nn.Sequential(nn.Linear(NOISE, 64), nn.GELU(), nn.Linear(64, 64), nn.Sigmoid())
    loss_fn = FrechetLoss(encoder(images))
    optimizer = MSVR(generator.parameters(), loss_fn, method, lr=0.02, rule="cosine", steps=steps)
    for noise in torch.randn(steps, BATCH, NOISE):

        def closure(noise: Tensor = noise) -> Tensor:
            optimizer.zero_grad()
            loss = loss_fn(encoder(generator(noise)))
            loss.backward()
            return loss

        optimizer.step(closure)
    with torch.no_grad():  # without gradients, the loss is the plain distance of the rows that it gets
        return loss_fn(encoder(generator(torch.randn(20_000, NOISE)))).item()


def main(steps: int = 1000) -> tuple[float, float]:
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.data, dtype=torch.float32) / 16, torch.tensor(digits.target)
    encoder = frozen_encoder(images, labels)
    # The correction costs a third pass through the networks, so plain training gets half as many steps again.
    return train(encoder, images, steps), train(encoder, images, steps * 3 // 2, method="bsgd")


if __name__ == "__main__":
    print("Fréchet distance: {:.3f} with MSVR, and {:.3f} with each batch's own statistics".format(*main()))

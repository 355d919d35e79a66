"""A generator of Fashion-MNIST at 14 × 14 pixels, trained on the Fréchet distance of a frozen CNN's 64 features."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.moments import FrechetDistance, moments
from msvr.algorithms.objectives.statistics import StatisticsProblem
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig

NOISE, FEATURES = 64, 64


def _cnn() -> nn.Module:
    layers = [nn.Conv2d(1, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, 1)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(1024, FEATURES), nn.Tanh())


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 256), nn.GELU(), nn.Linear(256, FEATURES), nn.Tanh())


#: The generator is trained under the first. The second only judges it.
ENCODERS = {"cnn": _cnn, "mlp": _mlp}


def prepare(data: Path, file: Path) -> None:
    """Train both encoders as classifiers, and store them with their features of each split's real images."""
    fashion = load_dataset(DataConfig(name="fashion-mnist", root=data / "fashion_mnist"))
    splits = {name: getattr(fashion, name) for name in ("train", "val", "test")}
    images = {name: nn.functional.avg_pool2d(torch.tensor(rows.x) / 255, 2) for name, rows in splits.items()}
    labels, stored = torch.tensor(fashion.train.y).int().argmax(1), {}
    torch.manual_seed(0)
    for name, make in ENCODERS.items():
        classifier = nn.Sequential(encoder := make(), nn.Linear(FEATURES, 10))
        optimizer = torch.optim.Adam(classifier.parameters(), 2e-3)
        for rows in torch.randperm(len(labels)).split(96):
            optimizer.zero_grad()
            nn.functional.cross_entropy(classifier(images["train"][rows]), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            real = {split: torch.cat([encoder(part) for part in x.split(256)]) for split, x in images.items()}
        stored[name] = {"weights": encoder.state_dict(), "real": real}
    torch.save(stored, file)


@cache
def _stored(file: str, encoder: str) -> tuple[dict[str, Tensor], dict[str, FrechetDistance]]:
    stored = torch.load(file)[encoder]
    return stored["weights"], {split: FrechetDistance(real) for split, real in stored["real"].items()}


class FashionGenerator(StatisticsProblem):
    """It is judged by its distance to the validation and the test images."""

    metric = "frechet"
    rows_per_evaluation, rows_per_chunk = 4096, 128

    def __init__(self, file: str, encoder: str = "cnn") -> None:
        super().__init__()
        self.generator = nn.Sequential(nn.Linear(NOISE, 256), nn.GELU(), nn.Linear(256, 196), nn.Sigmoid())
        weights, self._distances = _stored(file, encoder)
        self.encoder = ENCODERS[encoder]().requires_grad_(False).to(memory_format=torch.channels_last)
        self.encoder.load_state_dict(weights)

    def draw(self, size: int, generator: torch.Generator) -> Tensor:
        return torch.randn(size, NOISE, generator=generator)

    def statistics(self, batch: Tensor) -> Tensor:
        return moments(self.encoder(self.generator(batch).view(-1, 1, 14, 14)))

    def loss(self, statistics: Tensor) -> Tensor:
        return self._distances["train"](statistics)

    def evaluate(self, split: str) -> Tensor:
        draws = 8 if split == "test" else 1
        found = torch.stack([self.estimate(stream_seed(draw, split)) for draw in range(draws)])
        return self._distances[split](found.mean(0))

"""A small convolutional network."""

from collections.abc import Sequence

from torch import nn

from .images import image_shape


def cnn(
    shape: Sequence[int],
    outputs: int,
    channels: Sequence[int] = (16, 32),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> nn.Module:
    """For each of `channels`, a 3 × 3 convolution that is then pooled to half the size; last, a linear layer."""
    depth, height, width = image_shape(shape, "cnn")
    layers: list[nn.Module] = []
    for count in channels:
        layers.append(nn.Conv2d(depth, count, 3, padding=1, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm2d(count))
        layers += [nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        depth, height, width = count, (height + 1) // 2, (width + 1) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), nn.Linear(depth * height * width, outputs))

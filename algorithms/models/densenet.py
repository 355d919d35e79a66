"""DenseNet (Huang et al., 2017). Parameters are named as torchvision's, so its weights load."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import images

DEPTHS = (6, 12, 24, 16)


class DenseLayer(nn.Module):
    """Appends `growth` channels to its input."""

    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, 4 * growth, 1, bias=False)
        self.norm2, self.conv2 = nn.BatchNorm2d(4 * growth), nn.Conv2d(4 * growth, growth, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.conv2(self.norm2(self.conv1(self.norm1(x).relu())).relu())], 1)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def densenet121(shape: Sequence[int], outputs: int, growth: int = 32, stem: str = "auto") -> nn.Module:
    width = 2 * growth
    convolution, pool = images.stem(shape, width, stem)
    features = _named(conv0=convolution, norm0=nn.BatchNorm2d(width), relu0=nn.ReLU(), pool0=pool)
    for level, depth in enumerate(DEPTHS, 1):
        layers = {f"denselayer{i + 1}": DenseLayer(width + i * growth, growth) for i in range(depth)}
        features.add_module(f"denseblock{level}", _named(**layers))
        width += depth * growth
        if level < len(DEPTHS):
            halve, shrink = nn.Conv2d(width, width // 2, 1, bias=False), nn.AvgPool2d(2, ceil_mode=True)
            transition = _named(norm=nn.BatchNorm2d(width), relu=nn.ReLU(), conv=halve, pool=shrink)
            features.add_module(f"transition{level}", transition)
            width //= 2
    features.add_module("norm5", nn.BatchNorm2d(width))
    head = nn.Linear(width, outputs)
    model = _named(features=features, relu=nn.ReLU(), pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), classifier=head)
    images.initialise(model, "fan_in")
    return model

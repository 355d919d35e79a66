"""Residual networks (He et al., 2016). Parameters are named as torchvision's, so its weights load."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from . import images


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (branch + self.downsample(x)).relu()


def _resnet(depths: Sequence[int], shape: Sequence[int], outputs: int, width: int, stem: str) -> nn.Module:
    convolution, pool = images.stem(shape, width, stem)
    layers = OrderedDict(conv1=convolution, bn1=nn.BatchNorm2d(width), relu=nn.ReLU(), maxpool=pool)
    for level, depth in enumerate(depths):
        wide = width * 2**level
        first = Residual(wide // 2, wide, 2) if level else Residual(wide, wide, 1)
        layers[f"layer{level + 1}"] = nn.Sequential(first, *(Residual(wide, wide, 1) for _ in range(depth - 1)))
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(wide, outputs))
    model = nn.Sequential(layers)
    images.initialise(model, "fan_out")
    return model


def resnet18(shape: Sequence[int], outputs: int, width: int = 64, stem: str = "auto") -> nn.Module:
    return _resnet((2, 2, 2, 2), shape, outputs, width, stem)


def resnet34(shape: Sequence[int], outputs: int, width: int = 64, stem: str = "auto") -> nn.Module:
    return _resnet((3, 4, 6, 3), shape, outputs, width, stem)

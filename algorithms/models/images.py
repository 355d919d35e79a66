"""Parts that the image models share."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..errors import SettingError

#: Images up to this side get the small stem.
SMALL = 64


def image_shape(shape: Sequence[int], user: str) -> tuple[int, int, int]:
    if len(shape) != 3:
        raise SettingError(f"{user} needs images, but a row of this data has shape {tuple(shape)}")
    return shape[0], shape[1], shape[2]


def stem(shape: Sequence[int], width: int, kind: str) -> tuple[nn.Module, nn.Module]:
    """The first convolution and its pooling. The small stem keeps the resolution; the standard one quarters it."""
    channels, height, breadth = image_shape(shape, "this model")
    if kind == "small" or (kind == "auto" and max(height, breadth) <= SMALL):
        return nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.Identity()
    return nn.Conv2d(channels, width, 7, stride=2, padding=3, bias=False), nn.MaxPool2d(3, stride=2, padding=1)


def initialise(model: nn.Module, mode: Literal["fan_in", "fan_out"]) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode=mode)


class Augment(nn.Module):
    """In training, shifts each image by up to an eighth of its side and mirrors half of them.

    It draws from the global stream, as dropout does, so every point of a step sees the same images.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        count, channels, height, width = x.shape
        reach = max(1, min(height, width) // 8)
        down, across = torch.randint(2 * reach + 1, (2, count, 1), device=x.device)
        columns = torch.arange(width, device=x.device)
        columns = torch.where(torch.rand(count, 1, device=x.device) < 0.5, columns.flip(0), columns) + across
        lines = torch.arange(height, device=x.device) + down
        x = pad(x, (reach,) * 4, mode="replicate")
        x = x.gather(2, lines[:, None, :, None].expand(-1, channels, -1, x.shape[3]))
        return x.gather(3, columns[:, None, None, :].expand(-1, channels, height, -1))

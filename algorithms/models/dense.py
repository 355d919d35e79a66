"""Linear models and multi-layer perceptrons."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout
from torch.nn.functional import linear as affine


class Dense(nn.Module):
    """Affine layers with ReLU between them. Its parameters may have a leading axis of members."""

    broadcasts = True

    def __init__(self, sizes: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes))
        self.dropout, self.width = dropout, max(sizes[1:])

    def forward(self, x: Tensor) -> Tensor:
        """(rows, ...) to (rows, outputs), or to (members, rows, outputs)."""
        h = x.flatten(1)
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, nn.Linear)
            if depth:
                h = h.relu()
                if self.dropout and self.training:  # one mask for all members
                    h = h * dropout(h.new_ones(h.shape[-2:]), self.dropout)
            weight, bias = layer.weight, layer.bias
            if weight.dim() == 2:
                h = affine(h, weight, bias)
            else:
                # With rows on the last axis, every weight's gradient comes out in the weight's own layout.
                h = torch.baddbmm(bias[..., None], weight, h.mT.expand(len(weight), -1, -1)).mT
        return h


def linear(shape: Sequence[int], outputs: int) -> nn.Module:
    return Dense([math.prod(shape), outputs])


def mlp(shape: Sequence[int], outputs: int, hidden: Sequence[int] = (128,), dropout: float = 0.0) -> nn.Module:
    return Dense([math.prod(shape), *hidden, outputs], dropout)

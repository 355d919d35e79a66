"""Linear models and multi-layer perceptrons."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout


class Dense(nn.Module):
    """Affine layers with ReLU between them. Its parameters may have a leading axis of members."""

    broadcasts = True

    def __init__(self, sizes: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes))
        self.dropout, self.width = dropout, max(sizes[1:])

    def forward(self, x: Tensor) -> Tensor:
        """(rows, ...) to (rows, outputs), or to (members, rows, outputs)."""
        layers = [(layer.weight, layer.bias) for layer in self.layers if isinstance(layer, nn.Linear)]
        # A frozen parameter has no member axis.
        packed = (p for weight, bias in layers for p, rank in ((weight, 3), (bias, 2)) if p.dim() == rank)
        members = next((p.shape[0] for p in packed), 0)
        # A pack keeps its rows on the last axis, so that each weight's gradient comes out in the weight's layout.
        h = x.flatten(1).T.expand(members, -1, -1) if members else x.flatten(1)
        for depth, (weight, bias) in enumerate(layers):
            if depth:
                h = h.relu_()
                if self.dropout and self.training:  # one mask for all members
                    mask = dropout(h.new_ones(len(x), weight.shape[-1]), self.dropout)
                    h = h * (mask.T if members else mask)
            if members and weight.dim() == 2:
                weight = weight.expand(members, -1, -1)
            h = torch.baddbmm(bias[..., None], weight, h) if members else self.layers[depth](h)
        return h.mT if members else h


def linear(shape: Sequence[int], outputs: int) -> nn.Module:
    return Dense([math.prod(shape), outputs])


def mlp(shape: Sequence[int], outputs: int, hidden: Sequence[int] = (128,), dropout: float = 0.0) -> nn.Module:
    return Dense([math.prod(shape), *hidden, outputs], dropout)

from torch import nn


def make(input_shape, outputs, squash):
    return nn.Sequential(nn.Linear(input_shape[0], outputs), nn.Sigmoid() if squash else nn.Identity())

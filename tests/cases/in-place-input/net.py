from torch import nn


class Net(nn.Module):
    def __init__(self, inputs, outputs, in_place):
        super().__init__()
        self.layers, self.in_place = nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs)), in_place

    def forward(self, x):
        return self.layers(x.sub_(0.5).div_(0.25) if self.in_place else (x - 0.5) / 0.25)


def make(input_shape, outputs, in_place):
    return Net(input_shape[0], outputs, in_place)

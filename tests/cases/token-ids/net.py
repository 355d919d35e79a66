from torch import nn


class Net(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.table, self.head = nn.Embedding(20, 4), nn.Linear(4, outputs)

    def forward(self, x):
        return self.head(self.table(x.flatten(1).long()).mean(1))


def make(input_shape, outputs):
    return Net(outputs)

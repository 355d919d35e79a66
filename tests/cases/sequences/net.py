from torch import nn


class Net(nn.Module):
    def __init__(self, features, outputs, adapt):
        super().__init__()
        self.lstm, self.head, self.adapt = nn.LSTM(features, 8, batch_first=True), nn.Linear(8, outputs), adapt

    def forward(self, x):
        return self.head(self.lstm(x[:, 0] if self.adapt else x)[0][:, -1])


def make(input_shape, outputs, adapt):
    return Net(input_shape[-1], outputs, adapt)

from torch import nn


class Net(nn.Module):
    def __init__(self, inputs, outputs, kind):
        super().__init__()
        self.body, self.head, self.kind = nn.Linear(inputs, 8), nn.Linear(8, outputs), kind

    def forward(self, x):
        hidden = self.body(x).tanh()
        h = self.head(hidden)
        return {"flat": h.squeeze(), "tuple": (h, hidden), "dict": {"logits": h}}[self.kind]


def make(input_shape, outputs, kind):
    return Net(input_shape[0], outputs, kind)

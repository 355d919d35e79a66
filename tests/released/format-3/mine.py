"""A training function that can be made slow, and that keeps its state."""

import os
import time

import torch

from msvr.tuning import keep_state


def train(config):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), config["lr"], momentum=config["momentum"])
    for _ in range(keep_state(model, optimizer), 4):
        x = torch.randn(64, 4)
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(float(os.environ.get("PAUSE", "0")))
        yield {"error": loss.item(), "bias": model.bias.item()}

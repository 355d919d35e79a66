"""Users' training functions that import torch. They share one module, since its first trial takes seconds."""

import os
import random
from pathlib import Path

import numpy as np
import torch

from msvr.tuning import keep_state

NET = torch.nn.Linear(4, 1)  # as a pretrained network that is loaded once


def careless(config):
    """Trains the module's own network, and leaves behind whatever could reach a later trial."""
    optimizer, x = torch.optim.SGD(NET.parameters(), config["lr"]), torch.randn(16, 4)
    noise = random.random() + np.random.rand() + float(os.environ.get("LEFT_BEHIND", 0))
    for _ in range(3):
        optimizer.zero_grad()
        (NET(x) - noise).square().mean().backward()
        optimizer.step()
    os.environ["LEFT_BEHIND"] = "1"
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.float64)
    return {"error": (NET(x) - noise).square().mean()}


def drawing(config):
    """Gives the first number of NumPy's and Python's generators, and one that torch drew as the module was imported."""
    return {"error": 0.0, "torch": NET.bias, "numpy": np.random.rand(), "python": random.random()}


def noisy(config):
    """Its value depends on its weights, its optimiser, and the three global generators."""
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters(), config["x"])
    for epoch in range(keep_state(model, optimizer) if config["keeps"] else 0, 6):
        optimizer.param_groups[0]["lr"] = config["x"] * np.cos(epoch / 6)
        optimizer.zero_grad()
        (loss := model(torch.randn(4, 1) + random.random() + np.random.rand()).square().mean()).backward()
        optimizer.step()
        print("epoch", epoch)
        yield {"error": loss}
    Path("saved").touch()


def late(config):
    yield 1.0
    keep_state(NET)

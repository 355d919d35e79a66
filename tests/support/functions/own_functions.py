"""Users' training functions, sound and faulty."""

import json
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch

from msvr.tuning import keep_state


def bowl(config):
    """Best at x = 0.3, in every epoch."""
    for epoch in range(1, 9):
        error = (config["x"] - 0.3) ** 2 + 1 / epoch + config.get("width", 0) / 1000 + config["seed"] / 1e5
        yield {"error": error, "train": {"loss": torch.tensor([2 * error])}, "seconds": np.int64(7), "note": "text"}


def returning(config):
    return (config["x"] - 0.3) ** 2


def drawing(config):
    """Gives the first number of each global generator."""
    import random

    return {"error": 0.0, "torch": torch.rand(1), "numpy": np.random.rand(), "python": random.random()}


def penalising(config):
    return config["x"] + config["seed"] / 100 if config["x"] < 0.5 else sys.float_info.max


def faulty(config):
    yield {"error": 1.0}
    match config["fault"]:
        case "raise":
            raise ValueError("boom")
        case "nan":
            yield {"error": float("nan")}
        case "missing":
            yield {"eror": 1.0}
        case "exit":
            sys.exit(0)
        case "hang":
            time.sleep(3600)
        case "late":
            keep_state(torch.nn.Linear(1, 1))
    yield {"error": 0.5}


def silent(config):
    pass


def noisy(config):
    """Its value depends on its weights, its optimiser, and the three global generators."""
    import random

    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters(), config["x"])
    for epoch in range(keep_state(model, optimizer) if config["keeps"] else 0, 6):
        optimizer.zero_grad()
        (loss := model(torch.randn(4, 1) + random.random() + np.random.rand()).square().mean()).backward()
        optimizer.step()
        with Path("epochs").open("a") as log:
            log.write(str(epoch))
        yield {"error": loss}
    Path("saved").touch()


def gated(config):
    """Logs each epoch in the working directory. From the epoch that the file `gate` names on, it waits there."""
    for epoch in range(keep_state(torch.nn.Linear(1, 1)), 4):
        entry = {"x": config["x"], "epoch": epoch, "pid": os.getpid(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
        with Path("log").open("a") as log:
            log.write(json.dumps(entry) + "\n")
        while [config["x"], epoch] in json.loads(Path("gate").read_text()):
            time.sleep(0.05)
        time.sleep(config.get("pause", 0))
        yield {"error": (config["x"] - 3) ** 2 + 1 / (1 + epoch)}


def sized(config):
    """The best `rate` is 0.1 / √size."""
    time.sleep(config["size"] / 4000)
    yield math.log(config["rate"] * config["size"] ** 0.5 / 0.1) ** 2 + config["penalty"]

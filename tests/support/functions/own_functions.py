"""Users' training functions, sound and faulty. They import no library, so that their trials are quick."""

import math
import sys
import time


def bowl(config):
    """Best at x = 0.3, in every epoch."""
    for epoch in range(1, 9):
        error = (config["x"] - 0.3) ** 2 + 1 / epoch + config.get("width", 0) / 1000 + config["seed"] / 1e5
        yield {"error": error, "train": {"loss": 2 * error}, "seconds": 7, "note": "text"}


def returning(config):
    return (config["x"] - 0.3) ** 2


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
            sys.exit(3)
        case "hang":
            time.sleep(3600)
    yield {"error": 0.5}


def silent(config):
    pass


def sized(config):
    """The best `rate` is 0.1 / √size."""
    time.sleep(config["size"] / 4000)
    yield math.log(config["rate"] * config["size"] ** 0.5 / 0.1) ** 2 + config["penalty"]


def helper(x, y):
    """It is no training function."""

"""The kept model: writing it, scoring it on the test split, and loading it."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..config import DEFAULT_MODEL, Model, RunConfig, config_file
from ..errors import InputError
from ..storage import locations, record
from ..storage.folder import Folder
from ..storage.tensors import from_bytes
from .inputs import Inputs, count_outputs
from .loop import test_score
from .networks import make_network
from .problems import kept_module, make_problem


def keep_model(folder: Folder, run: RunConfig, inputs: Inputs, weights: bytes) -> None:
    """model.pt is a state dict. model.json has all else that scoring needs, so the training data is not."""
    card: dict[str, Any] = {"format": record.FORMAT, "config": run.model_dump(mode="json", exclude_unset=True)}
    if run.supervised and (dataset := inputs.dataset):
        card |= {"input_shape": dataset.train.x.shape[1:], "outputs": count_outputs(dataset)}
        card |= {name: getattr(dataset, name) for name in ("tasks", "mean", "std", "preprocessing")}
    folder.write("model.pt", weights)
    folder.write("model.json", json.dumps(card))


def score_test(run: RunConfig, inputs: Inputs, weights: bytes) -> float | None:
    problem = make_problem(run, inputs, torch.device("cpu"))  # a driver's GPU, if it has one, belongs to trials
    kept_module(problem).load_state_dict(from_bytes(weights, "the winner's weights"))
    return test_score(problem)


def read_model(location: str | Path) -> tuple[nn.Module, dict[str, Any]]:
    """The model, and the content of its model.json."""
    text, weights = locations.read(location, "model.json"), locations.read(location, "model.pt")
    if text is None or weights is None:
        raise InputError(
            f"{locations.shown(location)} holds no model; give the folder of a study or run that has a result"
        )
    try:
        card = json.loads(text)
        record.check_format(card["format"], "model.json")
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(f"model.json in {locations.shown(location)} is damaged") from None
    run = config_file.validate(RunConfig, card["config"])
    with torch.random.fork_rng(devices=[]):
        if run.supervised:
            model = run.model or Model(name=DEFAULT_MODEL)
            module = make_network(model, card["input_shape"], card["outputs"], run.imports)
        else:
            module = make_problem(run, Inputs(run), torch.device("cpu"))
    try:
        module.load_state_dict(from_bytes(weights, f"model.pt in {locations.shown(location)}"))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"model.pt does not fit the model of model.json: {error}") from None
    return module.eval(), card


def load_model(location: str | Path) -> nn.Module:
    """The winner of a study, or the result of `msvr train`, on the CPU and in eval mode.

    A network takes rows that are already encoded and scaled; `predict` does that for a file.
    """
    return read_model(location)[0]

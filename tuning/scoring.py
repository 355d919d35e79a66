"""The kept model: writing it, loading it, and scoring rows with it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from msvr.algorithms.objectives.supervised import rows_per_chunk
from msvr.datasets.dataset import Split
from msvr.datasets.load import load_features

from . import config_file, record, store
from .config import DEFAULT_MODEL, Model, RunConfig
from .errors import InputError
from .folder import Folder
from .problems import Inputs, as_rows, count_outputs, from_bytes, kept_module, make_network, make_problem, pick_device
from .training import test_score

if TYPE_CHECKING:
    import pandas as pd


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


def _load(location: str | Path) -> tuple[nn.Module, dict[str, Any]]:
    text, weights = store.read(location, "model.json"), store.read(location, "model.pt")
    if text is None or weights is None:
        raise InputError(f"{store.shown(location)} holds no model; give the folder of a study or run that has a result")
    try:
        card = json.loads(text)
        record.check_format(card["format"], "model.json")
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(f"model.json in {store.shown(location)} is damaged") from None
    run = config_file.validate(RunConfig, card["config"])
    with torch.random.fork_rng(devices=[]):
        if run.supervised:
            model = run.model or Model(name=DEFAULT_MODEL)
            module = make_network(model, card["input_shape"], card["outputs"], run.imports)
        else:
            module = make_problem(run, Inputs(run), torch.device("cpu"))
    try:
        module.load_state_dict(from_bytes(weights, f"model.pt in {store.shown(location)}"))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"model.pt does not fit the model of model.json: {error}") from None
    return module.eval(), card


def load_model(location: str | Path) -> nn.Module:
    """The winner of a study, or the result of `msvr train`, on the CPU and in eval mode.

    A network takes rows that are already encoded and scaled; `predict` does that for a file.
    """
    return _load(location)[0]


def predict(
    location: str | Path, table: str | Path, *, device: str = "auto", options: dict[str, Any] | None = None
) -> "pd.DataFrame":
    """The model's raw output for each row of a file, a column a task. Higher means more likely, or more at risk.

    `options` says how the file is written, with keys such as `encoding` and `decimal`.
    """
    import pandas as pd

    model, card = _load(location)
    if "preprocessing" not in card:
        raise InputError("this model was not trained on rows of data, so there is nothing to score; use load_model")
    where = pick_device(device)
    rows = as_rows(Split(load_features(Path(table), card["preprocessing"], options)), card["mean"], card["std"])
    scores = torch.empty(len(rows), card["outputs"])
    model.to(where)
    with torch.no_grad():
        for part in rows.chunks(rows_per_chunk(model, rows)):
            scores[part] = model(rows.features(part).to(next(model.parameters()))).reshape(-1, card["outputs"])
    return pd.DataFrame(scores.numpy(), columns=card["tasks"] or ["risk"])

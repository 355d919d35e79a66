"""Writes the model that a study or a run keeps, scores it on the test split, and loads it again."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from msvr.algorithms.models.heads import with_class_odds
from msvr.algorithms.models.pretrained import state_dict_in
from msvr.algorithms.problem import Problem
from msvr.algorithms.scoring.held_out import Assessment

from ..config import Model, RunConfig, config_file
from ..console import say
from ..errors import InputError, exit_is_failure
from ..record import FORMAT
from ..record.files import table_bytes
from ..storage import locations
from ..storage.folder import Folder
from ..storage.tensors import from_bytes, to_bytes
from . import outputs, towers, user_code
from .encoding import stored_encoding
from .features import features_of, runs_once
from .feed import Feed
from .inputs import Inputs, count_outputs
from .networks import make_network, with_stem_of
from .problems import gives_class_odds, kept_module, make_problem
from .seen_rows import with_record
from .stored_model import WEIGHTS, StoredModel, publish, read_model
from .testing import assess_test


def keep_model(
    folder: Folder, run: RunConfig, inputs: Inputs, weights: bytes, held_out: outputs.HeldOut | None = None
) -> None:
    """Write model.pt, a state dict, and model.json, which has all else that predicting needs.

    A study gives `held_out` only when it ends, since that takes a pass over the rows.
    """
    card: dict[str, Any] = {"format": FORMAT, "config": run.model_dump(mode="json", exclude_unset=True)}
    files: dict[str, bytes] = {}
    if run.paired and inputs.dataset:
        models, shared, width = towers.plan(run, inputs)
        sides = zip(models, inputs.sides, ("encoder", "encoder" if shared else "second-encoder"), strict=True)
        card["config"]["model"] = towers.first_model(run, inputs).model_dump(mode="json")
        card |= {"outputs": width, "tasks": [], "preprocessing": inputs.dataset.preprocessing, "shared": shared}
        card["sides"] = [
            {"model": model.model_dump(mode="json"), **_feed_card(model, feed, place, files)}
            for model, feed, place in sides
        ]
    elif run.supervised and (dataset := inputs.dataset):
        card["config"]["model"] = run.network.model_dump(mode="json")  # the default depends on data that may be gone
        card |= _feed_card(run.network, inputs.feed, "encoder", files)
        card |= {"outputs": count_outputs(dataset), "tasks": dataset.tasks}
        card["class_odds"] = gives_class_odds(run, dataset)
    if run.supervised and inputs.dataset and weights != folder.read(WEIGHTS):  # a stored model stays as it is
        state = from_bytes(weights, "the winner's weights")
        if runs_once(run, inputs):
            state = features_of(run, inputs).whole_model(inputs, state)
        weights = to_bytes(with_record(state, inputs.dataset.seen))
    files[WEIGHTS] = weights
    if held_out:
        card["calibration"], files[outputs.NAME] = held_out.calibration, table_bytes(held_out.table)
    folder.remove(outputs.NAME)  # it may be an earlier winner's
    publish(folder, card, files)


def _feed_card(model: Model, feed: Feed, place: str, files: dict[str, bytes]) -> dict[str, Any]:
    """Describe how new rows reach a network. An encoder's own files are added to `files`, under `place`."""
    encoding, origin = feed.encoding(model), feed.files.origin(model)
    card: dict[str, Any] = {"input_shape": encoding.shape, "mean": encoding.mean, "std": encoding.std}
    card |= {"preprocessing": feed.dataset.preprocessing, "encoding": encoding.stored()}
    card["revision"] = origin.revision if origin else None
    if encoder := feed.files.encoder(model):
        card |= {"encoder": list(encoder.descriptions), "encoder_folder": place}
        files |= {f"{place}/{name}": content for name, content in encoder.descriptions.items()}
    return card


def trained_problem(run: RunConfig, inputs: Inputs, weights: bytes) -> Problem:
    """Build a run's problem with these weights in it."""
    problem = make_problem(run, inputs, torch.device("cpu"))  # a driver's GPU, if it has one, belongs to trials
    kept_module(problem).load_state_dict(from_bytes(weights, "the winner's weights"))
    return problem


def score_test(run: RunConfig, inputs: Inputs, weights: bytes) -> Assessment | None:
    return assess_test(trained_problem(run, inputs, weights), inputs)


def _with_code_found(
    content: dict[str, Any], location: str | Path, model: Any, imports: str | Path | None
) -> RunConfig:
    """Return the stored config with the user's code where it is now. It has no metric, whose code may be gone."""
    content = {key: value for key, value in content.items() if key != "metric"}
    if model is not None:
        key = "problem" if content.get("problem") else "model"
        content |= {key: {**(content.get(key) or {}), "name": model}, "imports": None}
    run = config_file.validate(RunConfig, config_file.read(content | ({"imports": imports} if imports else {})))
    if imports or run.imports is None:
        return run
    near = (locations.local_path(location) or Path.cwd()).parents[:2]
    found = user_code.folder_with(run.own_names, [run.imports, Path.cwd(), *near])
    if found and found != run.imports:
        say(f"note: {run.imports} no longer has your module, so the one in {found} is used; imports names another")
    return run.model_copy(update={"imports": found or run.imports})


def _towers(stored: StoredModel, run: RunConfig) -> nn.Module:
    card, networks = stored.card, []
    for place, side in enumerate(card["sides"][:1] if card["shared"] else card["sides"]):
        model = Model.model_validate(side["model"])
        if side["model"]["name"] == card["config"]["model"]["name"]:  # the caller may have named its code anew
            model = model.model_copy(update={"name": run.network.name})
        own = {name: tensor for name, tensor in stored.state.items() if name.startswith(f"towers.{place}.")}
        encoding, encoder = stored_encoding(side), stored.encoders[place]
        networks.append(make_network(with_stem_of(model, own), encoding, card["outputs"], run.imports, encoder))
    return towers.joined(networks, card["outputs"])


@exit_is_failure()
def load_model(location: str | Path, *, model: Any = None, imports: str | Path | None = None) -> nn.Module:
    """Load the winner of a study, or the result of `msvr train`, on the CPU and in eval mode.

    A network takes rows that are already encoded and scaled; `predict` does that for a file. If your own code has
    moved, `imports` is its folder, and `model` the function or its "module:function".
    """
    return build_model(read_model(location), model=model, imports=imports)


def build_model(stored: StoredModel, *, model: Any = None, imports: str | Path | None = None) -> nn.Module:
    """Build the network that stored files describe, with their weights."""
    card, state = stored.card, stored.state
    run = _with_code_found(card["config"], stored.location, model, imports)
    with torch.random.fork_rng(devices=[]):
        if run.paired:
            module: nn.Module = _towers(stored, run)
        elif run.supervised:
            network = with_stem_of(run.network, state_dict_in(state) or {})
            module = make_network(network, stored_encoding(card), card["outputs"], run.imports, stored.encoders[0])
        else:
            module = make_problem(run, Inputs(run), torch.device("cpu"))
    try:
        module.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"model.pt does not fit the model of model.json: {error}") from None
    return (with_class_odds(module) if card.get("class_odds") else module).eval()

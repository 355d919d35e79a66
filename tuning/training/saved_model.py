"""The kept model: writing it, scoring it on the test split, and loading it."""

import json
import zlib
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
from ..storage import locations, record
from ..storage.folder import Folder
from ..storage.tensors import from_bytes, to_bytes
from . import outputs, towers, user_code
from .features import features_of, runs_once
from .inputs import Inputs, count_outputs
from .networks import make_network, with_stem_of
from .problems import gives_class_odds, kept_module, make_problem
from .published import Published
from .testing import assess_test


def keep_model(
    folder: Folder, run: RunConfig, inputs: Inputs, weights: bytes, held_out: outputs.HeldOut | None = None
) -> None:
    """model.pt is a state dict. model.json has all else that scoring needs, so the training data is not.

    A study gives `held_out` only when it ends, since that takes a pass over the rows.
    """
    card: dict[str, Any] = {"format": record.FORMAT, "config": run.model_dump(mode="json", exclude_unset=True)}
    if run.paired and inputs.dataset:
        models, shared, width = towers.plan(run, inputs)
        sides = zip(models, inputs.sides, ("encoder", "encoder" if shared else "second-encoder"), strict=True)
        card["config"]["model"] = towers.first_model(run, inputs).model_dump(mode="json")
        card |= {"outputs": width, "tasks": [], "preprocessing": inputs.dataset.preprocessing, "shared": shared}
        card["sides"] = [{"model": side[0].model_dump(mode="json"), **_input_card(folder, *side)} for side in sides]
    elif run.supervised and (dataset := inputs.dataset):
        card["config"]["model"] = run.network.model_dump(mode="json")  # the default depends on data that may be gone
        card |= _input_card(folder, run.network, inputs, "encoder")
        card |= {"outputs": count_outputs(dataset), "tasks": dataset.tasks}
        card["class_odds"] = gives_class_odds(run, dataset)
        if runs_once(run, inputs):
            weights = to_bytes(features_of(run, inputs).whole_model(inputs, from_bytes(weights, "the head's weights")))
    folder.remove(outputs.NAME)  # it may be an earlier winner's
    folder.write("model.pt", weights)
    if held_out:
        card["calibration"] = held_out.calibration
        folder.write(outputs.NAME, record.table_bytes(held_out.table))
    folder.write("model.json", json.dumps(card | {"checksum": _checksum(card)}))


def _checksum(card: dict[str, Any]) -> int:
    """Of all that turns rows into scores. The config may be edited, as when a module has moved."""
    return zlib.crc32(json.dumps({k: v for k, v in card.items() if k not in ("format", "config", "checksum")}).encode())


def _input_card(folder: Folder, model: Model, inputs: Inputs, place: str) -> dict[str, Any]:
    """How new rows reach a network. An encoder's files are written to the sub-folder `place`."""
    assert inputs.dataset
    encoding, origin = inputs.encoding(model), inputs.origin(model)
    card = {"input_shape": encoding["shape"], "mean": encoding.get("mean"), "std": encoding.get("std")}
    card |= {"preprocessing": inputs.dataset.preprocessing, "encoding": encoding}
    card["revision"] = origin.revision if origin else None
    if origin and model.name == "pretrained":
        card |= {"encoder": list(origin.descriptions), "encoder_folder": place}
        for name, content in origin.descriptions.items():
            folder.write(f"{place}/{name}", content)
    return card


def trained_problem(run: RunConfig, inputs: Inputs, weights: bytes) -> Problem:
    problem = make_problem(run, inputs, torch.device("cpu"))  # a driver's GPU, if it has one, belongs to trials
    kept_module(problem).load_state_dict(from_bytes(weights, "the winner's weights"))
    return problem


def score_test(run: RunConfig, inputs: Inputs, weights: bytes) -> Assessment | None:
    return assess_test(trained_problem(run, inputs, weights), inputs)


def read_card(location: str | Path) -> dict[str, Any]:
    """The content of model.json."""
    try:
        card: dict[str, Any] = json.loads(_read(location, "model.json"))
        record.check_format(card["format"], "model.json")
        if card["format"] != 1 and (card["checksum"] != _checksum(card) or "config" not in card):
            raise KeyError("checksum")
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(
            f"model.json in {locations.shown(location)} is damaged; the command that wrote it writes it again"
        ) from None
    as_is = {"kind": "as is", "shape": card.get("input_shape"), "mean": card.get("mean"), "std": card.get("std")}
    return {"encoding": as_is} | card


def read_encoder(location: str | Path, card: dict[str, Any]) -> Published | None:
    """The config and the tokenizer of the model `pretrained`, which lie beside its weights."""
    if "encoder" not in card:
        return None
    place = "second-encoder" if card.get("encoder_folder") == "second-encoder" else "encoder"
    files = {name: locations.read(location, f"{place}/{name}") for name in card["encoder"] if ".." not in name}
    if missing := [name for name, content in files.items() if content is None]:
        raise InputError(f"{locations.shown(location)} lacks {place}/{missing[0]}; keep that folder with the model")
    return Published(f"the encoder in {locations.shown(location)}", {}, {k: v or b"" for k, v in files.items()})


def _read(location: str | Path, name: str) -> bytes:
    if (content := locations.read(location, name)) is None:
        raise InputError(
            f"{locations.shown(location)} holds no model; give the folder of a study or run that has a result"
        )
    return content


def _with_code_found(
    content: dict[str, Any], location: str | Path, model: Any, imports: str | Path | None
) -> RunConfig:
    """The config, with the user's code where it is now. The metric is not needed, so its code may be gone."""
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


def _towers(location: str | Path, card: dict[str, Any], run: RunConfig, state: Any) -> nn.Module:
    networks = []
    for place, side in enumerate(card["sides"][: 1 if card["shared"] else 2]):
        model = Model.model_validate(side["model"])
        if side["model"]["name"] == card["config"]["model"]["name"]:  # the caller may have named its code anew
            model = model.model_copy(update={"name": run.network.name})
        own = {name: tensor for name, tensor in state.items() if name.startswith(f"towers.{place}.")}
        encoder = read_encoder(location, side)
        networks.append(make_network(with_stem_of(model, own), side["encoding"], card["outputs"], run.imports, encoder))
    return towers.joined(networks, card["outputs"])


@exit_is_failure()
def load_model(location: str | Path, *, model: Any = None, imports: str | Path | None = None) -> nn.Module:
    """The winner of a study, or the result of `msvr train`, on the CPU and in eval mode.

    A network takes rows that are already encoded and scaled; `predict` does that for a file. If your own code has
    moved, `imports` is its folder, and `model` the function or its "module:function".
    """
    card, weights = read_card(location), _read(location, "model.pt")
    run = _with_code_found(card["config"], location, model, imports)
    state = from_bytes(weights, f"model.pt in {locations.shown(location)}")
    with torch.random.fork_rng(devices=[]):
        if run.paired:
            module: nn.Module = _towers(location, card, run, state)
        elif run.supervised:
            network = with_stem_of(run.network, state_dict_in(state) or {})
            module = make_network(network, card["encoding"], card["outputs"], run.imports, read_encoder(location, card))
        else:
            module = make_problem(run, Inputs(run), torch.device("cpu"))
    try:
        module.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"model.pt does not fit the model of model.json: {error}") from None
    return (with_class_odds(module) if card.get("class_odds") else module).eval()

"""Builds the towers and the rows of pairs."""

from typing import NamedTuple

import torch
from torch import nn

from msvr.algorithms.models import PAIRED
from msvr.algorithms.models.encoder import Encoder
from msvr.algorithms.models.towers import Towers
from msvr.algorithms.rows import Pairs

from ..config import Job, Model
from ..encoders.text_encoder import side_prompts
from ..errors import InputError
from .feed import Feed
from .inputs import Inputs
from .networks import starting_network

EMBEDDING_SIZE = 64


class TowerPlan(NamedTuple):
    """The model of each side, whether they share one tower, and its outputs. 0 means an encoder's own vector."""

    models: list[Model]
    shared: bool
    outputs: int


def _default(side: Feed) -> Model:
    return Model(name=side.kind.default_model)


def first_model(job: Job, inputs: Inputs) -> Model:
    """Return `model`, or the default for the first side's kind of input."""
    return job.model or _default(inputs.sides[0])


def _suits(model: Model, side: Feed) -> bool:
    return side.kind.suits(model, side.files.encoder(model))


def _with_own_prompts(model: Model) -> list[Model]:
    """Return the model of each side. The second has `second_prompt` as its `prompt`."""
    if model.name != "pretrained" or (second := model.options["second_prompt"]) is None:
        return [model, model]
    first = model.model_copy(update={"second_prompt": None})
    return [first, first.model_copy(update={"prompt": second})]


def _with_stored_prompt(model: Model, side: Feed, place: int) -> Model:
    """Give a text encoder that has no `prompt` its own for queries at `place` 0, or for documents at `place` 1."""
    encoder = side.files.encoder(model)
    if encoder is None or model.options["prompt"] is not None:
        return model
    return model.model_copy(update={"prompt": side_prompts(encoder)[place]})


def plan(job: Job, inputs: Inputs) -> TowerPlan:
    """Choose each side's model. A side that neither `model` nor `model.second` suits gets its kind's default."""
    given, (a, b) = first_model(job, inputs), inputs.sides
    model = Model.model_validate(given.model_dump(exclude=set(PAIRED)))
    models = [model, job.second_model] if job.second_model else _with_own_prompts(model)
    if not job.second_model and _suits(model, a) != _suits(model, b):
        models = [own if _suits(own, side) else _default(side) for own, side in zip(models, (a, b), strict=True)]
    models = [_with_stored_prompt(models[0], a, 0), _with_stored_prompt(models[1], b, 1)]
    alike = a.kind == b.kind and not job.second_model
    if given.options.get("shared") and not alike:
        raise InputError("model.shared needs two sides of one kind and shape")
    shared = given.options.get("shared", alike)
    as_published = alike and model.name == "pretrained" and not model.options["head_only"]
    return TowerPlan(models, shared, given.options.get("embedding_size", 0 if as_published else EMBEDDING_SIZE))


def models_of(job: Job, inputs: Inputs) -> list[Model]:
    """Return the model of each network that the job trains: two for pairs, and none for a problem with its own."""
    return plan(job, inputs).models if job.paired else [job.network] if job.supervised else []


def joined(networks: list[nn.Module], outputs: int) -> Towers:
    first = networks[0]
    return Towers(networks, first.pooled_width if isinstance(first, Encoder) and not outputs else outputs)


def starting_towers(job: Job, inputs: Inputs) -> Towers:
    models, shared, outputs = plan(job, inputs)
    sides = list(zip(models, inputs.sides, strict=True))[: 1 if shared else 2]
    return joined([starting_network(model, side, job.imports, outputs) for model, side in sides], outputs)


def pair_rows(job: Job, inputs: Inputs, split: str, device: torch.device) -> Pairs:
    a, b = (side.rows(split, device, model) for model, side in zip(plan(job, inputs).models, inputs.sides, strict=True))
    return Pairs(a, b, torch.tensor(getattr(inputs.dataset, split).sides))

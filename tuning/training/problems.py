"""Builds the `Problem` that a config describes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.errors import SettingError
from msvr.algorithms.models.dense import linear
from msvr.algorithms.models.heads import with_class_odds
from msvr.algorithms.models.images import Augment
from msvr.algorithms.models.towers import EachSide
from msvr.algorithms.objectives import OBJECTIVES, objective_named, objective_options
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.own.names import is_own
from msvr.algorithms.problem import Problem, overrides
from msvr.algorithms.rows import Rows
from msvr.algorithms.scoring.metrics import OwnMetric
from msvr.datasets.dataset import Dataset, SeenRows

from ..config import Job, Model, Objective, RunConfig, config_file, default_objective
from ..errors import InputError, UserCodeError, describe, is_out_of_memory
from ..record import upgrade
from . import towers, user_code
from .devices import pick_device
from .encoding import Encoding
from .features import Features, features_of, runs_once
from .feed import SPLITS
from .inputs import Inputs, count_outputs
from .networks import starting_network
from .seen_rows import with_record

#: Gives the rows of a split, as a frozen backbone has turned them into features.
FeatureRows = Callable[[Features, Inputs, str, torch.device], Rows]
#: For a problem whose model is only a head on kept features: from the head's state dict to the whole network's.
_with_backbone: WeakKeyDictionary[Problem, Callable[[dict[str, Tensor]], dict[str, Tensor]]] = WeakKeyDictionary()
#: For a problem on rows of data: the rows that its model has seen once it is trained.
_seen_rows: WeakKeyDictionary[Problem, SeenRows] = WeakKeyDictionary()


@contextmanager
def _fitting_in_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"the model does not fit in memory; choose a smaller one ({describe(error)[:200]})") from None


def make_problem(run: RunConfig, inputs: Inputs, device: torch.device) -> Problem:
    """Build the problem at its starting weights, which depend on `run.seed` alone."""
    return _make_problem(run, inputs, device, Features.rows)


def outline_problem(run: RunConfig, inputs: Inputs) -> Problem:
    """Build the problem on the CPU, to check or plan a run. Zeros stand in for the features of a frozen backbone."""
    return _make_problem(run, inputs, torch.device("cpu"), Features.blank_rows)


def _make_problem(run: RunConfig, inputs: Inputs, device: torch.device, feature_rows: FeatureRows) -> Problem:
    with torch.random.fork_rng(devices=[]), _fitting_in_memory():
        torch.default_generator.manual_seed(stream_seed(run.seed, "weights"))
        problem: Problem
        if run.problem:
            data = {"data": inputs.dataset} if inputs.dataset else {}
            problem = user_code.call(run.problem.name, run.imports, Problem, **run.problem.options, **data)
            if not overrides(problem, "evaluate"):
                problem.metric, problem.mode = Problem.metric, Problem.mode
            elif problem.metric == Problem.metric:  # that name stands for F
                problem.metric = "value"
        elif inputs.dataset:
            problem = _supervised(run, inputs, inputs.dataset, device, feature_rows)
        else:
            assert run.data
            problem = Planted(run.data.blocks, run.data.items, run.data.dim, run.data.split_seed)
    return problem.to(device)


def build_problem(config: config_file.Source, device: str = "auto") -> Problem:
    """Read a run config's data and build its problem, ready for a `Solver`. The config needs no budget."""
    content = upgrade.run_config(config_file.read(config))
    run = config_file.validate(RunConfig, content | {"solver": {}, "budget": {"samples": 1}})
    user_code.import_parts(run)  # so that a solver finds the parts in `imports`
    return make_problem(run, Inputs(run), pick_device(device))


def _supervised(
    run: RunConfig, inputs: Inputs, dataset: Dataset, device: torch.device, feature_rows: FeatureRows
) -> Supervised:
    """Build the problem of a network and an objective on rows of data."""
    objective = run.objective or default_objective(run.data)
    if is_own(objective.name):
        user_code.find(objective.name, run.imports)
    network: nn.Module
    rows: dict[str, Rows]
    if run.paired:
        parts = list(zip(towers.plan(run, inputs).models, inputs.sides, strict=True))
        network = towers.starting_towers(run, inputs)
        rows = {split: towers.pair_rows(run, inputs, split, device) for split in SPLITS}
    elif runs_once(run, inputs):
        parts, features = [(run.network, inputs.feed)], features_of(run, inputs)
        network = linear((features.width,), count_outputs(dataset))
        for parameter in network.parameters():  # with more features than rows, a random start is never unlearnt
            nn.init.zeros_(parameter)
        rows = {split: feature_rows(features, inputs, split, device) for split in SPLITS}
    else:
        parts, network = [(run.network, inputs.feed)], starting_network(run.network, inputs.feed, run.imports)
        rows = {split: inputs.rows(split, device, run.network) for split in SPLITS}
    augments = [_augment(model, part.encoding(model)) for model, part in parts]
    if gives_class_odds(run, dataset) and not _asks_for_class_odds(run):
        with_class_odds(network)
    problem = _build_objective(
        objective,
        network,
        rows.pop("train"),
        held_out=rows,
        augment=EachSide(*augments) if run.paired and any(augments) else augments[0],
        **_metric_keywords(run),
        **({"class_odds": True} if run.network.options.get("class_odds") else {}),
    )
    _seen_rows[problem] = dataset.seen
    if runs_once(run, inputs):
        _with_backbone[problem] = partial(features.whole_model, inputs)
    if parts[0][0].options["head_only"] and not run.paired:
        problem.pretrained = "head"
    elif any(part.encoding(model).published for model, part in parts):
        problem.pretrained = "whole"
    return problem.to(next(network.parameters()).dtype)


def _metric_keywords(run: RunConfig) -> dict[str, Any]:
    """Return the arguments that tell an objective which metric judges it. With None, that is its usual one."""
    metric = run.metric
    if metric is None or metric.name == "objective":
        return {"metric": None}
    if not is_own(metric.name):
        return {"metric": metric.name, **metric.model_dump(exclude_none=True, exclude={"name"})}
    if metric.mode is None:
        raise InputError(f"say whether a lower or a higher {metric.name} is better: set metric.mode to min or max")
    return {"metric": None, "own_metric": OwnMetric(metric.name, metric.mode, user_code.find(metric.name, run.imports))}


def _build_objective(objective: Objective, *arguments: Any, **keywords: Any) -> Supervised:
    if not is_own(objective.name):
        problem: Supervised = OBJECTIVES[objective.name].load()(*arguments, **objective.options | keywords)
        return problem
    entry = objective_named(objective.name)
    objective_options(objective.name, objective.options)
    keywords["metric"] = keywords["metric"] or entry.metric
    try:
        problem = entry.load()(*arguments, **objective.options | keywords)
    except SettingError:
        raise
    except Exception as error:
        raise UserCodeError(f"building the objective {objective.name} raised {describe(error)}") from error
    # A pack runs it under vmap, unless its own class says that it takes an axis of members.
    problem.broadcasts &= vars(type(problem)).get("broadcasts", False)
    return problem


def has_one_class_a_row(dataset: Dataset) -> bool:
    y = dataset.train.y
    return bool(y is not None and y.shape[1] > 1 and dataset.train.labelled is None and (y.sum(1) == 1).all())


def _asks_for_class_odds(run: RunConfig) -> bool:
    """Tell whether the objective itself turns the network's outputs into log-odds."""
    by_objective = run.objective is not None and objective_named(run.objective.name).class_odds
    return by_objective or bool(run.network.options.get("class_odds"))


def gives_class_odds(run: RunConfig, dataset: Dataset) -> bool:
    """Tell whether the scores are each class's log-odds under a softmax. A lone linear head always needs that."""
    return _asks_for_class_odds(run) or (run.network.options["head_only"] and has_one_class_a_row(dataset))


def _augment(model: Model, encoding: Encoding) -> nn.Module | None:
    if not model.options["augment"]:
        return None
    encoding.check_is_image("model.augment")
    return Augment()


def kept_module(problem: Problem) -> nn.Module:
    """Return the part whose weights are the result: the network alone, or all of a problem that has none."""
    return problem.model if isinstance(problem, Supervised) else problem


def model_weights(problem: Problem) -> dict[str, Tensor]:
    """Return what model.pt would hold for a problem of `build_problem`, a frozen backbone included."""
    weights = {name: tensor.cpu() for name, tensor in kept_module(problem).state_dict().items()}
    if problem in _with_backbone:
        weights = _with_backbone[problem](weights)
    return with_record(weights, _seen_rows[problem]) if problem in _seen_rows else weights


def judge(job: Job, problem: Problem) -> tuple[str, str]:
    """Return the name of the value that runs report, and whether "min" or "max" is better."""
    return ("objective", "min") if job.metric and job.metric.name == "objective" else (problem.metric, problem.mode)

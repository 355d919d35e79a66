"""Builds the `Problem` that a config describes."""

import io
import pickle
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from msvr.algorithms.models import COMMON, MODELS
from msvr.algorithms.models.images import Augment, image_shape
from msvr.algorithms.models.pretrained import freeze, load_weights
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.supervised import Rows, Supervised
from msvr.algorithms.points import evaluating
from msvr.algorithms.problem import Problem, overrides
from msvr.algorithms.solver import stream_seed
from msvr.datasets.dataset import Dataset, Split
from msvr.datasets.load import load_dataset

from . import config_file, user_code
from .config import DEFAULT_MODEL, Job, Model, RunConfig, default_objective
from .errors import InputError, describe


def to_bytes(content: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def from_bytes(content: bytes, name: object) -> Any:
    """Load tensors and plain values. No code in the file is run."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError):
        raise InputError(f"{name} is damaged, or is not a plain state dict saved with torch.save") from None


def pick_device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {name} here: torch sees {torch.cuda.device_count()} GPUs")
    return device


class Inputs:
    """All that runs read from files: the data and any starting weights. It is read once, and sent to workers."""

    def __init__(self, job: Job) -> None:
        self.dataset = load_dataset(job.data) if job.data and job.data.name != "planted" else None
        self.files: dict[str, bytes] = {}
        self.notes = list(self.dataset.notes) if self.dataset else []
        self._rows: dict[tuple[str, torch.device], Rows] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": {}}

    def rows(self, split: str, device: torch.device) -> Rows:
        """A split on the device, where it stays for the runs to come."""
        assert self.dataset
        if (split, device) not in self._rows:
            self._rows[split, device] = as_rows(getattr(self.dataset, split), self.dataset.mean, self.dataset.std)
        return self._rows[split, device].to(device)

    def weights(self, path: str) -> Mapping[str, Tensor]:
        if path not in self.files:
            try:
                self.files[path] = Path(path).read_bytes()
            except OSError as error:
                raise InputError(f"cannot read model.weights, {path}: {error.strerror}") from None
        saved = from_bytes(self.files[path], path)
        if not isinstance(saved, Mapping) or not all(isinstance(value, Tensor) for value in saved.values()):
            raise InputError(f"{path} must hold only a state dict: save it with torch.save(model.state_dict(), path)")
        return saved

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def as_rows(split: Split, mean: Sequence[float] | None, std: Sequence[float] | None) -> Rows:
    with warnings.catch_warnings():  # Ray's arrays are read-only, and nothing writes to them
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensors = {name: torch.from_numpy(array) for name, array in vars(split).items() if array is not None}
    return Rows(**tensors, mean=mean, std=std)


def make_network(model: Model, shape: Sequence[int], outputs: int, imports: Path | None) -> nn.Module:
    options = {key: value for key, value in model.options.items() if key not in COMMON}
    if model.name not in MODELS:
        network: nn.Module = _call_own(model.name, imports, nn.Module, tuple(shape), outputs, **options)
        if any(map(nn.parameter.is_lazy, network.parameters())):
            with evaluating(network):
                network(torch.zeros(2, *shape))
        return network
    module, function = MODELS[model.name].home.split(":")
    make: Callable[..., nn.Module] = getattr(import_module(f"msvr.algorithms.models.{module}"), function)
    return make(shape, outputs, **options)


def _call_own(name: str, imports: Path | None, kind: type, /, *arguments: Any, **options: Any) -> Any:
    make = user_code.find(name, imports)
    try:
        made = make(*arguments, **options)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        call = ", ".join([*(["input_shape", "outputs"] if arguments else []), *(f"{key}=..." for key in options)])
        raise InputError(f"{name}({call}) raised {describe(error)}") from error
    if not isinstance(made, kind):
        raise InputError(f"{name} must return a {kind.__name__}, not {type(made).__name__}")
    return made


def make_problem(run: RunConfig, inputs: Inputs, device: torch.device) -> Problem:
    """The problem at its starting weights, which depend on `run.seed` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(run.seed, "weights"))
        problem: Problem
        if run.problem:
            data = {"data": inputs.dataset} if inputs.dataset else {}
            problem = _call_own(run.problem.name, run.imports, Problem, **run.problem.options, **data)
            if not overrides(problem, "evaluate"):
                problem.metric, problem.mode = Problem.metric, Problem.mode
            elif problem.metric == Problem.metric:  # that name stands for F
                problem.metric = "value"
        elif inputs.dataset:
            problem = _supervised(run, inputs, inputs.dataset, device)
        else:
            assert run.data
            problem = Planted(run.data.blocks, run.data.items, run.data.dim, run.data.split_seed)
    return problem.to(device)


def build_problem(config: config_file.Source, device: str = "auto") -> Problem:
    """The problem of a run config, with its data read, ready for a `Solver`. The config needs no budget."""
    run = config_file.validate(RunConfig, config_file.read(config) | {"solver": {}, "budget": {"samples": 1}})
    return make_problem(run, Inputs(run), pick_device(device))


def _supervised(run: RunConfig, inputs: Inputs, dataset: Dataset, device: torch.device) -> Supervised:
    objective, model = run.objective or default_objective(run.data), run.model or Model(name=DEFAULT_MODEL)
    shape, options = dataset.train.x.shape[1:], model.options
    network = make_network(model, shape, count_outputs(dataset), run.imports)
    if options["weights"] and (fresh := load_weights(network, inputs.weights(options["weights"]))):
        inputs.note(f"{' and '.join(fresh)} of model.weights do not fit this data, and start afresh")
    freeze(network, options["freeze"])
    if options["augment"]:
        image_shape(shape, "model.augment")
    judged = run.metric.model_dump(exclude_none=True) if run.metric and run.metric.name != "objective" else {}
    problem: Supervised = OBJECTIVES[objective.name].load()(
        network,
        inputs.rows("train", device),
        held_out={split: inputs.rows(split, device) for split in ("val", "test")},
        augment=Augment() if options["augment"] else None,
        metric=judged.pop("name", None),
        **objective.options | judged,
    )
    return problem.to(next(network.parameters()).dtype)


def count_outputs(dataset: Dataset) -> int:
    return 1 if dataset.train.y is None else dataset.train.y.shape[1]


def kept_module(problem: Problem) -> nn.Module:
    """The part whose weights are the result: the network alone, or all of a problem that has none."""
    return problem.model if isinstance(problem, Supervised) else problem


def judge(job: Job, problem: Problem) -> tuple[str, str]:
    """The name of the value that runs report, and whether "min" or "max" is better."""
    return ("objective", "min") if job.metric and job.metric.name == "objective" else (problem.metric, problem.mode)

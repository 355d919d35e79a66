"""Runs a frozen backbone once, and keeps what it makes of each row. Runs then train a linear head on that."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.models.heads import head_inputs, head_name, linear_head
from msvr.algorithms.objectives.supervised import rows_per_chunk
from msvr.algorithms.problem import evaluating
from msvr.algorithms.rows import Rows
from msvr.datasets.text.texts import Texts

from ..config import RunConfig
from ..record.fingerprint import digest
from .encoding import AsIs
from .feed import SPLITS, as_rows
from .inputs import Inputs
from .networks import starting_network

#: A worker is given so many rows at a time, and takes at most so many through the backbone at once.
PIECE, BATCH = 256, 32
#: A split, and its first and last row.
Piece = tuple[str, int, int]


def runs_once(run: RunConfig, inputs: Inputs) -> bool:
    """Tell whether the backbone is frozen and gets the same rows each time, so that its outputs can be kept."""
    options = run.network.options
    draws = inputs.dataset is not None and getattr(inputs.dataset.train.x, "random", False)
    return run.supervised and not run.paired and options["head_only"] and not options["augment"] and not draws


@dataclass
class Features:
    """The outputs of the frozen backbone that `run` builds, for every row.

    They are centred and brought to unit size by the training rows, so that one range of step sizes suits every
    backbone. All share one scale, since a scale for each did worse on validation rows.
    """

    run: RunConfig
    #: Its file in a study's folder.
    name: str
    width: int = 0
    splits: dict[str, np.ndarray] = field(default_factory=dict)
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scale: np.ndarray = field(default_factory=lambda: np.zeros(0))
    _network: nn.Module | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_network": None}

    def network(self, inputs: Inputs) -> nn.Module:
        """Return the whole network, which is built when it is first needed."""
        if self._network is None:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(stream_seed(self.run.seed, "weights"))
                self._network = starting_network(self.run.network, inputs.feed, self.run.imports)
        return self._network

    def pieces(self, inputs: Inputs) -> list[Piece]:
        """Divide all rows into the pieces that workers compute."""
        sizes = {split: len(getattr(inputs.dataset, split).x) for split in SPLITS}
        return [
            (split, first, min(first + PIECE, size)) for split, size in sizes.items() for first in range(0, size, PIECE)
        ]

    def compute(self, inputs: Inputs, piece: Piece, device: torch.device) -> np.ndarray:
        """Run the backbone on one piece, and return its (rows, width) features."""
        split, first, last = piece
        network = self.network(inputs).to(device)
        rows = inputs.rows(split, device, self.run.network).to(linear_head(network).weight.dtype)
        index, x = torch.arange(first, last), getattr(inputs.dataset, split).x
        if isinstance(x, Texts):  # texts of like length go together, so that little of a batch is padding
            index = index[torch.tensor([len(text) for text in x.fetch(index.tolist())]).argsort(stable=True)]
        with evaluating(network):
            parts = index.to(device).split(min(BATCH, rows_per_chunk(network, rows)))
            values = torch.cat([head_inputs(network, rows.features(part)) for part in parts])
        return values.float().cpu()[index.argsort()].numpy()

    def gather(self, inputs: Inputs, results: Iterable[tuple[Piece, np.ndarray]]) -> None:
        """Join and standardise the computed pieces, which come in any order. If some never come, nothing is kept."""
        splits = {s: np.empty((len(getattr(inputs.dataset, s).x), self.width), np.float32) for s in SPLITS}
        left = sum(map(len, splits.values()))
        with tqdm(
            total=left,
            desc="features",
            unit=" rows",
            leave=False,
            delay=1,
            mininterval=1 if sys.stderr.isatty() else 10,
        ) as bar:
            for (split, first, last), values in results:
                splits[split][first:last] = values
                left -= len(values)
                bar.update(len(values))
        if not left:
            self.mean = splits["train"].mean(0)
            self.scale = np.sqrt(splits["train"].var(0).mean(keepdims=True)).clip(min=1e-12)
            self.splits = {split: (values - self.mean) / self.scale for split, values in splits.items()}

    def compute_here(self, inputs: Inputs, device: torch.device) -> None:
        """Compute all features in this process."""
        self.gather(inputs, ((piece, self.compute(inputs, piece, device)) for piece in self.pieces(inputs)))

    def rows(self, inputs: Inputs, split: str, device: torch.device) -> Rows:
        """Return a split with its features in place of its inputs. The backbone runs here, unless it has run."""
        if not self.splits:
            self.compute_here(inputs, device)
        part = replace(getattr(inputs.dataset, split), x=self.splits[split])
        return as_rows(part, AsIs(), on_host=inputs.placement.stays_on_host(device)).to(device)

    def blank_rows(self, inputs: Inputs, split: str, device: torch.device) -> Rows:
        """Return a split with zeros in the shape of its features."""
        part = getattr(inputs.dataset, split)
        return as_rows(replace(part, x=np.zeros((len(part.x), self.width), np.float32)), AsIs()).to(device)

    def whole_model(self, inputs: Inputs, head: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the state dict of the whole network with this head, into which the standardising is folded."""
        if not self.splits:  # an earlier trial's backbone may be one that the study no longer searches
            self.compute_here(inputs, torch.device("cpu"))
        network, (weight, bias) = self.network(inputs), head.values()
        weight = weight / torch.tensor(self.scale)
        folded = {"weight": weight, "bias": bias - weight @ torch.tensor(self.mean)}
        state = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
        return state | {f"{head_name(network)}.{name}".lstrip("."): tensor for name, tensor in folded.items()}

    def head_of(self, inputs: Inputs, whole: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the head on standardised features that gives the same outputs as this whole network."""
        weight, bias = (whole[f"{head_name(self.network(inputs))}.{name}".lstrip(".")] for name in ("weight", "bias"))
        unfolded = {"weight": weight * torch.tensor(self.scale), "bias": bias + weight @ torch.tensor(self.mean)}
        return {f"layers.0.{name}": tensor for name, tensor in unfolded.items()}

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.tensor(x) for name, x in {**self.splits, "mean": self.mean, "scale": self.scale}.items()}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.mean, self.scale = saved["mean"].numpy(), saved["scale"].numpy()
        self.splits = {split: saved[split].numpy() for split in SPLITS}


def features_of(run: RunConfig, inputs: Inputs) -> Features:
    """Return the features of a run's backbone. All runs of one model share them, whatever their seeds."""
    model = run.network.model_dump(mode="json", exclude={"class_odds"})  # that only acts on the head's outputs
    if (key := json.dumps(model, sort_keys=True)) not in inputs.features:
        # By content and not by path, so that a study that has moved finds them.
        about = [
            model | {"weights": None, "id": None},
            run.seed,
            inputs.fingerprint([run.network]).stored() | {"revisions": None},
            inputs.feed.encoding(run.network).stored(),
        ]
        features = Features(run, f"features/{digest([json.dumps(about, sort_keys=True).encode()])[:16]}.pt")
        features.width = linear_head(features.network(inputs)).in_features
        inputs.features[key] = features
    found: Features = inputs.features[key]
    return found

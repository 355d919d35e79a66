"""Serves the rows to one network: the data's inputs, or one side of pairs."""

import json
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from msvr.algorithms.batches.sources import HostArray
from msvr.algorithms.rows import Rows
from msvr.datasets.dataset import Dataset, Split

from ..config import Model
from ..encoders.model_files import ModelFiles
from ..notes import note
from .encoding import Converter, Encoding
from .input_kinds import InputKind, kind_of
from .placement import Placement

SPLITS = ("train", "val", "test")


@dataclass
class Feed:
    """The inputs of one network. For each model it works out an encoding once, and keeps the rows in that encoding."""

    dataset: Dataset
    #: The rows that a vocabulary or an image's statistics come from.
    basis: Dataset
    #: `data.size`
    size: int | None
    files: ModelFiles
    placement: Placement
    _encodings: dict[str, Encoding] = field(default_factory=dict)
    _converters: dict[str, Converter] = field(default_factory=dict)
    _rows: dict[tuple[str, str, torch.device], Rows] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": {}, "_converters": {}}

    @property
    def kind(self) -> InputKind:
        return kind_of(self.dataset.preprocessing)

    def encoding(self, model: Model) -> Encoding:
        """Return the encoding that a model needs. The first call notes any inputs that it cannot fully use."""
        if (key := _key(model)) not in self._encodings:
            encoding = self.kind.encoding(model, self.basis, self.files.origin(model), self.size)
            self._converters[key] = encoding.converter(self.files.encoder(model))
            side = self.dataset.preprocessing.get("name")
            for text in self._converters[key].notes([getattr(self.dataset, split).x for split in SPLITS], new=False):
                note(f"{side!r}: {text}" if side else text)
            self._encodings[key] = encoding
        return self._encodings[key]

    def rows(self, split: str, device: torch.device, model: Model) -> Rows:
        """Return a split as the model needs it. It stays on the device for the runs to come."""
        key, encoding = _key(model), self.encoding(model)
        if key not in self._converters:
            self._converters[key] = encoding.converter(self.files.encoder(model))
        if (key, split, device) not in self._rows:
            part = getattr(self.dataset, split)
            converted = replace(part, x=self._converters[key](part.x))
            self._rows[key, split, device] = as_rows(converted, encoding, on_host=self.placement.stays_on_host(device))
        return self._rows[key, split, device].to(device)


def _key(model: Model) -> str:
    """Return a text that is equal for models which take the same inputs."""
    options = ("id", "weights", "max_length", "words", "prompt", "second_prompt", "pooling")
    return json.dumps([model.name, *map(model.options.get, options)])


def as_rows(split: Split, encoding: Encoding, *, on_host: bool = False) -> Rows:
    """Wrap a split's arrays as tensors. With `on_host`, the inputs go to a GPU only a batch at a time."""
    with warnings.catch_warnings():  # Ray's arrays are read-only, and nothing writes to them
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        parts: dict[str, Any] = {
            name: torch.from_numpy(part) if isinstance(part := getattr(split, name), np.ndarray) else part
            for name in ("x", "y", "time", "event", "group", "labelled")
        }
    if on_host and isinstance(parts["x"], torch.Tensor):
        parts["x"] = HostArray(parts["x"])
    return Rows(**parts, mean=encoding.mean, std=encoding.std)

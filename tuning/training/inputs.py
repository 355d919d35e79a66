"""All that runs read from files: the data and any starting weights, and what is worked out from them once."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from msvr.algorithms.batches.sources import HostArray
from msvr.algorithms.rows import Rows
from msvr.datasets.dataset import Dataset, Split
from msvr.datasets.load import load_dataset

from ..config import Job, Model
from ..config.config_file import HUB
from . import hugging_face
from .encoding import IMAGES, Encoding, choose, converter, encoded, text_notes
from .published import Published, read_published

SPLITS = ("train", "val", "test")


class Inputs:
    """It is filled by the driver and sent to workers, which therefore need neither the tables nor a hub."""

    def __init__(self, job: Job, side: Dataset | None = None, whole: "Inputs | None" = None) -> None:
        """One `side` of pairs has inputs of its own, which share their files and notes with the `whole`."""
        self.dataset, self._size = side or _load(job), job.data.size if job.data else None
        self.supervised = job.supervised
        self.files: dict[str, Published] = whole.files if whole else {}
        self.notes: list[str] = whole.notes if whole else list(self.dataset.notes) if self.dataset else []
        self.sides: list[Inputs] = [Inputs(job, part, self) for part in (self.dataset.parts if self.dataset else ())]
        #: The rows that a vocabulary or an image's statistics come from. Two sides of one kind share them.
        self._basis = self.dataset
        if self.sides and self.sides[0].kind == self.sides[1].kind:
            self.sides[0]._basis = self.sides[1]._basis = _joined(*(each.dataset for each in self.sides))
        for one, other in zip(self.sides, reversed(self.sides), strict=True):
            if one.kind[0] not in IMAGES and other.kind[0] in IMAGES:
                one._size = None
        #: For each frozen backbone, what it makes of every row. features.py fills this.
        self.features: dict[str, Any] = {}
        #: While a study is being checked, features are not computed, and zeros stand in for them.
        self.defers_features = False
        #: A worker's share of its GPU's memory, once that is known.
        self.gpu_bytes: int | None = None
        self._whole = whole
        self._encodings: dict[str, Encoding] = {}
        self._rows: dict[tuple[str, str, torch.device], Rows] = {}
        self._converters: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": {}, "_converters": {}}

    @property
    def kind(self) -> tuple[Any, ...]:
        """Equal for inputs that one network can take."""
        assert self.dataset
        return tuple(map(self.dataset.preprocessing.get, ("kind", "shape", "dtype")))

    def published(self, name: str) -> Published:
        if name not in self.files:
            self.files[name] = read_published(name)
        return self.files[name]

    def origin(self, model: Model) -> Published | None:
        """The files that say what the model was trained on."""
        if model.name == "pretrained":
            hugging_face.library()  # its absence is told before a download
            name = model.options["id"]
            return self.published(name if Path(name).is_absolute() or name.startswith(HUB) else HUB + name)
        return self.published(model.options["weights"]) if model.options["weights"] else None

    def encoding(self, model: Model) -> Encoding:
        assert self._basis
        if (key := _key(model)) not in self._encodings:
            self._encodings[key] = choose(model, self._basis, self.origin(model), self._size)
            texts = [getattr(self.dataset, split).x for split in SPLITS]
            for note in text_notes(texts, self._converter(model), new=False):
                name = self.dataset.preprocessing.get("name") if self.dataset else None
                self.note(f"{name!r}: {note}" if name else note)
        return self._encodings[key]

    def _converter(self, model: Model) -> Any:
        if (key := _key(model)) not in self._converters:
            self._converters[key] = converter(self.encoding(model), self.origin(model))
        return self._converters[key]

    def rows(self, split: str, device: torch.device, model: Model) -> Rows:
        """A split as the model needs it. It stays on the device for the runs to come."""
        assert self.dataset
        if (key := (_key(model), split, device)) not in self._rows:
            part, chosen = getattr(self.dataset, split), self.encoding(model)
            x = encoded(part.x, chosen, self._converter(model))
            self._rows[key] = as_rows(replace(part, x=x), chosen, on_host=self.stays_on_host(device))
        return self._rows[key].to(device)

    def _array_bytes(self) -> int:
        arrays = [getattr(self.dataset, split).x for split in SPLITS if self.dataset]
        arrays += [x for features in self.features.values() for x in features.splits.values()]
        own = sum(x.nbytes for x in arrays if isinstance(x, np.ndarray))
        return own + sum(side._array_bytes() for side in self.sides)

    def bytes_on_gpu(self, gpu_bytes: int) -> int:
        """The rows go to the GPU if they take at most a quarter of it."""
        size = self._array_bytes()
        return size if size <= gpu_bytes // 4 else 0

    def stays_on_host(self, device: torch.device) -> bool:
        whole = self._whole or self
        if device.type != "cuda":
            return False
        return not whole.bytes_on_gpu(whole.gpu_bytes or torch.cuda.get_device_properties(device).total_memory)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def sample_paths(self) -> list[str]:
        """Some of the files that workers must be able to read."""
        paths = [
            path for split in SPLITS if self.dataset for path in getattr(getattr(self.dataset, split).x, "paths", ())
        ]
        return paths[:: max(1, len(paths) // 50)] + [path for side in self.sides for path in side.sample_paths()]

    def check_readable(self) -> None:
        """Load a row of each split that is not in memory, which fails on a node that lacks it."""
        for split in SPLITS if self.dataset else ():
            if not isinstance(x := getattr(self.dataset, split).x, np.ndarray):
                x.fetch([len(x) - 1])
        for side in self.sides:
            side.check_readable()


def _joined(first: Any, second: Any) -> Dataset:
    """The first side, with the training texts of both if they are texts."""
    joined: Dataset = first
    if first.preprocessing["kind"] == "text":
        joined = replace(first, train=Split(first.train.x.followed_by(second.train.x)))
    return joined


def _load(job: Job) -> Dataset | None:
    if job.data is None or job.data.name == "planted":
        return None
    if job.data.dataset is None:
        return load_dataset(job.data, keep_unused=job.data.numbers is None)  # as a config of format 1 means
    from .own_dataset import load_own_dataset  # it imports the readers of tables

    return load_own_dataset(job.data, job.imports)


def _key(model: Model) -> str:
    """Equal for models that take the same inputs."""
    return json.dumps([model.name, *map(model.options.get, ("id", "weights", "max_length", "words"))])


def as_rows(split: Split, chosen: Encoding, *, on_host: bool = False) -> Rows:
    with warnings.catch_warnings():  # Ray's arrays are read-only, and nothing writes to them
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        parts: dict[str, Any] = {
            name: torch.from_numpy(part) if isinstance(part := getattr(split, name), np.ndarray) else part
            for name in ("x", "y", "time", "event", "group", "labelled")
        }
    if on_host and isinstance(parts["x"], torch.Tensor):
        parts["x"] = HostArray(parts["x"])
    return Rows(**parts, mean=chosen.get("mean"), std=chosen.get("std"))


def count_outputs(dataset: Dataset) -> int:
    return 1 if dataset.train.y is None else dataset.train.y.shape[1]

"""All that runs read from files: the data and any starting weights."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from msvr.algorithms.rows import Rows
from msvr.datasets.dataset import Dataset, Split
from msvr.datasets.load import load_dataset

from ..config import Job
from ..errors import InputError
from ..storage.tensors import from_bytes


class Inputs:
    """It is read once, and sent to workers."""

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


def count_outputs(dataset: Dataset) -> int:
    return 1 if dataset.train.y is None else dataset.train.y.shape[1]

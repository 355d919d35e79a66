"""Decides whether the rows go to a GPU, or stay in the host's memory and are copied a batch at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from msvr.datasets.dataset import Dataset


@dataclass
class Placement:
    """Decides where the rows lie while a model trains on a GPU."""

    dataset: Dataset | None
    #: The features of frozen backbones, which take room too.
    features: Mapping[str, Any]
    #: A worker's share of its GPU's memory, once that is known.
    gpu_bytes: int | None = None

    def bytes_on_gpu(self, gpu_bytes: int) -> int:
        """Return the bytes of the rows if they take at most a quarter of the GPU, and so go there; otherwise 0."""
        datasets = (self.dataset, *self.dataset.parts) if self.dataset else ()
        arrays = [split.x for data in datasets for split in (data.train, data.val, data.test)]
        arrays += [x for features in self.features.values() for x in features.splits.values()]
        size = sum(x.nbytes for x in arrays if isinstance(x, np.ndarray))
        return size if size <= gpu_bytes // 4 else 0

    def stays_on_host(self, device: torch.device) -> bool:
        if device.type != "cuda":
            return False
        return not self.bytes_on_gpu(self.gpu_bytes or torch.cuda.get_device_properties(device).total_memory)

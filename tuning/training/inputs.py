"""Holds all that runs read from files: the data, any starting weights, and what is worked out from them once."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from msvr.algorithms.rows import Rows
from msvr.datasets.dataset import Dataset
from msvr.datasets.spec import DataError

from ..config import Job, Model
from ..encoders.model_files import ModelFiles
from ..errors import InputError
from ..notes import note
from ..record.fingerprint import Fingerprint, digest
from .feed import SPLITS, Feed
from .input_kinds import kind_of
from .placement import Placement
from .seen_rows import load_unseen


class Inputs:
    """A job's data and published files. The driver reads them and sends them on, so workers need no table or hub."""

    def __init__(self, job: Job, revisions: Mapping[str, str] | None = None) -> None:
        """`revisions` has the commit of each hub model with which the job was begun, if it is being resumed."""
        self.dataset, self.supervised = _load(job), job.supervised
        self.files = ModelFiles(revisions or {})
        #: Whether what looks wrong is refused, and not only noted.
        self.enforces_checks = job.data is None or job.data.checks == "enforce"
        if self.dataset:
            for text in self.dataset.notes:
                note(text)
        #: For each frozen backbone, what it makes of every row. features.py fills this.
        self.features: dict[str, Any] = {}
        self.placement = Placement(self.dataset, self.features)
        self._feeds = self._make_feeds(self.dataset, job.data.size) if self.dataset and job.data else []

    def _make_feeds(self, dataset: Dataset, size: int | None) -> list[Feed]:
        parts = bases = dataset.parts or (dataset,)
        kinds = [kind_of(part.preprocessing) for part in parts]
        if dataset.parts and kinds[0] == kinds[1]:
            bases = (kinds[0].joined(*parts),) * 2
        any_images = any(kind.is_image for kind in kinds)
        sizes = [None if any_images and not kind.is_image else size for kind in kinds]
        return [Feed(*own, self.files, self.placement) for own in zip(parts, bases, sizes, strict=True)]

    @property
    def feed(self) -> Feed:
        """The one feed of data that has no pairs."""
        (only,) = self._feeds
        return only

    @property
    def sides(self) -> list[Feed]:
        """The two feeds of pairs. For other data, this is empty."""
        return self._feeds if len(self._feeds) == 2 else []

    def rows(self, split: str, device: torch.device, model: Model) -> Rows:
        return self.feed.rows(split, device, model)

    @property
    def gpu_bytes(self) -> int | None:
        return self.placement.gpu_bytes

    @gpu_bytes.setter
    def gpu_bytes(self, count: int | None) -> None:
        self.placement.gpu_bytes = count

    def bytes_on_gpu(self, gpu_bytes: int) -> int:
        return self.placement.bytes_on_gpu(gpu_bytes)

    def fingerprint(self, models: Iterable[Model] | None = None) -> Fingerprint:
        """Return the fingerprint of the data and of these models' files; by default, of all files read so far."""
        files = [*self.files.read.values()] if models is None else [f for m in models for f in self.files.all_of(m)]
        return Fingerprint(
            data=self.dataset.fingerprint if self.dataset else None,
            weights=digest(content for file in files for content in file.weights.values()) if files else None,
            descriptions=digest(file.descriptions_digest.encode() for file in files) if files else None,
            revisions={file.name: file.revision for file in files if file.revision},
        )

    def _sources(self) -> list[Any]:
        """Return the inputs of each split that is not held as an array."""
        inputs = (getattr(feed.dataset, split).x for feed in self._feeds for split in SPLITS)
        return [x for x in inputs if not isinstance(x, np.ndarray)]

    def sample_paths(self) -> list[str]:
        """Return some of the files that workers must be able to read."""
        paths = [path for source in self._sources() for path in getattr(source, "paths", ())]
        return paths[:: max(1, len(paths) // 50)]

    def check_readable(self) -> None:
        """Load a row of each split that is not in memory, which fails on a node that lacks it."""
        for source in self._sources():
            source.fetch([len(source) - 1])


class RefusedData(DataError, InputError):
    """Data that a run or a study cannot use. A caller may catch it as either kind of error."""


def _load(job: Job) -> Dataset | None:
    if job.data is None or job.data.name == "planted":
        return None
    try:
        return load_unseen(job, job.data)
    except DataError as error:
        raise RefusedData(str(error)) from error.__cause__


def count_outputs(dataset: Dataset) -> int:
    """Return how many outputs a model needs: one for each task, or one risk."""
    return 1 if dataset.train.y is None else dataset.train.y.shape[1]

"""Records which rows a model was trained on, so that a run which starts from it never holds those out.

The record is an attribute of the state dict in model.pt. So it goes wherever that file is copied, and
`load_state_dict` passes over it.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from msvr.datasets.dataset import Dataset, SeenRows
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import PATH_KEYS, DataConfig, DataError

from ..config import Job, as_list, config_file
from ..errors import InputError
from ..record.files import read_manifest
from ..record.run_record import CONFIG, parse_config
from ..storage.tensors import from_bytes
from .stored_model import WEIGHTS, read_card

#: In the folder of an exported encoder, which has no model.pt, this file holds an empty state dict with the record.
RECORD_FILE = "seen_rows.pt"


def with_record(state: Mapping[str, Tensor], seen: SeenRows) -> "OrderedDict[str, Tensor]":
    """Return a state dict that carries the record of the rows that its model has seen."""
    recorded = OrderedDict(state)
    vars(recorded)["seen_rows"] = torch.tensor(seen.keys.view(np.int64)), torch.tensor(seen.trained)
    return recorded


def record_of(state: Any) -> SeenRows | None:
    """Return the record that a loaded state dict carries, if it has one."""
    if not hasattr(state, "seen_rows"):
        return None
    keys, trained = state.seen_rows
    return SeenRows(keys.numpy().view(np.uint64), trained.numpy())


def load_unseen(job: Job, data: DataConfig) -> Dataset:
    """Load the job's data so that no row which its starting weights have seen is held out."""
    records = {path: _seen_by(path, job, frozenset()) for path in _starting_files(job)}
    dataset = _load(data, job, _joined([record for record in records.values() if record is not None]))
    findings = [
        f"{path} does not say which rows it was trained on, and its data has changed or is gone, so those rows might "
        "be scored. Restore that data, or train that model again. If none of these rows were among them, set "
        "data.checks to note"
        for path, record in records.items()
        if record is None and read_card(_result_folder(path))["preprocessing"]["kind"] == dataset.preprocessing["kind"]
    ]
    dataset.notes.extend(data.refuse_or_note(findings))
    return dataset


def _load(data: DataConfig, job: Job, seen: SeenRows) -> Dataset:
    if data.dataset is None:
        return load_dataset(data, seen)
    from .own_dataset import load_own_dataset  # it imports the readers of tables, which is slow

    return load_own_dataset(data, job.imports, seen)


def _joined(records: list[SeenRows]) -> SeenRows:
    records = [SeenRows(), *records]
    return SeenRows(np.concatenate([each.keys for each in records]), np.concatenate([each.trained for each in records]))


def _starting_files(job: Job) -> list[Path]:
    """Return the local files and folders that the job's models start from. A study may search among several."""
    space: dict[str, Any] = getattr(job, "space", {})
    models = [model for model in (job.model, job.second_model) if model]
    names = [model.options.get("weights") for model in models] + as_list(space.get("model.weights", []))
    encoders = [model.options["id"] for model in models if model.name == "pretrained"] + as_list(
        space.get("model.id", [])
    )
    names += [name for name in encoders if Path(name).is_absolute()]  # any other is a name on the hub
    return [Path(name) for name in dict.fromkeys(names) if name and Path(name).exists()]


def _result_folder(path: Path) -> Path:
    """Return the folder of the study or run that these weights would belong to."""
    if path.is_dir():
        return path
    return path.parent.parent if path.parent.name == "weights" and path.match("trial-*.pt") else path.parent


def _seen_by(path: Path, job: Job, descendants: frozenset[Path]) -> SeenRows | None:
    """Return the rows that these weights have seen, or None if they are our own result and that cannot be found out.

    `descendants` are the weights that were asked about on the way here, and that started from these.
    """
    folder = _result_folder(path)
    is_result = path.name == WEIGHTS or folder != path.parent
    for file in dict.fromkeys([path, folder / WEIGHTS, folder / RECORD_FILE] if is_result else [path]):
        if file.is_file() and file.suffix != ".safetensors":
            with suppress(InputError, OSError):  # what is wrong with it is told when the model is built
                if record := record_of(from_bytes(file.read_bytes(), file, ours=False)):
                    return record
    try:
        card = read_card(folder)
    except InputError:
        return SeenRows()  # someone else's weights
    if not is_result or "preprocessing" not in card:
        return SeenRows()
    return _worked_out(card, folder, job, descendants | {path})


def _worked_out(card: dict[str, Any], folder: Path, job: Job, descendants: frozenset[Path]) -> SeenRows | None:
    """Find the rows of a model that has no record by splitting its data again, if that is still as it was."""
    earlier = config_file.validate(Job, {key: card["config"].get(key) for key in ("data", "model")})
    inherited = [_seen_by(path, job, descendants) for path in _starting_files(earlier) if path not in descendants]
    known = [record for record in inherited if record is not None]
    if len(known) < len(inherited):
        return None
    for data in _places_of(earlier, job):
        with suppress(DataError, InputError):
            dataset = _load(data, job, _joined(known))
            if _is_data_of(card, folder, dataset):
                return dataset.seen
    return None


def _places_of(earlier: Job, job: Job) -> Iterator[DataConfig]:
    """Yield an earlier job's data where it was, and then where today's is. Only today's job may name code to run."""
    assert earlier.data
    assert job.data
    if earlier.data.dataset is None:
        yield earlier.data
    source = {key: getattr(job.data, key) for key in (*PATH_KEYS, "name", "table", "dataset")}
    yield earlier.data.model_copy(update=source)


def _is_data_of(card: dict[str, Any], folder: Path, dataset: Dataset) -> bool:
    """Tell whether a model was trained on just these splits: by its folder's fingerprint, or else by their means."""
    stored: dict[str, Any] = {}
    with suppress(InputError, OSError):
        has_run = (folder / CONFIG).exists()
        stored = parse_config((folder / CONFIG).read_bytes(), folder)[1] if has_run else read_manifest(folder)["record"]
    if stored.get("fingerprint"):
        return bool(stored["fingerprint"] == dataset.fingerprint)
    before, now = _means(card["preprocessing"], card.get("mean")), _means(dataset.preprocessing, dataset.mean)
    return 0 < len(before) == len(now) and np.allclose(before, now, rtol=1e-9, atol=0)


def _means(preprocessing: dict[str, Any], of_channels: list[float] | None) -> list[float]:
    """Return the training rows' mean in each numeric column, or in each channel."""
    return [recipe["mean"] for recipe in preprocessing.get("features", ()) if "mean" in recipe] or of_channels or []

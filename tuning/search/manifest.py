"""study.yaml: it says which study a folder holds, so that no other is mixed into it."""

import hashlib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msvr.datasets.spec import PATH_KEYS

from ..config import Study, config_file
from ..errors import InputError
from ..storage import record
from ..storage.folder import Folder
from .space import Space
from .state import JOURNAL

NAME = "study.yaml"
#: What may change when a study is run again. Files may move, since their content is compared.
FREE = (
    *(
        "budget.trials",
        "budget.minutes",
        "budget.trial_minutes",
        "resources",
        "search.pack",
        "search.confirm",
        "compare.seeds",
    ),
    *(
        "imports",
        "model.weights",
        "model.id",
        "model.second.weights",
        "model.second.id",
        "record",
        *(f"data.{key}" for key in PATH_KEYS),
    ),
)


def with_edition_of(study: Study, location: str | Path) -> Study:
    """If the folder holds a study already, the study with that one's defaults."""
    try:
        before = record.read_manifest(location)["record"]
    except InputError:  # whatever is wrong is told when the folder is opened
        return study
    return study.model_copy(update={"record": before})


def write(folder: Folder, space: Space, trials: int, name: str) -> None:
    """Refuse a folder that holds a different study; otherwise bring its study.yaml up to date."""
    inputs = space.inputs
    content = space.filled(trials).model_dump(mode="json")
    weights = (
        hashlib.sha256(b"".join(c for file in inputs.files.values() for c in file.weights.values())).hexdigest()
        if inputs.files
        else None
    )
    content["record"] = {
        "format": record.FORMAT,
        "defaults": space.study.edition,
        "name": name,
        "metric": space.metric,
        "mode": space.mode,
        "tasks": inputs.dataset.tasks if inputs.dataset else [],
        "fingerprint": inputs.dataset.fingerprint if inputs.dataset else None,
        "weights_fingerprint": weights,
        "revisions": {name: file.revision for name, file in inputs.files.items() if file.revision},
        "versions": {package: version(package) for package in ("msvr-tune", "torch", "ray", "optuna")},
    }
    if folder.read(NAME) is not None:
        try:
            before = record.read_manifest(folder.path)
        except record.NoStudy:
            raise InputError(f"{folder.location} holds other files, such as {NAME}; choose an empty folder") from None
        # A key that the folder's release did not have gets its default, which means what its absence meant.
        changes = list(_differences(config_file.validate(Study, before).model_dump(mode="json"), content, ""))
        for key, what in (("fingerprint", "the data"), ("weights_fingerprint", "model.weights")):
            if before["record"].get(key) != content["record"][key]:
                changes.insert(0, f"the content of {what} has changed")
        if changes and (folder.read(JOURNAL) or folder.names("weights")):  # a study that never began may be replaced
            raise InputError(
                f"{folder.location} holds a different study: {'; '.join(changes[:4])}. Undo that, or change --out"
            )
    folder.write(NAME, config_file.dump(content))


def _differences(before: Any, now: Any, key: str) -> Iterator[str]:
    if key in FREE or before == now:
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for name in dict.fromkeys([*before, *now]):
            yield from _differences(before.get(name), now.get(name), f"{key}.{name}" if key else name)
    else:
        yield f"{key} was {'not set' if before is None else before} and is {'not set' if now is None else now}"

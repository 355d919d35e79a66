"""study.yaml: it says which study a folder holds, so that no other is mixed into it."""

from importlib.metadata import version
from pathlib import Path

from ..config import Study, config_file
from ..errors import InputError
from ..storage import record
from ..storage.fingerprint import DATA_PATHS, MODEL_PATHS, changed, differences
from ..storage.folder import Folder
from ..training.stored_model import encoder_has_changed
from .space import Space
from .state import JOURNAL

NAME = "study.yaml"
#: What may change when a study is run again. Files may move, since their content is compared.
FREE = (
    *(
        "budget.trials",
        "budget.minutes",
        "budget.trial_minutes",
        "budget.full_runs",
        "resources",
        "search.pack",
        "search.confirm",
        "compare.seeds",
    ),
    "record",
    *DATA_PATHS,
    *MODEL_PATHS,
)


def with_edition_of(study: Study, location: str | Path) -> Study:
    """If the folder holds a study already, the study with that one's defaults."""
    try:
        before = record.read_manifest(location)["record"]
    except InputError:  # whatever is wrong is told when the folder is opened
        return study
    return study.model_copy(update={"record": before})


def has_format_2_reading(location: str | Path) -> bool:
    """Whether the folder holds a study whose encoder, if it has one, was read as format 2 read it."""
    try:
        before = record.read_manifest(location)["record"]
    except InputError:
        return False
    return bool(before.get("format_2_reading", before.get("weights_fingerprint")))


def write(folder: Folder, space: Space, trials: int, name: str, full_rung: int | None) -> None:
    """Refuse a folder that holds a different study; otherwise bring its study.yaml up to date."""
    inputs = space.inputs
    content = space.filled(trials).model_dump(mode="json")
    fingerprint, files = inputs.fingerprint(), inputs.files.read
    content["record"] = {
        "format": record.FORMAT,
        "defaults": space.study.edition,
        "name": name,
        **({} if full_rung is None else {"full_rung": full_rung}),
        "metric": space.metric,
        "mode": space.mode,
        "tasks": inputs.dataset.tasks if inputs.dataset else [],
        **fingerprint.stored(),
        "outcomes_fingerprint": inputs.dataset.outcomes_fingerprint if inputs.dataset else None,
        "revisions": {name: file.revision for name, file in files.items() if file.revision},
        "versions": {package: version(package) for package in ("msvr-tune", "torch", "ray", "optuna")},
    }
    if folder.read(NAME) is not None:
        try:
            before = record.read_manifest(folder.path)
        except record.NoStudy:
            raise InputError(f"{folder.location} holds other files, such as {NAME}; choose an empty folder") from None
        changes = fingerprint.changes_since(before["record"])
        if "descriptions_fingerprint" not in before["record"] and encoder_has_changed(folder.path, [*files.values()]):
            changes.append(changed("descriptions"))
        # A key that the folder's release did not have gets its default, which means what its absence meant.
        changes += differences(config_file.validate(Study, before).model_dump(mode="json"), content, FREE)
        if changes and (folder.read(JOURNAL) or folder.names("weights")):  # a study that never began may be replaced
            raise InputError(
                f"{folder.location} holds a different study: {'; '.join(changes[:4])}. Undo that, or change --out"
            )
    folder.write(NAME, config_file.dump(content))

"""study.yaml: it says which study a folder holds, so that no other is mixed into it."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..config import Study, config_file
from ..console import say
from ..errors import InputError
from ..storage import locations, record
from ..storage.edits import sentence
from ..storage.fingerprint import DATA_PATHS, MODEL_PATHS, changed, differences
from ..storage.folder import Folder
from ..training.stored_model import encoder_has_changed
from . import edits
from .base_space import BaseSpace
from .journal import NAME as JOURNAL
from .journal import Journal
from .proposals import Arm

NAME = "study.yaml"
#: What may change when a study is run again. Files may move, since their content is compared.
FREE = (
    *(
        "budget.trials",
        "budget.minutes",
        "budget.trial_minutes",
        "budget.full_runs",
        "data.loaders",
        "resources",
        "search.pack",
        "search.confirm",
        "compare.seeds",
    ),
    *edits.KEYS,
    "record",
    *DATA_PATHS,
    *MODEL_PATHS,
)


def with_edition_of(study: Study, location: str | Path) -> Study:
    """If the folder holds a study already, the study with that one's defaults.

    It also keeps that one's `imports`, since earlier trials may have used a part that it no longer names.
    """
    try:
        before = record.read_manifest(location)
    except InputError:  # whatever is wrong is told when the folder is opened
        return study
    imports = study.imports or (Path(str(before["imports"])) if before.get("imports") else None)
    return study.model_copy(update={"record": before["record"], "imports": imports})


def has_format_2_reading(location: str | Path) -> bool:
    """Whether the folder holds a study whose encoder, if it has one, was read as format 2 read it."""
    try:
        before = record.read_manifest(location)["record"]
    except InputError:
        return False
    return bool(before.get("format_2_reading", before.get("weights_fingerprint")))


def _content(space: BaseSpace, trials: int, about: dict[str, Any]) -> dict[str, Any]:
    inputs, content = space.inputs, space.filled(trials).model_dump(mode="json")
    content["search"]["learn_from"] = [*map(locations.shown, space.study.search.learn_from)]
    content["record"] = {
        "format": record.FORMAT,
        "defaults": space.study.edition,
        **about,
        "metric": space.metric,
        "mode": space.mode,
        "tasks": inputs.dataset.tasks if inputs.dataset else [],
        **inputs.fingerprint().stored(),
        "outcomes_fingerprint": inputs.dataset.outcomes_fingerprint if inputs.dataset else None,
        "revisions": {name: file.revision for name, file in inputs.files.read.items() if file.revision},
        "versions": {package: version(package) for package in ("msvr-tune", "torch", "ray", "optuna")},
    }
    return content


def _edits_since(folder: Folder, space: BaseSpace, arms: Sequence[Arm], content: dict[str, Any]) -> list[Any]:
    """All edits of the folder's search, with those that `content` makes. Any other change of the study is refused."""
    try:
        stored = record.read_manifest(folder.path)
    except record.NoStudy:
        raise InputError(f"{folder.location} holds other files, such as {NAME}; choose an empty folder") from None
    # A key that the folder's release did not have gets its default, which means what its absence meant.
    before, about = config_file.validate(Study, stored).model_dump(mode="json"), stored["record"]
    if not (journal := folder.read(JOURNAL) or b"") and not folder.names("weights"):
        return []  # a study that never began may be replaced
    changes, files = space.inputs.fingerprint().changes_since(about), [*space.inputs.files.read.values()]
    if "descriptions_fingerprint" not in about and encoder_has_changed(folder.path, files):
        changes.append(changed("descriptions"))
    changes += differences(before, content, FREE)
    new, trials = edits.between(before, content, space.written), []
    if new and not changes:
        trials = [trial for trial in Journal(folder.path / JOURNAL, journal, space.mode).trials if not trial.rerun]
        changes += edits.refused(new, content, trials, [arm.name for arm in arms])
    if changes:
        raise InputError(
            f"{folder.location} holds a different study: {'; '.join(changes[:4])}. Undo that, or change --out; "
            "there, search.learn_from can name this folder, so that its best settings are tried first"
        )
    made = [{"from_trial": len(trials), **edit._asdict()} for edit in new]
    for edit in made:
        say(f"note: {sentence(edit)}")
    return [*about.get("edits", ()), *made]


def write(folder: Folder, space: BaseSpace, arms: Sequence[Arm], trials: int, about: dict[str, Any]) -> list[Any]:
    """Bring the folder's study.yaml up to date, with `about` under its key `record`. Returns the search's edits."""
    content = _content(space, trials, about)
    if found := _edits_since(folder, space, arms, content) if folder.read(NAME) is not None else []:
        content["record"]["edits"] = found
    folder.write(NAME, config_file.dump(content | ({"rules": None} if space.study.function else {})))
    return found

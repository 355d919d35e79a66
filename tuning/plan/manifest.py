"""study.yaml says which study a folder holds, so that no other is mixed into it."""

from typing import Any

from ..config import Study, config_file
from ..config.differences import Effect, differences
from ..console import say
from ..errors import InputError
from ..record.files import NoStudy, read_manifest
from ..record.fingerprint import changed
from ..record.journal import NAME as JOURNAL
from ..record.journal import Journal
from ..storage.folder import Folder
from ..training.stored_model import encoder_has_changed
from ..wording.edits import sentence
from . import edits
from .resolve import Plan

NAME = "study.yaml"


def write(plan: Plan, folder: Folder) -> dict[str, Any]:
    """Bring the folder's study.yaml up to date, and return its content. A folder of another study is refused."""
    content = plan.manifest
    if folder.read(NAME) is not None:
        content = content | {"record": content["record"] | _history(plan, folder)}
    folder.write(NAME, config_file.dump(content))
    return content


def _history(plan: Plan, folder: Folder) -> dict[str, Any]:
    """Return the keys of `record` that tell of the folder's earlier starts, with the edits that this plan makes."""
    try:
        stored = read_manifest(folder.path)
    except NoStudy:
        raise InputError(f"{folder.location} holds other files, such as {NAME}; choose an empty folder") from None
    before, now = (config_file.validate(Study, each).model_dump(mode="json") for each in (stored, plan.manifest))
    if not (journal := folder.read(JOURNAL) or b"") and not folder.names("weights"):
        return {}  # a study that never began may be replaced
    if before["data"] and now["data"] and not now["data"]["numbers"]:  # the data has turned out to be no table
        before["data"]["numbers"] = None
    _refuse(
        folder, [*_changed_inputs(plan, folder, stored["record"]), *map(str, differences(before, now, Effect.MEANING))]
    )
    history = {key: stored["record"][key] for key in ("upgraded", "edits") if key in stored["record"]}
    if differences(before, now, Effect.SEARCH):
        trials = [trial for trial in Journal(folder.path / JOURNAL, journal, stored).trials if trial.role == "search"]
        found = edits.between(before, now, plan.strategy, trials)
        _refuse(folder, list(edits.refusals(found, plan.strategy, trials)))
        for edit in found:
            history["edits"] = [*history.get("edits", ()), {"from_trial": len(trials), **edit._asdict()}]
            say(f"note: {sentence(history['edits'][-1])}")
    return history


def _changed_inputs(plan: Plan, folder: Folder, about: dict[str, Any]) -> list[str]:
    inputs = plan.strategy.workload.inputs
    changes = inputs.fingerprint().changes_since(about)
    # Where the folder has no fingerprint of an encoder's files, its kept model has a copy of them.
    if "descriptions_fingerprint" not in about and encoder_has_changed(folder.path, [*inputs.files.read.values()]):
        changes.append(changed("descriptions"))
    return changes


def _refuse(folder: Folder, reasons: list[str]) -> None:
    if reasons:
        raise InputError(
            f"{folder.location} holds a different study: {'; '.join(reasons[:4])}. Undo that, or change --out; "
            "there, search.learn_from can name this folder, so that its best settings are tried first"
        )

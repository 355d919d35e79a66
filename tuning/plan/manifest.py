"""study.yaml says which study a folder holds, so that no other is mixed into it."""

from typing import Any

from ..config import Study, config_file
from ..config.differences import Difference, Effect, differences
from ..config.functions import has_own_training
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
#: The keys that say what the user's own code is, and how its output is read.
CODE_KEYS = ("function", "command", "metric.pattern")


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
    changed_keys = differences(before, now, Effect.MEANING)
    code_edits = _code_edits(plan, stored, changed_keys)
    others = (str(each) for each in changed_keys if each not in code_edits)
    _refuse(folder, [*_changed_inputs(plan, folder, stored["record"]), *others])
    history = {key: stored["record"][key] for key in ("upgraded", "edits") if key in stored["record"]}
    if code_edits or differences(before, now, Effect.SEARCH):
        trials = [trial for trial in Journal(folder.path / JOURNAL, journal, stored).trials if trial.role == "search"]
        if any(trial.evaluations for trial in trials):  # otherwise the user is only mending it
            _refuse(folder, [str(edit) for edit in code_edits if edit.key == "metric.name"])
            _refuse_code_edits(plan, folder, code_edits)
        found = edits.between(before, now, plan.strategy, trials)
        _refuse(folder, list(edits.refusals(found, plan.strategy, trials)))
        for edit in (*code_edits, *found):
            history["edits"] = [*history.get("edits", ()), {"from_trial": len(trials), **edit._asdict()}]
            say(f"note: {sentence(history['edits'][-1])}")
    return history


def _code_edits(plan: Plan, stored: dict[str, Any], changed_keys: list[Difference]) -> list[Difference]:
    """Return how the user's function or command has changed. For a file, the values are its digests."""
    if not (plan.strategy.study.own_training and has_own_training(stored)):
        return []
    was, now = stored["record"].get("code", {}), plan.manifest["record"]["code"]
    files = [
        Difference(f"the code of {name}", was[name], now[name]) for name in now if was.get(name, now[name]) != now[name]
    ]
    return [*(each for each in changed_keys if each.key in (*CODE_KEYS, "metric.name")), *files]


def _refuse_code_edits(plan: Plan, folder: Folder, code_edits: list[Difference]) -> None:
    if code_edits and not plan.strategy.study.same_scores:
        reasons = [str(edit) if edit.key in CODE_KEYS else f"{edit.key} has changed" for edit in code_edits]
        raise InputError(
            f"{folder.location} holds scores of other code: {'; '.join(reasons)}. If old and new scores are still "
            "comparable, say so with --set same_scores=true. Otherwise undo that, or change --out; there, "
            "search.learn_from can name this folder, so that its best settings are tried first"
        )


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

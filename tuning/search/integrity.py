"""Checks a folder's files against its journal before a study goes on, so that damage never spreads."""

from collections.abc import Iterable

from ..config import config_file
from ..console import say
from ..errors import InputError
from ..record import schema
from ..record.files import read_table, summary_if_intact
from ..record.journal import NAME, Journal
from ..record.trial import Trial
from ..storage.folder import Folder
from ..storage.tensors import is_intact


def weights_name(trial: Trial) -> str:
    return f"weights/trial-{trial.number}.pt"


def check_journal(journal: Journal, folder: Folder) -> None:
    """Refuse a journal that has lost what the record shows. The record is written after it, so it is never ahead.

    One pack's last evaluation may be missing, as after a torn last line. It is simply run again.
    """
    known = {
        (trial.number, trial.config["seed"], number)
        for trial in journal.trials
        for number in (*trial.withdrawn, *(row["evaluation"] for each in trial.evaluations for row in each["rows"]))
    }
    try:
        keys = ["trial", "seed", "evaluation", "pack"]
        rows = read_table(folder.path, "steps.parquet", schema.STEPS).select(keys).to_pylist()
    except (InputError, KeyError):
        rows = []
    lost = {
        (row["pack"], row["evaluation"]) for row in rows if (row["trial"], row["seed"], row["evaluation"]) not in known
    }
    best = summary_if_intact(folder.path).get("best_trial")
    unknown_winner = (not journal.trials and folder.read("model.pt")) or (
        not rows and isinstance(best, int) and best >= len(journal.trials)
    )
    if len(lost) > 1 or unknown_winner:
        raise InputError(
            f"{NAME} in {folder.location} is missing or cut short: the folder's results hold more than it does. "
            "Nothing was changed; restore it from a copy, or choose another --out"
        )


def mend_weights(trials: Iterable[Trial], folder: Folder, *, model_is_copy: bool) -> None:
    """Replace damaged weights from model.pt where that is a copy. Otherwise remove them, so their trial runs again."""
    summary = summary_if_intact(folder.path)
    copied = summary.get("best_trial") if model_is_copy and summary.get("status") == "finished" else None
    for trial in {trial.number: trial for trial in trials}.values():
        if is_intact(content := folder.read(name := weights_name(trial))):
            continue
        model = folder.read("model.pt") if trial.number == copied and _is_kept(trial, folder) else None
        if content is not None:
            say(f"note: {name} is damaged, and is {'taken from model.pt' if is_intact(model) else 'trained again'}")
        if model and is_intact(model):
            folder.write(name, model)
        else:
            folder.remove(name)


def _is_kept(trial: Trial, folder: Folder) -> bool:
    """Tell whether best.yaml agrees that model.pt is this trial's."""
    try:
        return bool(config_file.parse(folder.read("best.yaml") or "", "best.yaml")["solver"] == trial.config["solver"])
    except (InputError, LookupError, TypeError):
        return False

"""The durable state of a search: an Optuna journal, written a whole transaction at a time."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from ..errors import InputError, StudyError, describe, encodable
from . import upgrade
from .trial import Trial

NAME = "optuna.journal"
_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "stopped": TrialState.PRUNED,
    # TPE ignores a failed trial, and counts a pruned one with no values as the worst.
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def _line(log: dict[str, Any]) -> bytes:
    return json.dumps(log | {"crc": zlib.crc32(json.dumps(log).encode())}, separators=(",", ":")).encode() + b"\n"


def _parsed(line: bytes) -> dict[str, Any]:
    """Parse a line, and verify its checksum. A line that Optuna itself has written has none."""
    log = json.loads(line)
    if not isinstance(log, dict) or ("crc" in log and log.pop("crc") != zlib.crc32(json.dumps(log).encode())):
        raise ValueError("the checksum differs")
    return log


class _File(BaseJournalBackend):
    """Optuna's file format, with two keys that Optuna ignores.

    Each line has a checksum, and every line of a transaction but its last is marked. What a crash left of an
    unfinished one is not read, and `mend` cuts it: a line added after that would make the file unreadable.
    """

    def __init__(self, path: Path, content: bytes) -> None:
        self._path, self._unread, self._whole = path, [], 0
        self._unwritten: list[dict[str, Any]] = []
        #: Another process has added lines.
        self.has_news = False
        count, size, lines = 0, 0, content.split(b"\n")[:-1]
        for number, line in enumerate(lines, 1):
            size += len(line) + 1
            try:
                self._unread.append(_parsed(line))
            except ValueError:
                if size < len(content):
                    raise InputError(f"{path} is damaged at line {number}; restore it from a copy") from None
                break
            if not self._unread[-1].get("more"):
                self._whole, count = size, number
        del self._unread[count:]

    def mend(self) -> None:
        """Cut what a crash has left. Only the writer calls this, since it holds the folder's lock."""
        self._path.with_name(f"{self._path.name}.lock").unlink(missing_ok=True)  # Optuna's, left by a killed reader
        with self._path.open("ab") as file:
            file.truncate(self._whole)

    def follow(self) -> None:
        """Read the lines that Optuna has added from another process."""
        with self._path.open("rb") as file:
            file.seek(self._whole)
            lines = file.read().split(b"\n")[:-1]
        try:
            self._unread += map(_parsed, lines)
        except ValueError:
            raise StudyError(f"another program has written to {self._path}; run the same command again") from None
        self._whole += sum(len(line) + 1 for line in lines)
        self.has_news |= bool(lines)

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        logs, self._unread = self._unread, []
        return logs

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        if not self._unwritten:
            self.follow()
        self._unread += logs
        self._unwritten += logs

    def commit(self) -> None:
        """Write the transaction to the disk.

        Optuna numbers trials by their place in the file. So if this transaction adds any, lines that came in
        during it must follow ours. Their writer then has to load its study again.
        """
        if not self._unwritten:
            return
        *earlier, last = self._unwritten
        ours = b"".join(map(_line, (*(log | {"more": True} for log in earlier), last)))
        if all("trial_id" in log for log in self._unwritten):  # it only changes trials
            self.follow()
        with self._path.open("a+b") as file:
            file.seek(self._whole)
            if theirs := file.read():
                file.truncate(self._whole)
            file.write(ours + theirs)
            file.flush()
            os.fsync(file.fileno())
        self._whole += len(ours)
        self._unwritten = []


class Enqueued(NamedTuple):
    """A trial that waits since the user's own call of Optuna's `enqueue_trial`."""

    id: int
    arm: str
    params: dict[str, Any]


class Journal:
    """Trials, in memory and in the file. Each arm is one Optuna study, and the reruns are another."""

    def __init__(self, path: Path, content: bytes, manifest: Mapping[str, Any]) -> None:
        """Read the journal of the study whose study.yaml is `manifest`. Nothing is written to `path` before `mend`."""
        mode, self._manifest = manifest["record"]["mode"], manifest
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._file, self._mode = _File(path, content), mode
        self.commit, self.mend = self._file.commit, self._file.mend
        self._direction = StudyDirection.MAXIMIZE if mode == "max" else StudyDirection.MINIMIZE
        try:
            self._load()
        except (LookupError, TypeError, ValueError, AssertionError, RuntimeError) as error:
            raise InputError(f"{path} is damaged ({describe(error)[:100]}); restore it from a copy") from None

    def _load(self) -> None:
        self._storage = JournalStorage(self._file)
        trials = (
            self._read(study, frozen)
            for study, every in self._survey().items()
            for frozen in every
            if "msvr" in frozen.user_attrs
        )
        self.trials = sorted(trials, key=lambda trial: trial.id)
        upgrade.journal_trials(self.trials, self._manifest)
        #: The number that the search's next trial gets.
        self.next_number = sum(trial.role == "search" for trial in self.trials)

    def _survey(self) -> dict[int, list[FrozenTrial]]:
        """Note what is enqueued, and return the trials of each Optuna study, with those that are not ours."""
        names = [study.study_name for study in self._storage.get_all_studies()]
        self._studies = {name: self._storage.get_study_id_from_name(name) for name in names}
        found = {study: self._storage.get_all_trials(study, deepcopy=False) for study in self._studies.values()}
        self.next_id = sum(map(len, found.values()))
        self.enqueued = [
            Enqueued(self._id_of(study, frozen), "" if name == "msvr" else name, frozen.system_attrs["fixed_params"])
            for name, study in self._studies.items()
            for frozen in found[study]
            if frozen.state == TrialState.WAITING and "fixed_params" in frozen.system_attrs
        ]
        return found

    def refresh(self) -> None:
        """Bring `enqueued` up to date. The writer calls this between transactions."""
        self._file.follow()
        if self._file.has_news:
            self._file.has_news = False
            self._survey()

    def dismiss(self, enqueued: int, outcome: str) -> None:
        """End an enqueued trial. One that is run gets a trial of ours, so that Optuna's shows only this note."""
        self._storage.set_trial_user_attr(enqueued, "note", outcome)
        self._storage.set_trial_state_values(enqueued, TrialState.FAIL)
        self.enqueued = [each for each in self.enqueued if each.id != enqueued]

    def _id_of(self, study: int, frozen: FrozenTrial) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(study, frozen.number)

    def _read(self, study: int, frozen: FrozenTrial) -> Trial:
        attributes, number = frozen.user_attrs, self._id_of(study, frozen)
        fields = upgrade.trial_fields(attributes["msvr"] | attributes.get("msvr/update", {}))
        trial = Trial(id=number, mode=self._mode, **fields)
        trial.error = encodable(trial.error)  # Parquet takes only valid UTF-8
        while evaluation := attributes.get(f"msvr/{len(trial.evaluations) + 1}"):
            trial.evaluations.append(evaluation | {"rows": encodable(evaluation["rows"])})
        trial.withdrawn = attributes.get("msvr/withdrawn", [])
        return trial

    def _study(self, name: str) -> int:
        if name not in self._studies:
            self._studies[name] = self._storage.create_new_study([self._direction], name)
        return self._studies[name]

    def history(self, arm: str) -> list[FrozenTrial]:
        return self._storage.get_all_trials(self._study(arm or "msvr"), deepcopy=False)

    def add(self, params: dict[str, Any], distributions: dict[str, BaseDistribution], **fields: Any) -> Trial:
        template = optuna.trial.create_trial(
            state=TrialState.RUNNING, params=params, distributions=distributions, user_attrs={"msvr": fields}
        )
        is_searched = fields["role"] == "search"
        study = self._study(fields["arm"] or "msvr") if is_searched else self._study("reruns")
        self.trials.append(Trial(id=self._storage.create_new_trial(study, template), mode=self._mode, **fields))
        self.next_id, self.next_number = self.trials[-1].id + 1, self.next_number + is_searched
        return self.trials[-1]

    def add_rerun(self, trial: Trial, seed: int) -> Trial:
        """Enter a run that repeats a trial alone, on this seed."""
        fields = {name: getattr(trial, name) for name in ("number", "arm", "point", "rung")}
        return self.add({}, {}, **fields, config=trial.config | {"seed": seed}, pack=self.next_id, role="rerun")

    def report(self, trial: Trial, evaluation: dict[str, Any]) -> None:
        trial.evaluations.append(evaluation)
        self._storage.set_trial_user_attr(trial.id, f"msvr/{len(trial.evaluations)}", evaluation)

    def withdraw(self, trial: Trial, kept: int) -> None:
        """Take back all of a trial's evaluations but the first `kept`."""
        numbers = (evaluation["rows"][0]["evaluation"] for evaluation in trial.evaluations[kept:])
        trial.withdrawn = sorted({*trial.withdrawn, *numbers})
        self._storage.set_trial_user_attr(trial.id, "msvr/withdrawn", trial.withdrawn)
        for place in range(kept + 1, len(trial.evaluations) + 1):
            self._storage.set_trial_user_attr(trial.id, f"msvr/{place}", None)
        del trial.evaluations[kept:]

    def update(self, trial: Trial, **changes: Any) -> None:
        """Move a trial to another pack, change its config, or end it by giving it a state."""
        vars(trial).update(changes)
        names = ("pack", "config", "state", "error", "test", "resamples", "stage_ends", "first_rates")
        self._storage.set_trial_user_attr(trial.id, "msvr/update", {name: getattr(trial, name) for name in names})
        if trial.state in ("complete", "pruned", "stopped"):  # only now, since a trial that diverges must show none
            for step in range(1, len(trial.evaluations) + 1):
                self._storage.set_trial_intermediate_value(trial.id, step, trial.kept(step)["value"])
        if trial.state != "running":
            values = None if trial.value is None else [trial.value]
            self._storage.set_trial_state_values(trial.id, _STATES[trial.state], values)

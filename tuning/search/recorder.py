"""Writes a study's record from its journal: Parquet, TensorBoard, the summary and the winner."""

import json
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ..config.domains import extremes
from ..storage import record
from ..storage.trial import PROBE, Trial
from . import reruns
from .edges import edge_warnings, tie_warnings, untried_warnings
from .state import SearchState

#: Seconds between rewrites of the tables: at least the first, and the second for each of their rows, so that
#: their share of the driver's time does not grow with the study.
INTERVAL = 2.0
ROW_INTERVAL = 0.002
#: The share of its time that the driver may wait for a disk or an upload.
WAITING_SHARE = 0.1


def step_rows(trial: Trial) -> Iterator[dict[str, Any]]:
    for evaluation in trial.evaluations:
        place = {key: value for key, value in evaluation.items() if key not in ("value", "rows")}
        yield from ({"trial": trial.number, **row, **place} for row in evaluation["rows"])


class Recorder(ABC):
    """What all studies record. A subclass adds the columns, the curves and the winner's files of its kind."""

    #: Whether a trial has a test score apart from its value.
    _has_test = False

    def __init__(self, search: SearchState) -> None:
        self.search, self.folder, self.space = search, search.folder, search.space
        self._settings = {key: self._kind(key, values) for key, values in self._values().items()}
        self.summary = record.summary_if_intact(self.folder.path)
        self._began = time.monotonic() - self.summary.get("seconds", 0)
        self._due = 0.0
        #: The winner whose files were last written.
        self._kept: Trial | None = None
        #: The changes of the study file since the first trial, as study.yaml lists them.
        self.edits: list[dict[str, Any]] = []

    @abstractmethod
    def _kind(self, key: str, values: list[Any]) -> pa.DataType:
        """The type of a setting's column."""

    @abstractmethod
    def _event_file(self, trial: Trial) -> tuple[str, bytes]:
        """The name and the content of a trial's file for TensorBoard."""

    @abstractmethod
    def _steps(self, runs: Sequence[Trial]) -> pa.Table: ...

    @abstractmethod
    def _trials(self, ended: Sequence[Trial], *, final: bool) -> pa.Table: ...

    @abstractmethod
    def _keep(self, best: Trial | None, *, final: bool) -> dict[str, Any]:
        """Write the winner's files, and return what the summary says of it beside its value."""

    def _values(self) -> dict[str, list[Any]]:
        """What each setting may be. Earlier trials and given settings may lie outside the space."""
        values: dict[str, list[Any]] = defaultdict(list)
        arms = self.search.arms.values()
        for key, domain in (each for space in dict.fromkeys(arm.space for arm in arms) for each in space.domains()):
            values[key] += extremes(domain)
        for point in (*(trial.point for trial in self.search.trials), *(x.pins for arm in arms for x in arm.wanted)):
            for key, value in point.items():
                values[key].append(value)
        return values

    @property
    def _numeric(self) -> dict[str, bool]:
        return {key: kind in (pa.int64(), pa.float64()) for key, kind in self._settings.items()}

    def _cells(self, trial: Trial) -> dict[str, Any]:
        """Its settings, as their columns take them."""
        return dict.fromkeys(self._settings) | {
            key: json.dumps(value) if self._settings.get(key) == pa.string() and not isinstance(value, str) else value
            for key, value in trial.point.items()
        }

    def _common_columns(self, trial: Trial, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """`rows` are its `step_rows`."""
        return {
            **(rows[-1] | {"began": rows[0]["began"]} if rows else {}),
            **{name: getattr(trial, name) for name in ("state", "value", "error", "arm", "origin", "pack")},
            "trial": trial.number,
            "kept_evaluation": trial.kept()["rows"][0]["evaluation"] if trial.value is not None else None,
            "config": json.dumps(self.search.config_of(trial)),
        }

    def _seed_rows(self) -> list[dict[str, Any]]:
        return [
            {"trial": trial.number, "seed": trial.config["seed"]}
            | {name: getattr(trial, name) for name in ("arm", "state", "value", "test", "error")}
            | {"train_objective": trial.kept()["rows"][0].get("train_objective") if trial.evaluations else None}
            for trial in self.search.journal.trials
            if trial.rerun and trial.state != "running" and trial.config["seed"] in self.search.seeds
        ]

    def update(self) -> None:
        """Write the record if it is out of date and enough time has passed."""
        if self.search.changed and time.monotonic() >= self._due:
            self.write("running")

    def write(self, status: str, *, final: bool = False) -> None:
        """A `final` record also has the test scores."""
        search, folder = self.search, self.folder
        if any(trial.origin == "enqueued" for trial in search.changed.values()):  # it may bring a value of a new type
            values = self._values()
            self._settings = {key: self._kind(key, values[key]) for key in self._settings}
        for trial in (each for each in search.changed.values() if each.number != PROBE):
            folder.extend(*self._event_file(trial))
        search.changed.clear()
        began, worked = time.monotonic(), time.thread_time()
        # A rerun on the study's own seed only makes lost weights again.
        runs = [t for t in search.journal.trials if not t.rerun or t.config["seed"] != search.study.seed]
        folder.write("steps.parquet", record.table_bytes(steps := self._steps(runs)))
        if seeds := self._seed_rows():
            folder.write("seeds.parquet", record.to_parquet(seeds, record.SEEDS))
        ended = [trial for trial in search.trials if trial.state != "running"]
        folder.write("trials.parquet", record.table_bytes(self._trials(ended, final=final)))
        self.summary = self._summarise(status, final)
        folder.write("summary.json", record.to_json(self.summary))
        folder.publish()
        now = time.monotonic()
        waited = now - began - (time.thread_time() - worked)
        self._due = now + max(INTERVAL, ROW_INTERVAL * (len(steps) + len(ended)), waited / WAITING_SHARE)

    def _summarise(self, status: str, final: bool) -> dict[str, Any]:
        search, space, best = self.search, self.space, self.search.winner()
        findings = search.findings()
        edges = edge_warnings(space, best.point, kept_warm_start=best.kept_warm_start) if best else []
        doubts = tie_warnings(space, search.trials) or edges
        untried = untried_warnings(space, search.trials) if status == "finished" else []
        summary = {
            "format": record.FORMAT,
            "status": status,
            "metric": space.metric,
            "mode": space.mode,
            "best_trial": best.number if best else None,
            "val": best.value if best else None,
            **self._keep(best, final=final),
            "trials": record.counts_by_state(search.counts),
            "seconds": time.monotonic() - self._began,
            "warnings": [*findings.pop("warnings", ()), *doubts, *untried],
            **({"edits": self.edits} if self.edits else {}),
            **findings,
        }
        if search.seeds and search.finished and best:
            key = "comparison" if search.study.compare else "confirmation"
            summary[key] = reruns.verdict(search, has_test=self._has_test)
        return summary

"""Writes a study's record from its journal: Parquet, TensorBoard, the summary and the winner."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..config import config_file
from ..config.domains import extremes
from ..record import FORMAT, schema
from ..record.files import summary_if_intact, table_bytes, to_json, to_parquet
from ..record.trial import Trial
from .edges import edge_warnings, tie_warnings, untried_warnings
from .ledger import Ledger
from .results import Row, step_rows

#: The tables are rewritten at most once in so many seconds...
INTERVAL = 2.0
#: ...and in so many for each of their rows, so that their share of the driver's time does not grow with the study.
ROW_INTERVAL = 0.002
#: The share of its time that the driver may wait for a disk or an upload.
WAITING_SHARE = 0.1


class Recorder:
    """Writes what all studies record, and asks the workload's `Results` and the strategy for the rest."""

    def __init__(self, ledger: Ledger, edits: Sequence[Mapping[str, Any]] = (), notes: Sequence[str] = ()) -> None:
        """`edits` are the changes of the search since its first trial. `notes` is the log, which may still grow."""
        self.ledger, self.edits, self._notes = ledger, edits, notes
        self._strategy, self._folder = ledger.strategy, ledger.folder
        self._results = ledger.workload.results(ledger.folder)
        self._settings = self._column_types()
        self.summary = summary_if_intact(self._folder.path)
        self._began = time.monotonic() - self.summary.get("seconds", 0)
        self._due = 0.0

    def _column_types(self) -> dict[str, pa.DataType]:
        """Choose a type for each setting. Earlier trials and given settings may lie outside the space."""
        values: dict[str, list[Any]] = defaultdict(list)
        arms = self._strategy.arms.values()
        for space in dict.fromkeys(arm.space for arm in arms):
            for key, domain in space.domains():
                values[key] += extremes(domain)
        requested = [start.pins for arm in arms for start in arm.requested]
        for point in (*(trial.point for trial in self.ledger.trials), *requested):
            for key, value in point.items():
                values[key].append(value)
        return {key: self._results.column_type(key, own) for key, own in values.items()}

    def _cells(self, trial: Trial) -> Row:
        """Return a trial's settings as their columns take them."""
        return dict.fromkeys(self._settings) | {
            key: json.dumps(value) if self._settings.get(key) == pa.string() and not isinstance(value, str) else value
            for key, value in trial.point.items()
        }

    def _common_columns(self, trial: Trial) -> Row:
        rows = step_rows(trial)
        return {
            **(rows[-1] | {"began": rows[0]["began"]} if rows else {}),
            **{name: getattr(trial, name) for name in ("state", "value", "error", "arm", "origin", "rung", "pack")},
            "trial": trial.number,
            "kept_evaluation": trial.kept()["rows"][0]["evaluation"] if trial.value is not None else None,
            "config": json.dumps(self._strategy.config_of(trial)),
        }

    def _seed_rows(self) -> list[Row]:
        return [
            {"trial": trial.number, "seed": trial.config["seed"]}
            | {name: getattr(trial, name) for name in ("arm", "state", "value", "test", "error")}
            | {"train_objective": trial.kept()["rows"][0].get("train_objective") if trial.evaluations else None}
            for trial in self._strategy.reruns()
            if trial.state != "running"
        ]

    def update(self) -> None:
        """Write the record if it is out of date and enough time has passed."""
        if self.ledger.changed and time.monotonic() >= self._due:
            self.write("running")

    def write(self, status: str, *, final: bool = False) -> None:
        """Write all files of the record. A `final` record also has the test scores."""
        self._write_curves()
        began, worked = time.monotonic(), time.thread_time()
        rows = self._write_runs()
        summary = self._summarise(status, final)  # what it finds of the winner can bear on the trials' table
        rows += self._write_trials()
        self.summary = summary
        self._folder.write("summary.json", to_json(self.summary))
        self._folder.publish()
        now = time.monotonic()
        waited = now - began - (time.thread_time() - worked)
        self._due = now + max(INTERVAL, ROW_INTERVAL * rows, waited / WAITING_SHARE)

    def _write_curves(self) -> None:
        changed = [trial for trial in self.ledger.changed.values() if trial.role != "probe"]
        if any(trial.origin == "enqueued" for trial in changed):  # it may bring a value of a new type
            self._settings = self._column_types()
        numeric = {key: kind in (pa.int64(), pa.float64()) for key, kind in self._settings.items()}
        for trial in changed:
            self._folder.extend(*self._results.event_file(trial, numeric))
        self.ledger.changed.clear()

    def _write_runs(self) -> int:
        """Write steps.parquet and seeds.parquet, and return the number of steps."""
        steps = self._results.steps_table(self.ledger.recorded_runs())
        self._folder.write("steps.parquet", table_bytes(steps))
        if (seeds := self._seed_rows()) or self._folder.read("seeds.parquet"):
            self._folder.write("seeds.parquet", to_parquet(seeds, schema.SEEDS))
        return len(steps)

    def _write_trials(self) -> int:
        """Write trials.parquet, and return the number of its rows."""
        ended = [trial for trial in self.ledger.trials if trial.state != "running"]
        rows = [(trial, self._common_columns(trial), self._cells(trial)) for trial in ended]
        self._folder.write("trials.parquet", table_bytes(self._results.trials_table(rows, self._settings)))
        return len(ended)

    def _summarise(self, status: str, final: bool) -> dict[str, Any]:
        strategy, results, finished = self._strategy, self._results, self.ledger.finished
        winner = strategy.winner()
        kept = results.keep_winner(winner, strategy.config_of(winner) if winner else {}, final=final, finished=finished)
        if untested := strategy.untested_config():
            self._folder.write("best.yaml", config_file.dump(untested))
        findings = strategy.findings(results, final=final, finished=finished)
        warnings = [*findings.pop("warnings", ()), *results.warnings(strategy.leaders), *self._doubts(winner)]
        if status == "finished":
            warnings += untried_warnings(strategy.space, strategy.trials)
        return {
            "format": FORMAT,
            "status": status,
            "metric": strategy.goal.metric,
            "mode": strategy.goal.mode,
            "best_trial": winner.number if winner else None,
            "val": winner.value if winner else None,
            **kept,
            "trials": schema.counts_by_state(self.ledger.counts),
            "seconds": time.monotonic() - self._began,
            "notes": list(self._notes),
            "warnings": warnings,
            **({"edits": self.edits} if self.edits else {}),
            **findings,
        }

    def _doubts(self, winner: Trial | None) -> list[str]:
        """Warn if all trials tie, or else if the winner lies at the edge of the space."""
        if tie := tie_warnings(self._results, self._strategy.trials):
            return tie
        return (
            edge_warnings(self._strategy.space, winner.point, kept_warm_start=winner.kept_warm_start) if winner else []
        )

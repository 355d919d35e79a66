"""The one way to open results: a study's folder, the folder of `msvr train`, or a Ray Tune experiment."""

import json
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..storage import locations
from . import credit, experiment, run_record, schema, upgrade
from .credit import Row
from .files import Damaged, as_rows, read_manifest, read_summary, read_table, summary_if_intact
from .pictures import read_pictures
from .tables import Record
from .trial import Trial


def open_record(location: str | Path) -> Record:
    """Read a study's tables as data frames, from a folder or a URI. The study may still be running.

    A run of `msvr train`, or a Tune experiment over our trainables, is read as if it were a study.
    """
    return run_record.load(location) or experiment.load(location) or _open_study(location)


#: The name under which users know it.
load = open_record


def _open_study(location: str | Path) -> Record:
    study = read_manifest(location)
    summary = upgrade.summary(read_summary(location), study, lambda: _journal_trials(location, study))
    trials = read_table(location, "trials.parquet", schema.TRIAL_HEAD | schema.TRIAL_TAIL)
    steps = upgrade.steps_table(read_table(location, "steps.parquet", schema.STEPS), study)
    tables = upgrade.trials_table(trials, steps, study), steps, read_table(location, "seeds.parquet", schema.SEEDS)
    trials, steps, seeds = (table.to_pandas() for table in tables)
    return Record(study["record"]["name"], study, summary, trials, steps, seeds, read_pictures(location, summary))


def _journal_trials(location: str | Path, study: dict[str, Any]) -> list[Trial]:
    from .journal import NAME, Journal  # Optuna is slow to import

    return Journal(Path(NAME), locations.read(location, NAME) or b"", study).trials


class EndedTrials(NamedTuple):
    """The part of a record from which configs are taken."""

    #: The content of study.yaml.
    study: dict[str, Any]
    #: A row of trials.parquet for each trial that has ended.
    rows: list[Row]
    winner: int | None
    #: That part of summary.json, if it has one.
    ladder: dict[str, Any] | None = None


def ended_trials(location: str | Path) -> EndedTrials:
    """Read the trials that have ended. If a study's tables are lost or damaged, they come from its journal."""
    has_journal = bool(locations.read(location, "study.yaml"))
    with suppress(Damaged, KeyError) if has_journal else nullcontext():
        record = open_record(location)
        rows: list[Row] = [{"own_value": row["value"]} | row for row in as_rows(record.trials)]
        is_whole = bool(rows) and all(row["own_value"] is not None for row in rows if row["state"] == "complete")
        if is_whole or "experiment" in record.study["record"]:
            return EndedTrials(record.study, rows, record.summary.get("best_trial"), record.summary.get("ladder"))
    study = read_manifest(location)
    ended = [trial for trial in _journal_trials(location, study) if trial.role == "search" and trial.state != "running"]
    return EndedTrials(study, [*map(_as_row, ended)], summary_if_intact(location).get("best_trial"))


def _as_row(trial: Trial) -> Row:
    fate = {"trial": trial.number, "rung": trial.rung, "state": trial.state, "value": trial.value}
    return trial.point | credit.columns(trial) | fate | {"config": json.dumps(trial.exported)}

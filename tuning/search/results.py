"""The part of a study's record that depends on its workload: the tables' columns, and the winner's files."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from msvr.algorithms.scoring.held_out import Rarest

from ..config import config_file
from ..record import schema, tensorboard
from ..record.files import as_table
from ..record.trial import Trial
from ..storage.folder import Folder
from .space import Space

Row = dict[str, Any]


def step_rows(trial: Trial) -> list[Row]:
    """Return a trial's rows of steps.parquet."""
    rows = []
    for evaluation in trial.evaluations:
        place = {key: value for key, value in evaluation.items() if key not in ("value", "rows")}
        rows += [{"trial": trial.number, **row, **place} for row in evaluation["rows"]]
    return rows


class Results:
    """Records settings and numbers, and keeps no model. A workload that has more to record subclasses it.

    It expects each evaluation's one row to have `seed`, `evaluation`, `seconds`, `value` and a dict of `numbers`.
    """

    #: Whether a trial has a test score apart from its value.
    has_test = False

    def __init__(self, space: Space, folder: Folder) -> None:
        self.space, self.folder = space, folder
        #: The winner whose files were last written.
        self._kept: Trial | None = None

    def column_type(self, key: str, values: list[Any]) -> pa.DataType:
        """Choose the type of a setting's column, from the values that it may have."""
        return schema.kind_of(values)

    def event_file(self, trial: Trial, numeric: Mapping[str, bool]) -> tuple[str, bytes]:
        """Return the name and content of a trial's TensorBoard file. `numeric` marks the settings that are numbers."""
        return tensorboard.common_run(trial, self.space.goal.metric, numeric)

    def steps_table(self, runs: Sequence[Trial]) -> pa.Table:
        rows = [row for trial in runs for row in step_rows(trial)]
        numbers = {schema.number_column(name): pa.float64() for row in rows for name in row["numbers"]}
        for row in rows:
            row |= {schema.number_column(name): number for name, number in row["numbers"].items()}
        return as_table(rows, schema.COMMON_STEPS | numbers)

    def trials_table(self, ended: Sequence[tuple[Trial, Row, Row]], settings: Mapping[str, pa.DataType]) -> pa.Table:
        """Build trials.parquet. Each trial comes with the columns that all workloads have, and with its settings."""
        rows = [common | {schema.setting_column(key): x for key, x in cells.items()} for _, common, cells in ended]
        columns = {schema.setting_column(key): kind for key, kind in settings.items()}
        return as_table(rows, schema.COMMON_HEAD | columns | schema.COMMON_TAIL)

    def keep_winner(self, winner: Trial | None, config: Row, *, final: bool, finished: bool) -> Row:
        """Write the winner's files, and return what the summary says of it beside its value.

        `config` is for best.yaml. The record is `final` when the driver ends in order, `finished` or not.
        """
        if winner and winner is not self._kept:
            self.folder.write("best.yaml", config_file.dump(config))
            self._kept = winner
        return {"test": None}

    def warnings(self, leaders: Sequence[Trial]) -> list[str]:
        """Return any doubts about how the best trials ran."""
        return []

    def why_trials_tie(self) -> str:
        return "the searched settings do not move it"

    def rarest_in_test(self) -> Rarest | None:
        """Count the rarest kind of row in the test split, if a test score comes from rows."""
        return None

    def against_baseline(self, trials: Sequence[Trial], finalists: Mapping[bool, Trial], winner: Trial) -> Row:
        """Return what the summary says of the best trials on each of `Workload.side_of`'s sides."""
        return {}

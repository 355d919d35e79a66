"""The record of a study of a training function: its settings and its numbers, and no model."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ..config import config_file
from ..search.recorder import Recorder, step_rows
from ..storage import record, tensorboard
from ..storage.trial import Trial


class FunctionRecorder(Recorder):
    def _kind(self, key: str, values: list[Any]) -> pa.DataType:
        return record.kind_of(values)

    def _event_file(self, trial: Trial) -> tuple[str, bytes]:
        return tensorboard.function_run(trial, self.space.metric, self._numeric)

    def _steps(self, runs: Sequence[Trial]) -> pa.Table:
        rows = [
            row | {record.number_column(name): number for name, number in row["numbers"].items()}
            for trial in runs
            for row in step_rows(trial)
        ]
        numbers = {record.number_column(name): pa.float64() for row in rows for name in row["numbers"]}
        return record.as_table(rows, record.FUNCTION_STEPS | numbers)

    def _trials(self, ended: Sequence[Trial], *, final: bool) -> pa.Table:
        settings = {record.setting_column(key): kind for key, kind in self._settings.items()}
        return record.as_table([*map(self._row, ended)], record.FUNCTION_HEAD | settings | record.FUNCTION_TAIL)

    def _row(self, trial: Trial) -> dict[str, Any]:
        settings = {record.setting_column(key): cell for key, cell in self._cells(trial).items()}
        return self._common_columns(trial, list(step_rows(trial))) | settings

    def _keep(self, best: Trial | None, *, final: bool) -> dict[str, Any]:
        if best and best is not self._kept:
            self.folder.write("best.yaml", config_file.dump(self.search.config_of(best)))
            self._kept = best
        return {"test": None}

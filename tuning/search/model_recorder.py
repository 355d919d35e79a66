"""The record of a study of our own solver: the columns of its runs, the winner's model, and its test score."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch

from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.rules import resolve
from msvr.algorithms.schedules.schedule import RATES
from msvr.algorithms.scoring.held_out import Assessment
from msvr.algorithms.settings import BOUNDS

from ..config import RunConfig, config_file
from ..storage import credit, record, tensorboard
from ..storage.trial import Trial
from ..training.outputs import held_out_outputs
from ..training.problems import make_problem
from ..training.saved_model import keep_model, score_test, trained_problem
from ..training.testing import summary_of, value_at_start, value_by_chance
from . import baseline
from .recorder import Recorder, step_rows
from .space import Space
from .state import SearchState, weights_name


class ModelRecorder(Recorder):
    space: Space

    def __init__(self, search: SearchState) -> None:
        super().__init__(search)
        self._settings = {key: kind for key, kind in self._settings.items() if key not in record.TRIAL_HEAD}
        self._has_test = self.space.problem.has_splits or self.space.metric != self.space.problem.metric
        self._tests: dict[int, Assessment | None] = {}
        #: What a collapse is measured from: the value by chance or, where there is none, at the starting weights.
        self._floor = {
            "chance": value_by_chance(self.space.problem, self.space.metric),
            "start_value": self.summary.get("start_value"),
        }

    def _kind(self, key: str, values: list[Any]) -> pa.DataType:
        if key in BOUNDS:
            return pa.int64() if BOUNDS[key].whole else pa.float64()
        return record.kind_of(values)

    def _event_file(self, trial: Trial) -> tuple[str, bytes]:
        several = len(self.search.study.shapes) > 1
        events = tensorboard.event_file(trial, self.space.metric, self._numeric, several_shapes=several)
        return tensorboard.file_name(trial, self.folder.path), events

    def _steps(self, runs: Sequence[Trial]) -> pa.Table:
        return record.as_table([row for trial in runs for row in step_rows(trial)], record.STEPS)

    def _trials(self, ended: Sequence[Trial], *, final: bool) -> pa.Table:
        if final and self._floor["chance"] is None:
            self._floor["start_value"] = self._start_value()
        collapsed = credit.collapsed(ended, credit.chance_of(self._floor))
        rows = [self._row(trial) | {"collapsed": trial.number in collapsed} for trial in ended]
        return record.as_table(rows, record.TRIAL_HEAD | self._settings | record.TRIAL_TAIL)

    def _row(self, trial: Trial) -> dict[str, Any]:
        rows, point = list(step_rows(trial)), trial.point
        last = {row["shape"]: row for row in rows}.values()
        return {
            **self._common_columns(trial, rows),
            **self._cells(trial),
            **{name: getattr(trial, name) for name in ("rung", "stage_ends")},
            **{name: sum(row[name] for row in last) for name in ("samples", "passes", "seconds")},
            "resolved_rule": resolve(point["rule"], point["method"]),
            **{f"first_{name}": x for name, x in zip(RATES, trial.first_rates, strict=False) if name in point},
            "capped": ",".join(sorted({name for row in rows for name in row["capped"].split(",") if name})),
            "compiled": any(row.get("compiled") for row in rows),
            **credit.columns(trial),
            "tracked": method_named(point["method"]).tracker.remembers and not self.space.is_linear(point),
        }

    def _start_value(self) -> float | None:
        """Only at the end, since it runs the model in the driver."""
        if not (best := self.search.winner()):
            return None
        run, cpu = RunConfig.model_validate(best.config), torch.device("cpu")
        return value_at_start(lambda: make_problem(run, self.space.inputs, cpu), self.space.metric)

    def _weights(self, trial: Trial) -> bytes | None:
        """None while the search has yet to make lost weights again."""
        weights = self.folder.read(weights_name(trial))
        if weights is None and self.search.finished:
            raise FileNotFoundError(f"{weights_name(trial)} is missing; `msvr train` on its config makes it again")
        return weights

    def _test(self, trial: Trial) -> Assessment | None:
        if not self._has_test and trial.value is not None:
            return Assessment(trial.value, [], [])
        if trial.number not in self._tests and (weights := self._weights(trial)):
            self._tests[trial.number] = score_test(RunConfig.model_validate(trial.config), self.space.inputs, weights)
        return self._tests.get(trial.number)

    def _baseline(self, kept: Trial) -> dict[str, Any]:
        """The key `baseline`; or, for a study on data that gets no verdict, the reason under `no_verdict`."""
        search, space = self.search, self.space
        if search.study.compare:
            return {} if search.finished else {"no_verdict": "not every rerun has ended; run the same command again"}
        if not search.study.supervised or search.study.ladder:
            return {}
        if len(search.finalists) < 2:
            return {"no_verdict": baseline.why_no_rivals(space, search.trials)}
        finalists = search.finalists | {baseline.is_ordinary(space, kept): kept}  # reruns may have chosen another
        best = finalists[False], finalists[True]
        if not (ours := self._test(best[0])) or not (plain := self._test(best[1])):
            return {"no_verdict": "one of the two best models has no test score"}
        rivals = baseline.sides(space, search.trials, best, (ours, plain))
        rarest, problem = space.rarest_in_test(), space.problem
        return {
            "baseline": baseline.finding(*rivals, rarest, kept=kept.number, metric=problem.metric, mode=problem.mode)
        }

    def _keep(self, best: Trial | None, *, final: bool) -> dict[str, Any]:
        space = self.space
        if best and (final or best is not self._kept) and (weights := self._weights(best)):
            run, ended = RunConfig.model_validate(best.config), final and space.study.supervised
            held_out = held_out_outputs(trained_problem(run, space.inputs, weights), space.inputs) if ended else None
            self.folder.write("best.yaml", config_file.dump(self.search.config_of(best)))
            keep_model(self.folder, run, space.inputs, weights, held_out)
            self._kept = best
        tested = summary_of(self._test(best) if best and final else None, space.inputs)
        if best and not final and best.number == self.summary.get("best_trial"):
            tested = {key: self.summary.get(key, empty) for key, empty in tested.items()}
        verdict = self._baseline(best) if best and final else {}
        return {**tested, "test_metric": space.problem.metric, **self._floor, "baseline": None, **verdict}

"""Writes a study's record from its journal: Parquet, TensorBoard, the summary and the winner."""

import json
import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import torch

from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.rules import resolve
from msvr.algorithms.schedules.schedule import RATES
from msvr.algorithms.scoring.held_out import Assessment
from msvr.algorithms.settings import BOUNDS

from ..config import RunConfig, config_file
from ..config.domains import extremes
from ..storage import credit, record, tensorboard
from ..storage.trial import PROBE, Trial
from ..training.outputs import held_out_outputs
from ..training.problems import make_problem
from ..training.saved_model import keep_model, score_test, trained_problem
from ..training.testing import rarest_in_test, summary_of, value_at_start, value_by_chance
from . import baseline, reruns
from .edges import edge_warnings, tie_warnings
from .state import SearchState, weights_name

#: Seconds between rewrites of the tables: at least the first, and the second for each of their rows, so that
#: their share of the driver's time does not grow with the study.
INTERVAL = 2.0
ROW_INTERVAL = 0.002
#: The share of its time that the driver may wait for a disk or an upload.
WAITING_SHARE = 0.1


def _kind(key: str, values: list[Any]) -> pa.DataType:
    if key in BOUNDS:
        return pa.int64() if BOUNDS[key].whole else pa.float64()
    types = {type(value) for value in values} - {type(None)}
    kinds: list[tuple[set[type], pa.DataType]]
    kinds = [({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64())]
    return next((kind for allowed, kind in kinds if types <= allowed), pa.string())


def step_rows(trial: Trial) -> Iterator[dict[str, Any]]:
    for evaluation in trial.evaluations:
        place = {key: value for key, value in evaluation.items() if key not in ("value", "rows")}
        yield from ({"trial": trial.number, **row, **place} for row in evaluation["rows"])


class Recorder:
    def __init__(self, search: SearchState) -> None:
        self.search, self.folder, self.space = search, search.folder, search.space
        values: dict[str, list[Any]] = {}
        spaces = dict.fromkeys(arm.space for arm in search.arms.values())
        for key, domain in (each for space in spaces for each in space.domains()):
            values.setdefault(key, []).extend(extremes(domain))
        self._settings = {key: _kind(key, each) for key, each in values.items() if key not in record.TRIAL_HEAD}
        self.summary = record.summary_if_intact(self.folder.path)
        self._began = time.monotonic() - self.summary.get("seconds", 0)
        self._one_split = not self.space.problem.has_splits and self.space.metric == self.space.problem.metric
        self._due = 0.0
        self._kept: Trial | None = None
        self._tests: dict[int, Assessment | None] = {}
        #: What a collapse is measured from: the value by chance or, where there is none, at the starting weights.
        self._floor = {
            "chance": value_by_chance(self.space.problem, self.space.metric),
            "start_value": self.summary.get("start_value"),
        }

    def _trial_row(self, trial: Trial, collapsed: set[int]) -> dict[str, Any]:
        rows = list(step_rows(trial))
        last = {row["shape"]: row for row in rows}.values()
        point = {
            key: json.dumps(value) if self._settings.get(key) == pa.string() and not isinstance(value, str) else value
            for key, value in trial.point.items()
        }
        return {
            **(rows[-1] | {"began": rows[0]["began"]} if rows else {}),
            **dict.fromkeys(self._settings),
            **point,
            **{name: getattr(trial, name) for name in ("state", "value", "error", "arm", "rung", "pack", "stage_ends")},
            **{name: sum(row[name] for row in last) for name in ("samples", "passes", "seconds")},
            "trial": trial.number,
            "resolved_rule": resolve(point["rule"], point["method"]),
            "kept_evaluation": trial.kept()["rows"][0]["evaluation"] if trial.value is not None else None,
            **{f"first_{name}": x for name, x in zip(RATES, trial.first_rates, strict=False) if name in point},
            "capped": ",".join(sorted({name for row in rows for name in row["capped"].split(",") if name})),
            **credit.columns(trial),
            "collapsed": trial.number in collapsed,
            "tracked": method_named(point["method"]).tracker.remembers and not self.space.is_linear(trial.point),
            "config": json.dumps(self.search.config_of(trial)),
        }

    def _seed_rows(self) -> list[dict[str, Any]]:
        return [
            {"trial": trial.number, "seed": trial.config["seed"]}
            | {name: getattr(trial, name) for name in ("arm", "state", "value", "test", "error")}
            | {"train_objective": trial.kept()["rows"][0]["train_objective"] if trial.evaluations else None}
            for trial in self.search.journal.trials
            if trial.rerun and trial.state != "running" and trial.config["seed"] in self.search.seeds
        ]

    def update(self) -> None:
        """Write the record if it is out of date and enough time has passed."""
        if self.search.changed and time.monotonic() >= self._due:
            self.write("running")

    def write(self, status: str, *, test: bool = False) -> None:
        """With `test`, also score the winner and the baseline on the test split."""
        search, folder = self.search, self.folder
        numeric = {key: kind in (pa.int64(), pa.float64()) for key, kind in self._settings.items()}
        for trial in (each for each in search.changed.values() if each.number != PROBE):
            events = tensorboard.event_file(
                trial, self.space.metric, numeric, several_shapes=len(search.study.shapes) > 1
            )
            folder.extend(tensorboard.file_name(trial, folder.path), events)
        search.changed.clear()
        began, worked = time.monotonic(), time.thread_time()
        # A rerun on the study's own seed only makes lost weights again.
        runs = (
            trial for trial in search.journal.trials if not trial.rerun or trial.config["seed"] != search.study.seed
        )
        steps = [row for trial in runs for row in step_rows(trial)]
        folder.write("steps.parquet", record.to_parquet(steps, record.STEPS))
        if seeds := self._seed_rows():
            folder.write("seeds.parquet", record.to_parquet(seeds, record.SEEDS))
        if test and self._floor["chance"] is None:
            self._floor["start_value"] = self._start_value()
        over = [trial for trial in search.trials if trial.state != "running"]
        collapsed = credit.collapsed(over, credit.chance_of(self._floor))
        ended = [self._trial_row(trial, collapsed) for trial in over]
        folder.write("trials.parquet", record.to_parquet(ended, record.TRIAL_HEAD | self._settings | record.TRIAL_TAIL))
        self.summary = self._summarise(status, test)
        folder.write("summary.json", record.to_json(self.summary))
        folder.publish()
        now = time.monotonic()
        waited = now - began - (time.thread_time() - worked)
        self._due = now + max(INTERVAL, ROW_INTERVAL * (len(steps) + len(ended)), waited / WAITING_SHARE)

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
        if self._one_split and trial.value is not None:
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
        rarest, problem = rarest_in_test(space.problem, space.inputs), space.problem
        return {
            "baseline": baseline.finding(*rivals, rarest, kept=kept.number, metric=problem.metric, mode=problem.mode)
        }

    def _summarise(self, status: str, test: bool) -> dict[str, Any]:
        search, space, best = self.search, self.space, self.search.winner()
        if best and (test or best is not self._kept) and (weights := self._weights(best)):
            run, ended = RunConfig.model_validate(best.config), test and space.study.supervised
            held_out = held_out_outputs(trained_problem(run, space.inputs, weights), space.inputs) if ended else None
            self.folder.write("best.yaml", config_file.dump(search.config_of(best)))
            keep_model(self.folder, run, space.inputs, weights, held_out)
            self._kept = best
        tested = summary_of(self._test(best) if best and test else None, space.inputs)
        if best and not test and best.number == self.summary.get("best_trial"):
            tested = {key: self.summary.get(key, empty) for key, empty in tested.items()}
        edges = edge_warnings(space, best.point, kept_warm_start=best.kept_warm_start) if best else []
        findings = search.findings()
        warnings = [*findings.pop("warnings", ()), *(tie_warnings(space, search.trials) or edges)]
        summary = {
            "format": record.FORMAT,
            "status": status,
            "metric": space.metric,
            "mode": space.mode,
            "best_trial": best.number if best else None,
            "val": best.value if best else None,
            **tested,
            "test_metric": space.problem.metric,
            **self._floor,
            "baseline": None,
            **(self._baseline(best) if best and test else {}),
            "trials": {state: search.counts[state] for state in record.STATES},
            "seconds": time.monotonic() - self._began,
            "warnings": warnings,
            **findings,
        }
        if search.seeds and search.finished and best:
            summary["comparison" if search.study.compare else "confirmation"] = reruns.verdict(
                search, has_test=not self._one_split
            )
        return summary

"""The record of a study of our own solver: the columns of its runs, the winner's model, and its test score."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.rules import resolve
from msvr.algorithms.problem import overrides
from msvr.algorithms.schedules.schedule import RATES
from msvr.algorithms.scoring.held_out import Assessment, Rarest
from msvr.algorithms.settings import BOUNDS

from ...config import RunConfig, config_file
from ...record import credit, schema, tensorboard
from ...record.files import as_table, summary_if_intact
from ...record.pictures import write_pictures
from ...record.trial import Trial
from ...search.integrity import weights_name
from ...search.results import Results, Row, step_rows
from ...storage.folder import Folder
from ...training.outputs import held_out_outputs
from ...training.pictures import pictures_of
from ...training.problems import outline_problem
from ...training.saved_model import keep_model, score_test, trained_problem
from ...training.testing import rarest_in_test, summary_of, value_at_start, value_by_chance
from . import baseline
from .space import SolverSpace


class SolverResults(Results):
    space: SolverSpace

    def __init__(self, space: SolverSpace, folder: Folder) -> None:
        super().__init__(space, folder)
        self._metric, self._inputs = space.goal.metric, space.inputs
        self.has_test = space.problem.has_splits or self._metric != space.problem.metric
        self._tests: dict[int, Assessment | None] = {}
        #: The summary from before this start, whose test score stands while its winner does.
        self._earlier = summary_if_intact(folder.path)
        #: What a collapse is measured from: the value by chance or, where there is none, at the starting weights.
        self._floor = {
            "chance": value_by_chance(space.problem, self._metric),
            "start_value": self._earlier.get("start_value"),
        }

    # The tables

    def column_type(self, key: str, values: list[Any]) -> pa.DataType:
        if key in BOUNDS:
            return pa.int64() if BOUNDS[key].whole else pa.float64()
        return schema.kind_of(values)

    def event_file(self, trial: Trial, numeric: Mapping[str, bool]) -> tuple[str, bytes]:
        return tensorboard.solver_run(trial, self._metric, numeric, several_shapes=len(self.space.study.shapes) > 1)

    def steps_table(self, runs: Sequence[Trial]) -> pa.Table:
        return as_table([row for trial in runs for row in step_rows(trial)], schema.STEPS)

    def trials_table(self, ended: Sequence[tuple[Trial, Row, Row]], settings: Mapping[str, pa.DataType]) -> pa.Table:
        collapsed = credit.collapsed([trial for trial, _, _ in ended], credit.chance_of(self._floor))
        rows = [
            common | cells | self._own_columns(trial) | {"collapsed": trial.number in collapsed}
            for trial, common, cells in ended
        ]
        return as_table(rows, schema.TRIAL_HEAD | dict(settings) | schema.TRIAL_TAIL)

    def _own_columns(self, trial: Trial) -> Row:
        rows, point = step_rows(trial), trial.point
        last = {row["shape"]: row for row in rows}.values()
        return {
            "stage_ends": trial.stage_ends,
            **{name: sum(row[name] for row in last) for name in ("samples", "passes", "seconds")},
            "resolved_rule": resolve(point["rule"], point["method"]),
            **{f"first_{name}": x for name, x in zip(RATES, trial.first_rates, strict=False) if name in point},
            "capped": ",".join(sorted({name for row in rows for name in row["capped"].split(",") if name})),
            "compiled": any(row.get("compiled") for row in rows),
            **credit.columns(trial),
            "tracked": method_named(point["method"]).tracker.remembers and not self.space.is_linear(point),
        }

    # The winner

    def keep_winner(self, winner: Trial | None, config: Row, *, final: bool, finished: bool) -> Row:
        if winner and (final or winner is not self._kept):
            self._keep_model(winner, config, final=final, finished=finished)
        tested = summary_of(self._test(winner) if winner and final else None, self._inputs)
        if winner and not final and winner.number == self._earlier.get("best_trial"):
            tested = {key: self._earlier.get(key, empty) for key, empty in tested.items()}
        if winner and final and self._floor["chance"] is None:  # only now, since it runs the model in the driver
            run = RunConfig.model_validate(winner.config)
            self._floor["start_value"] = value_at_start(lambda: outline_problem(run, self._inputs), self._metric)
        drawn = self._draw(winner) if winner and final else {}
        return {**tested, "test_metric": self.space.problem.metric, **self._floor, "baseline": None, **drawn}

    def _draw(self, winner: Trial) -> Row:
        """Write the problem's pictures of the winner, as files and for TensorBoard."""
        if not overrides(self.space.problem, "pictures") or not (weights := self.folder.read(weights_name(winner))):
            return {}
        pictures = pictures_of(trained_problem(RunConfig.model_validate(winner.config), self._inputs, weights))
        self.folder.write(*tensorboard.pictures_run(winner, pictures))
        return write_pictures(self.folder, pictures)

    def _keep_model(self, winner: Trial, config: Row, *, final: bool, finished: bool) -> None:
        weights = self.folder.read(weights_name(winner))
        if weights is None and finished:
            raise FileNotFoundError(f"{weights_name(winner)} is missing; `msvr train` on its config makes it again")
        if weights is None:  # the study has yet to make them again
            return
        run, held_out = RunConfig.model_validate(winner.config), None
        if final and self.space.study.supervised:
            held_out = held_out_outputs(trained_problem(run, self._inputs, weights), self._inputs)
        self.folder.write("best.yaml", config_file.dump(config))
        keep_model(self.folder, run, self._inputs, weights, held_out)
        self._kept = winner

    def _test(self, trial: Trial) -> Assessment | None:
        if not self.has_test and trial.value is not None:
            return Assessment(trial.value, [], [])
        if trial.number not in self._tests and (weights := self.folder.read(weights_name(trial))):
            self._tests[trial.number] = score_test(RunConfig.model_validate(trial.config), self._inputs, weights)
        return self._tests.get(trial.number)

    def why_trials_tie(self) -> str:
        data = self._inputs.dataset
        if data and self._metric == "worst-group-accuracy" and data.val.group is not None:
            fewest = int(np.unique(data.val.group, return_counts=True)[1].min())
            return (
                f"the smallest group has only {fewest} validation row{'s' * (fewest > 1)}; choose a coarser data.group"
            )
        if data and self.space.goal.scale.held_out:
            return f"the {len(data.val.x):,} validation rows cannot tell them apart"
        return super().why_trials_tie()

    def rarest_in_test(self) -> Rarest | None:
        has_rows = isinstance(self.space.problem, Supervised) and self._inputs.supervised
        return rarest_in_test(self.space.problem, self._inputs) if has_rows else None

    def against_baseline(self, trials: Sequence[Trial], finalists: Mapping[bool, Trial], winner: Trial) -> Row:
        """Return the key `baseline`; or, for a study on data that gets no verdict, the reason under `no_verdict`."""
        space, problem = self.space, self.space.problem
        if not space.study.supervised:
            return {}
        if len(finalists) < 2:
            return {"no_verdict": baseline.why_no_rivals(space, trials)}
        sides = {**finalists, baseline.is_ordinary(space, winner): winner}  # reruns may have chosen another trial
        best = sides[False], sides[True]
        if not (ours := self._test(best[0])) or not (plain := self._test(best[1])):
            return {"no_verdict": "one of the two best models has no test score"}
        rivals, rarest = baseline.sides(space, trials, best, (ours, plain)), rarest_in_test(problem, self._inputs)
        return {
            "baseline": baseline.finding(*rivals, rarest, kept=winner.number, metric=problem.metric, mode=problem.mode)
        }

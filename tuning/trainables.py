"""Ray Tune trainables. Each takes a run config as a dict, and works with stock searchers and schedulers."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from ray.tune import Trainable

from .backends.ray_process import assigned_device
from .config import BATCH, RunConfig, Shape, changes, config_file
from .errors import InputError
from .record import FORMAT, upgrade
from .training import own_parts
from .training.inputs import Inputs
from .training.loop import HUGE, Training

CHECKPOINT = "training.pt"
#: Beside it: the settings that the run has had so far.
HISTORY = "history.json"
#: Every result repeats the curve so far, so a longer one is thinned to about so many evaluations.
CURVE_POINTS = 50


@lru_cache(maxsize=1)
def _read_once(source: str) -> Inputs:
    """Read the inputs that this JSON config names. A reused actor does that only once."""
    return Inputs(RunConfig.model_validate_json(source))


def _inputs(run: RunConfig) -> Inputs:
    starts_from_files = any(
        m.options.get("weights") or m.name == "pretrained" for m in (run.model, run.second_model) if m
    )
    if (run.data and run.data.table is not None) or starts_from_files:  # the split depends on what those have seen
        return Inputs(run)
    source = {"data": run.data, "problem": run.problem, "imports": run.imports, "budget": {"samples": 1}}
    return _read_once(RunConfig.model_validate(source).model_dump_json())


class MSVRTrainable(Trainable):
    """Trains any method under any rule. An iteration goes up to the next of `budget.evaluations` evaluations.

    It reports `value`, `samples`, `diverged` and the other columns of steps.parquet. A run that diverges ends
    at once with a very bad but finite value, because ASHA never stops a NaN, and an infinity turns it off.
    Ray's synchronous PBT may then wait for it for ever; examples/pbt.py has a scheduler that does not.

    Restored with other settings, as under population-based training, it goes on to the end of its budget with those.
    It reports its whole history as JSON: the `run_config` that `msvr train` repeats, and the `curve` so far.
    """

    #: Solver settings that a subclass fixes, and others that it only supplies.
    fixed: ClassVar[Mapping[str, str]] = {}
    defaults: ClassVar[Mapping[str, str]] = {}

    def setup(self, config: dict[str, Any]) -> None:
        content = upgrade.run_config(config_file.read(config))
        solver = content["solver"] = {**self.defaults, **self.fixed, **content.get("solver", {})}
        for key, value in self.fixed.items():
            if solver[key] != value:
                raise InputError(f"{type(self).__name__} runs {key} {value}, not {solver[key]}; use MSVRTrainable")
        # PB2 draws every setting as a fraction.
        solver |= {key: round(solver[key]) for key in BATCH if isinstance(solver.get(key), float)}
        self._given = config_file.validate(RunConfig, content)
        own_parts.load_for_run(self._given)
        self.check(self._given)
        self._content, self._inputs = content, _inputs(self._given)
        self._latest: dict[str, Any] = {}
        self.begin({0: self._given}, self._inputs)

    def check(self, run: RunConfig) -> None:
        """Refuse a config that this class is not for."""

    def begin(self, runs: Mapping[int, RunConfig], inputs: Inputs, shapes: Sequence[Shape] = ()) -> None:
        self.training = Training(runs, inputs, assigned_device(), shapes)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        training = self.training
        if self._diverged or (training.finished and self._latest):  # restored from a run that had ended
            return self._latest | {"run_config": self._run_config()}
        ((member, evaluation),) = training.advance().items()
        diverged, row = evaluation.value is None, evaluation.rows[0]
        worst = HUGE if training.mode == "min" else -HUGE
        value = worst if diverged else training.value(member, evaluation)
        self._latest = {
            **row,
            **evaluation.plan,
            "value": value,
            "latest_value": row["value"],
            "metric": training.metric,
            "mode": training.mode,
            "diverged": diverged,
            "complete": training.finished and not diverged,
            "done": training.finished,
            "curve": self._curve_with(row, value),
        }
        return self._latest | {"run_config": self._run_config()}

    @property
    def _diverged(self) -> bool:
        """Whether the run has diverged. Then it has no state left, and its checkpoint holds only its history."""
        return bool(self._latest.get("diverged"))

    def _curve_with(self, row: dict[str, Any], kept: float | None) -> str:
        """Return the curve so far with one more row, as JSON. Thinning spares the evaluation whose value is `kept`."""
        rows = json.loads(self._latest.get("curve", "[]"))
        best = next((each for each in rows if each["value"] == kept), None)
        stride = math.ceil(self.training.evaluations / CURVE_POINTS)
        return json.dumps([*(each for each in rows if each is best or each["evaluation"] % stride == 0), row])

    def _run_config(self) -> str:
        """Return the run config as JSON, in which a data frame stands by the name of its type."""
        return json.dumps(
            self._content, default=lambda value: str(value) if isinstance(value, Path) else type(value).__name__
        )

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        history = {
            "format": FORMAT,
            "solver": json.loads(self._run_config())["solver"],
            "given": changes.as_json(self._given),
            "samples": self._latest["samples"] if self._diverged else self.training.planned_samples,
            "latest": self._latest,
        }
        (Path(checkpoint_dir) / HISTORY).write_text(json.dumps(history))
        if not self._diverged:
            (Path(checkpoint_dir) / CHECKPOINT).write_bytes(self.training.checkpoint())

    def load_checkpoint(self, checkpoint: Any) -> None:
        if history := upgrade.trainable_history(Path(checkpoint) / HISTORY, changes.as_json(self._given)):
            solver = changes.with_change(history["solver"], history["given"], self._given, history["samples"])
            settings = replace(changes.settings_of(solver), micro_batch=self._given.solver.micro_batch)
            if settings != self.training.run.solver:
                self.begin({0: self._given.model_copy(update={"solver": settings})}, self._inputs)
            self._content["solver"], self._latest = solver, history["latest"]
        if not self._diverged:
            self.training.restore((Path(checkpoint) / CHECKPOINT).read_bytes())


class BSGDTrainable(MSVRTrainable):
    fixed: ClassVar = {"method": "bsgd"}


class SOXTrainable(MSVRTrainable):
    fixed: ClassVar = {"method": "sox"}


class MSVRv1Trainable(MSVRTrainable):
    fixed: ClassVar = {"method": "msvr-v1"}


class MSVRv2Trainable(MSVRTrainable):
    fixed: ClassVar = {"method": "msvr-v2"}


class MSVRv3Trainable(MSVRTrainable):
    fixed: ClassVar = {"method": "msvr-v3"}


class VariantV1Trainable(MSVRTrainable):
    fixed: ClassVar = {"method": "variant-v1"}


class VariantV2Trainable(MSVRTrainable):
    fixed: ClassVar = {"method": "variant-v2"}


class VariantV3Trainable(MSVRTrainable):
    fixed: ClassVar = {"method": "variant-v3"}


class StagewiseTrainable(MSVRTrainable):
    """Trains any method under one of the rules that work in stages: stagewise, pl or pl-v3."""

    defaults: ClassVar = {"rule": "stagewise"}

    def check(self, run: RunConfig) -> None:
        if not run.solver.coupling.staged:
            raise InputError(f"StagewiseTrainable needs the rule stagewise, pl or pl-v3, not {run.solver.rule}")

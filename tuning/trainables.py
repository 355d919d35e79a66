"""Ray Tune trainables. Each takes a run config as a dict, and works with stock searchers and schedulers."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from ray.tune import Trainable

from .backends.ray_process import assigned_device
from .config import RunConfig, Shape, config_file
from .errors import InputError
from .training import own_parts
from .training.inputs import Inputs
from .training.loop import HUGE, Training

CHECKPOINT = "training.pt"


@lru_cache(maxsize=1)
def _inputs(data: str) -> Inputs:
    """A reused actor reads its data once."""
    return Inputs(RunConfig.model_validate_json(data))


class MSVRTrainable(Trainable):
    """Any method under any rule. An iteration trains up to the next of `budget.evaluations` evaluations.

    It reports `value`, `samples`, `diverged` and the other columns of steps.parquet. A run that diverges ends
    at once with a very bad but finite value, because ASHA never stops a NaN, and an infinity turns it off.
    """

    #: Solver settings that a subclass fixes, and others that it only supplies.
    fixed: ClassVar[Mapping[str, str]] = {}
    defaults: ClassVar[Mapping[str, str]] = {}

    def setup(self, config: dict[str, Any]) -> None:
        content = config_file.read(config)
        solver = content["solver"] = {**self.defaults, **self.fixed, **content.get("solver", {})}
        for key, value in self.fixed.items():
            if solver[key] != value:
                raise InputError(f"{type(self).__name__} runs {key} {value}, not {solver[key]}; use MSVRTrainable")
        run = config_file.validate(RunConfig, content)
        own_parts.load_for_run(run)
        self.check(run)
        if run.data and run.data.table is not None:
            self.begin({0: run}, Inputs(run))
            return
        source = RunConfig.model_validate(
            {"data": run.data, "problem": run.problem, "imports": run.imports, "budget": {"samples": 1}}
        )
        self.begin({0: run}, _inputs(source.model_dump_json()))

    def check(self, run: RunConfig) -> None:
        """Refuse a config that this class is not for."""

    def begin(self, runs: Mapping[int, RunConfig], inputs: Inputs, shapes: Sequence[Shape] = ()) -> None:
        self.training = Training(runs, inputs, assigned_device(), shapes)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        training = self.training
        ((member, evaluation),) = training.advance().items()
        diverged = evaluation.value is None
        worst = HUGE if training.mode == "min" else -HUGE
        outcome = {
            "value": worst if diverged else training.value(member, evaluation),
            "diverged": diverged,
            "done": training.finished,
        }
        return evaluation.rows[0] | outcome

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        (Path(checkpoint_dir) / CHECKPOINT).write_bytes(self.training.checkpoint())

    def load_checkpoint(self, checkpoint: Any) -> None:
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
    """The stage-wise schedule, in the searched form or the target form, round any method."""

    defaults: ClassVar = {"rule": "stagewise"}

    def check(self, run: RunConfig) -> None:
        if not run.solver.coupling.staged:
            raise InputError(f"StagewiseTrainable needs the rule stagewise, pl or pl-v3, not {run.solver.rule}")

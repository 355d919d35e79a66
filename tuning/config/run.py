"""The run config: one job with fixed solver settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from msvr.algorithms.settings import MAX_BATCH, Settings

from .job import Job, Objective, Section
from .scaling import Scaling

BATCH = ("blocks_per_step", "samples_per_block")
MAX_EVALUATIONS = 1000
MAX_COUNT = 10**15
#: The keys of a budget that say how long a run is. It may have one of them.
LENGTHS = ("samples", "passes", "seconds")

Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Keep = Literal["best", "last"]
Batch = Annotated[int, Field(ge=1, le=MAX_BATCH)]


class Shape(Section):
    """A batch shape, and perhaps a budget to go with it."""

    blocks_per_step: Batch
    samples_per_block: Batch
    samples: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _pair(cls, given: Any) -> Any:
        return dict(zip(BATCH, given, strict=True)) if isinstance(given, list | tuple) and len(given) == 2 else given

    @property
    def label(self) -> str:
        return f"{self.blocks_per_step}x{self.samples_per_block}" + (f"@{self.samples}" if self.samples else "")


class Length(Section):
    samples: Count | None = Field(default=None, description="For each run; default: from the size of the data.")
    passes: Count | None = Field(default=None, description="In place of samples: rows passed forwards or backwards.")
    seconds: float | None = Field(default=None, gt=0, le=1e9, description="In place of samples: the steps' time.")
    evaluations: int = Field(default=8, ge=1, le=MAX_EVALUATIONS)

    @property
    def length(self) -> dict[str, Any]:
        """The one key that says how long a run is, with its value. It is empty if there is none."""
        return {key: value for key in LENGTHS if (value := getattr(self, key))}

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if len(self.length) > 1:
            raise ValueError(f"give only one of {' and '.join(self.length)}")
        return self


class RunBudget(Length):
    keep: Keep = Field(default="last", description="Which evaluation is the run's value and model.")
    spread: Literal["samples", "steps"] = Field(
        default="samples", description="Evaluations divide the whole budget, or only what the start leaves for steps."
    )
    metric_only: bool = Field(default=False, description="Evaluations spare the pass over the training rows.")


class RunConfig(Job):
    """One run, as `msvr train` and the trainables take it."""

    objective: Objective | None = None
    solver: Settings = Settings()
    budget: RunBudget = RunBudget()
    threads: int | None = Field(default=None, ge=1, le=1024, description="CPU threads; rounding depends on them.")
    scaling: Scaling | None = None
    format: int | None = Field(default=None, description="An export says in which format it was written.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.solver.target and self.budget.length:
            raise ValueError(f"the budget follows from solver.target; leave budget.{min(self.budget.length)} out")
        if not self.solver.target and not self.budget.length:
            raise ValueError("budget.samples is missing; write, for example, budget: {samples: 100000}")
        return self

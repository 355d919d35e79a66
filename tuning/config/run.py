"""The run config: one job with fixed solver settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from msvr.algorithms.settings import MAX_BATCH, Settings

from .job import Job, Objective, Section
from .scaling import Scaling

BATCH = ("blocks_per_step", "samples_per_block")
MAX_EVALUATIONS = 1000

Count = Annotated[int, Field(ge=1, le=10**15)]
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
    evaluations: int = Field(default=8, ge=1, le=MAX_EVALUATIONS)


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
        if self.solver.target and self.budget.samples:
            raise ValueError("the budget follows from solver.target; leave budget.samples out")
        if not self.solver.target and not self.budget.samples:
            raise ValueError("budget.samples is missing; write, for example, budget: {samples: 100000}")
        return self

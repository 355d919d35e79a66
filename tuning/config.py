"""The study file and the run config. Importing this module imports neither torch nor Ray."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from msvr.algorithms.models import model_options
from msvr.algorithms.objectives import METRICS, OBJECTIVES, objective_options
from msvr.algorithms.settings import MAX_BATCH, Settings, check_setting, unknown
from msvr.datasets.spec import DataConfig

MAX_TRIALS = 100_000
MAX_PACK = 1024
DEFAULT_MODEL = "mlp"
#: The solver's settings that `space` may hold.
SEARCHABLE = tuple(f.name for f in fields(Settings) if f.name not in ("method", "rule", "target", "reference"))
#: The keys that have a list of their own in a study file.
LISTED = {"objective": "objective", "method": "methods", "rule": "rules"}
BATCH = ("blocks_per_step", "samples_per_block")


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _known(kind: str) -> AfterValidator:
    def check(names: list[str]) -> list[str]:
        for name in names:
            check_setting(kind, name)
        return list(dict.fromkeys(names))

    return AfterValidator(check)


Names = Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)]
Count = Annotated[int, Field(ge=1, le=10**15)]
Batch = Annotated[int, Field(ge=1, le=MAX_BATCH)]
Seeds = Annotated[int, Field(ge=2, le=1000)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Named(BaseModel):
    """A name and its options, written `mlp` or `{name: mlp, hidden: [64]}`."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str

    @model_validator(mode="before")
    @classmethod
    def _fill(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("name"), str):
            return given
        options = {key: value for key, value in given.items() if key != "name"}
        return {"name": given["name"], **cls._checked(given["name"], options)}

    @staticmethod
    def _checked(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        if ":" not in name:
            raise ValueError(f"write your own as my_module:make_problem, not {name!r}")
        return dict(given)

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Objective(Named):
    _checked = staticmethod(objective_options)


class Model(Named):
    _checked = staticmethod(model_options)


class Metric(Section):
    """What judges a run. "objective" is F on the training rows."""

    name: str
    max_fpr: float | None = Field(default=None, gt=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in (*METRICS, "objective"):
            raise ValueError(unknown("metric", name, (*METRICS, "objective")))
        return name


class Job(Section):
    """What a study and a run config have in common."""

    data: DataConfig | None = None
    problem: Named | None = Field(default=None, description="my_module:make_problem, in place of a built-in objective.")
    model: Model | None = None
    metric: Metric | None = None
    imports: Path | None = Field(default=None, description="The folder of your modules; default: the file's folder.")
    seed: int = Field(default=0, ge=0, lt=2**63)

    @property
    def supervised(self) -> bool:
        return self.problem is None and self.data is not None and self.data.name != "planted"

    @property
    def own_code(self) -> bool:
        return self.problem is not None or (self.model is not None and ":" in self.model.name)

    @model_validator(mode="before")
    @classmethod
    def _planted_is_implied(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("objective") in ("planted", {"name": "planted"}):
            return given | {"objective": None}
        return given

    @model_validator(mode="after")
    def _one_problem(self) -> Self:
        if self.data is None and self.problem is None:
            raise ValueError("data is missing; write, for example, data: {name: digits}")
        judged = self.metric and self.metric.name != "objective"
        if not self.supervised and (self.model or getattr(self, "objective", None) or judged):
            source = "a problem of your own" if self.problem else "planted data"
            raise ValueError(f"{source} brings its model, objective and metric; leave those keys out")
        return self


def default_objective(data: DataConfig | None) -> Objective:
    return Objective(name="cox" if data and data.time is not None else "auc")


class RunBudget(Section):
    samples: Count | None = Field(default=None, description="For each run; default: from the size of the data.")
    evaluations: int = Field(default=8, ge=1, le=1000)


class RunConfig(Job):
    """One run, as `msvr train` and the trainables take it."""

    objective: Objective | None = None
    solver: Settings = Settings()
    budget: RunBudget = RunBudget()
    threads: int | None = Field(default=None, ge=1, le=1024, description="CPU threads; rounding depends on them.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.solver.target and self.budget.samples:
            raise ValueError("the budget follows from solver.target; leave budget.samples out")
        if not self.solver.target and not self.budget.samples:
            raise ValueError("budget.samples is missing; write, for example, budget: {samples: 100000}")
        return self


class Budget(RunBudget):
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS, description="Default: 48, or the whole grid.")
    minutes: float | None = Field(default=None, gt=0, description="For each start of the command.")


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high})")
        if self.log and self.low <= 0:
            raise ValueError("a log range needs a low above 0")
        return self


def extremes(domain: Any) -> list[Any]:
    """A range's ends, or all the values of a choice or of a fixed setting."""
    return [domain.low, domain.high] if isinstance(domain, Range) else as_list(domain)


def _domain(value: Any) -> Any:
    if value == []:
        raise ValueError("a choice needs at least one value")
    if isinstance(value, dict) and not value.keys() & Range.model_fields.keys():
        raise ValueError("a range has low and high; an option is written with a dot, such as model.dropout")
    return Range.model_validate(value) if isinstance(value, dict) else value


class Shape(Section):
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


class Confirm(Section):
    top: int = Field(default=3, ge=1, le=100)
    seeds: Seeds = 3


class Search(Section):
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    pruner: Literal["halving", "none"] = "halving"
    pack: Annotated[int, Field(ge=1, le=MAX_PACK)] | Literal["auto"] = "auto"
    start: list[dict[str, Any]] = Field(default=[], description="Settings to try first.")
    confirm: Confirm | None = Field(default=None, description="Rerun the top few on fresh seeds to name the winner.")


class Compare(Section):
    by: Names = ["method"]
    seeds: Seeds = 5


class Resources(Section):
    cpu: float = Field(default=1, gt=0, le=1024)
    gpu: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    workers: int | None = Field(default=None, ge=1, le=10_000, description="Packs at once; default: all that fit.")
    wait_minutes: float = Field(default=15, gt=0, description="How long to wait for a node that can run a trial.")

    @field_validator("gpu")
    @classmethod
    def _at_most_one(cls, gpu: float | str) -> float | str:
        if isinstance(gpu, float) and gpu > 1:
            raise ValueError("a trial runs on one GPU at most; more GPUs run more trials at once")
        return gpu


class Study(Job):
    """A study file. Only `data` is needed."""

    objective: Annotated[list[Objective], Field(min_length=1), BeforeValidator(as_list)] | None = None
    methods: Annotated[Names, _known("method")] | None = None
    rules: Annotated[Names, _known("rule")] = ["constant", "theorem", "stagewise"]
    budget: Budget = Budget()
    space: dict[str, Annotated[Any, AfterValidator(_domain)]] = {}
    shapes: list[Shape] = Field(default=[], max_length=32, description="Score each trial across these batch shapes.")
    search: Search = Search()
    compare: Compare | None = None
    resources: Resources = Resources()
    #: What a study's folder adds to its study.yaml. It is not read, so that file can be run again.
    record: dict[str, Any] | None = Field(default=None, exclude=True)

    @property
    def objectives(self) -> list[Objective]:
        return self.objective or ([default_objective(self.data)] if self.supervised else [])

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [objective.name for objective in self.objectives]
        if len(set(names)) < len(names):
            raise ValueError("an objective is listed twice; search its options in space, as objective.NAME")
        if len(names) > 1 and self.metric and self.metric.name == "objective":
            raise ValueError("several objectives cannot be judged by their own values; choose another metric")
        if self.shapes and set(BATCH) & set(self.space):
            raise ValueError("shapes fixes the batch sizes; take them out of space")
        if len({shape.samples is None for shape in self.shapes}) > 1:
            raise ValueError("give samples for every shape or for none")
        if len({shape.label for shape in self.shapes}) < len(self.shapes):
            raise ValueError("a shape is listed twice")
        for key, domain in self.space.items():
            if key in LISTED:
                raise ValueError(f"space.{key}: list these under the top-level key {LISTED[key]}")
            if key == "objective.max_fpr":
                raise ValueError("space.objective.max_fpr: it sets how trials are judged; give it under metric")
            by_objective = self.metric and self.metric.name == "objective"
            if (
                by_objective
                and key.startswith("objective.")
                and key != "objective.sampling"
                and len(extremes(domain)) > 1
            ):
                raise ValueError(f"space.{key} changes the objective, so its value cannot judge the trials")
            for value in extremes(domain):
                self._check("space", key, value)
            if isinstance(domain, Range) and self.search.sampler == "grid":
                raise ValueError(f"space.{key}: a grid needs a list of values, not a range")
        for point in self.search.start:
            for key, value in point.items():
                self._check("search.start", key, value)
        return self

    def _check(self, section: str, key: str, value: Any) -> None:
        owner, _, option = key.partition(".")
        try:
            if key in (*SEARCHABLE, "method", "rule"):
                if value is not None or getattr(Settings, key) is not None:
                    check_setting(key, value)
            elif key == "objective":
                objective_options(str(value), {})
            elif option == "name":
                raise ValueError(f"a study has one {owner}; run one study for each, and give them all to msvr report")
            elif owner == "model" and option and self.supervised:
                model = self.model or Model(name=DEFAULT_MODEL)
                model_options(model.name, model.options | {option: value})
            elif owner == "objective" and option and self.supervised:
                takers = [o for o in self.objectives if option in OBJECTIVES[o.name].options]
                for objective in takers or self.objectives:
                    objective_options(objective.name, objective.options | {option: value})
            elif owner != "problem" or not option or self.problem is None:
                raise ValueError(unknown("key", key, SEARCHABLE))
        except ValueError as error:
            raise ValueError(f"{section}.{key}: {error}") from None

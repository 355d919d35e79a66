"""The study file: a job, and a search over its settings."""

import itertools
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from msvr.algorithms.errors import unknown
from msvr.algorithms.models import model_options
from msvr.algorithms.objectives import OBJECTIVES, objective_named, objective_options
from msvr.algorithms.options import fill_options
from msvr.algorithms.own.names import is_own
from msvr.algorithms.parts.kinds import PART_KINDS
from msvr.algorithms.scoring import METRICS
from msvr.algorithms.settings import Reference, Settings, check_setting

from . import exported, function_study, functions
from .differences import flattened
from .domains import Range, as_domain, as_list, extremes
from .job import Job, Objective, Section, default_objective
from .nested import NestedSpace
from .run import BATCH, MAX_EVALUATIONS, Keep, Length, Shape
from .rungs import FEWEST_FULL_RUNS, SIZES, Ladder, solver_changes
from .scaling import AXES

MAX_TRIALS = 100_000
MAX_PACK = 1024
MAX_PROCESSES = 1024
MAX_EARLIER = 20
#: As `budget.evaluations` of the user's own code, this sets no limit.
UNLIMITED = 10**9
SAMPLERS = ("tpe", "gp", "random", "grid")
#: The solver's settings that `space` may hold. A part's options stand there as method.NAME, and so on.
SEARCHABLE = tuple(
    field.name
    for field in fields(Settings)
    if field.name not in ("method", "rule", "target", "reference", "changes") and not field.name.endswith("_options")
)
#: The keys that have a list of their own in a study file.
LISTED = {"objective": "objective", "method": "methods", "rule": "rules"}


def _known(kind: str) -> AfterValidator:
    def check(names: list[str]) -> list[str]:
        for name in names:
            check_setting(kind, name)
        return list(dict.fromkeys(names))

    return AfterValidator(check)


def _check_reference(given: Any) -> None:
    try:
        Reference(**given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"search.start: a config's solver.reference is wrong: {error}") from None


def _domain_of_our_solver(given: Any, info: ValidationInfo) -> Any:
    return given if functions.has_own_training(info.data) else as_domain(given)


Names = Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)]
Seeds = Annotated[int, Field(ge=2, le=1000)]


class Budget(Length):
    evaluations: int = Field(default=Length().evaluations, ge=1, le=UNLIMITED)
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS, description="Default: 48, or the whole grid.")
    minutes: float | None = Field(default=None, gt=0, description="For each start of the command.")
    trial_minutes: float | None = Field(default=None, gt=0, description="A trial that takes longer fails.")
    full_runs: float | None = Field(
        default=None, gt=0, le=10_000, description="What a ladder may cost in all; default: 3."
    )
    cost: dict[str, Annotated[float, Field(ge=-8, le=8)]] | None = Field(
        default=None, min_length=1, description="The power of each size in a run's cost; default: it is measured."
    )
    forecast_only: bool = Field(default=False, description="End a ladder before it runs the full size.")

    @field_validator("cost", mode="before")
    @classmethod
    def _with_dotted_keys(cls, cost: Any) -> Any:
        return dict(flattened(cost)) if isinstance(cost, dict) else cost


class Confirm(Section):
    top: int = Field(default=3, ge=1, le=100)
    seeds: Seeds = 3


class Search(Section):
    sampler: Annotated[str, BeforeValidator(functions.sampler_name)] = "tpe"
    pruner: Literal["halving", "none"] = "halving"
    pack: Annotated[int, Field(ge=1, le=MAX_PACK)] | Literal["auto"] = "auto"
    keep: Keep | None = Field(default=None, description="Default: best for a held-out metric, else last.")
    start: Annotated[list[dict[str, Any]], BeforeValidator(as_list)] = Field(
        default=[], description="Settings or run configs to try first."
    )
    learn_from: list[str] = Field(
        default=[], max_length=MAX_EARLIER, description="Earlier studies, whose best settings are tried first."
    )
    confirm: Confirm | None = Field(default=None, description="Rerun the top few on fresh seeds to name the winner.")

    @field_validator("sampler")
    @classmethod
    def _known_sampler(cls, name: str) -> str:
        if name not in SAMPLERS and not name.startswith(f"{functions.MAIN}:"):
            raise ValueError(unknown("sampler", name, SAMPLERS))
        return name

    @field_validator("learn_from", mode="before")
    @classmethod
    def _as_texts(cls, given: Any) -> Any:
        return [str(each) if isinstance(each, Path) else each for each in as_list(given)]

    @model_validator(mode="after")
    def _grid_learns_nothing(self) -> Self:
        if self.learn_from and self.is_grid:
            raise ValueError("a grid runs every point, so it has nothing to learn; leave learn_from out")
        return self

    @property
    def is_grid(self) -> bool:
        return self.sampler == "grid"

    @property
    def chosen_keys(self) -> set[str]:
        """The settings that the user wrote by hand under `start`. An exported config has all, so it is left out."""
        return {key for start in self.start if not exported.is_exported(start) for key in start}


class Compare(Section):
    by: Names = ["method"]
    seeds: Seeds = 5


class Resources(Section):
    cpu: float = Field(default=1, gt=0, le=1024)
    gpu: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    processes: int = Field(default=1, ge=1, le=MAX_PROCESSES, description="For each trial; each has `cpu` and `gpu`.")
    workers: int | None = Field(default=None, ge=1, le=10_000, description="Packs at once; default: all that fit.")
    wait_minutes: float = Field(default=15, gt=0, description="How long to wait for a node, or for a process.")

    @field_validator("gpu")
    @classmethod
    def _share_or_whole(cls, gpu: float | str) -> float | str:
        if isinstance(gpu, float) and gpu > 1 and not gpu.is_integer():
            raise ValueError("give a share of one GPU, or a whole number of them")
        return gpu

    @model_validator(mode="after")
    def _whole_gpus(self) -> Self:
        if self.processes > 1 and self.gpu not in ("auto", 0, 1):
            raise ValueError("NCCL cannot put two processes of a trial on one GPU; with processes, set gpu to 0 or 1")
        return self


class Study(Job):
    """A study file. Only `data` is needed."""

    function: str | None = Field(default=None, description="my_module:train, a function that trains by itself.")
    command: str | list[str] | None = Field(default=None, description="Or a program: python train.py --lr {lr}.")
    same_scores: bool = Field(default=False, description="An edit of that code leaves earlier scores comparable.")
    objective: Annotated[list[Objective], Field(min_length=1), BeforeValidator(as_list)] | None = None
    methods: Annotated[Names, _known("method")] | None = None
    #: A model on data has other default rules; see workloads/solver/defaults.py.
    rules: Annotated[Names, _known("rule")] = ["constant", "theorem", "stagewise"]
    budget: Budget = Budget()
    space: dict[str, Annotated[Any, AfterValidator(_domain_of_our_solver)]] = {}
    shapes: list[Shape] = Field(default=[], max_length=32, description="Score each trial across these batch shapes.")
    ladder: Ladder | None = Field(
        default=None, description="Tune cheaper stand-ins first: auto, their rungs, or shrink."
    )
    search: Search = Search()
    compare: Compare | None = None
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _without_record(cls, given: Any) -> Any:
        """Drop what a folder adds to its study.yaml, so that this file can be run like any other."""
        return {key: value for key, value in given.items() if key != "record"} if isinstance(given, dict) else given

    @field_validator("ladder")
    @classmethod
    def _with_dotted_keys(cls, ladder: Any, info: ValidationInfo) -> Any:
        if not isinstance(ladder, list):
            return ladder
        own_training = functions.has_own_training(info.data)
        return [dict(flattened(rung)) if own_training else solver_changes(rung) for rung in ladder]

    @field_validator("search")
    @classmethod
    def _starts_as_settings(cls, search: Search, info: ValidationInfo) -> Search:
        if functions.has_own_training(info.data) or not any(map(exported.is_run_config, search.start)):
            return search
        starts = [exported.settings_of(each) if exported.is_run_config(each) else each for each in search.start]
        return search.model_copy(update={"start": starts})

    @property
    def own_training(self) -> bool:
        """Whether the user's function or command trains, and not our solver."""
        return bool(self.function or self.command)

    @property
    def objectives(self) -> list[Objective]:
        """The objectives to search over. By default they are the one that fits the metric, and ordinary training.

        Once the data is read, ordinary training may turn out to be softmax in place of cross-entropy.
        """
        if self.objective or not self.supervised:
            return self.objective or []
        usual, metric = default_objective(self.data), self.metric
        has_baseline = "time" not in METRICS[OBJECTIVES[usual.name].metric].needs
        if not has_baseline or (metric and metric.name == "objective"):
            return [usual]
        fitting = METRICS[metric.name].objective if metric and metric.name in METRICS else usual.name
        if metric and fitting != usual.name and not self._written_for_auc(fitting):
            options = metric.model_dump(include=set(OBJECTIVES[fitting].options), exclude_none=True)
            usual = Objective.model_validate({"name": fitting, **options})
        # A batch shape belongs to one objective. And where methods or rules are compared, a baseline that all of
        # them shared would hide their differences.
        if self.shapes or (self.compare and "objective" not in self.compare.by):
            return [usual]
        return [usual, Objective(name="infonce" if self.paired else "cross-entropy")]

    @property
    def own_names(self) -> list[str]:
        return [self.function] if self.function else [] if self.command else super().own_names

    @property
    def own_parts(self) -> list[str]:
        return [] if self.own_training else super().own_parts

    def part_names(self, kind: str) -> list[str]:
        """Return the methods, rules or updates that the study names."""
        listed = {"method": self.methods or [], "rule": self.rules, "update": as_list(self.space.get("update", []))}
        return list(dict.fromkeys([*listed[kind], *(start[kind] for start in self.search.start if kind in start)]))

    def _written_for_auc(self, fitting: str) -> bool:
        """Tell whether the study has settings that suit `auc`, and that the `fitting` objective might refuse.

        B1 is one of them for `group-dro`, since its groups can be fewer than the tasks.
        """
        keys = {*self.space, *self.search.chosen_keys}
        own = {f"objective.{name}" for name in OBJECTIVES[fitting].options}
        foreign = any(key.startswith("objective.") for key in keys - own)
        return foreign or (fitting == "group-dro" and bool(self.shapes or BATCH[0] in keys))

    def _check_job(self) -> None:
        domains = list(self.space.items())
        if self.own_training:
            domains = [(setting.key, setting.domain) for setting in NestedSpace(self.space).settings]
        for key, domain in domains:
            if isinstance(domain, Range) and not domain.step and self.search.is_grid:
                raise ValueError(f"space.{key}: a grid needs a list of values, not a range")
        if self.own_training:
            self._check_function()
        else:
            super()._check_job()
            self._check_search()
            self._check_length()
            self._check_solver_rungs()
        self._check_ladder()

    def _check_function(self) -> None:
        given = self.model_dump(exclude_defaults=True, warnings=False)
        inner = (f"{section}.{key}" for section in ("budget", "search", "resources") for key in given.get(section, ()))
        function_study.check(self.model_dump(warnings=False), {*given, *inner})
        self.check_values(own_parts=False)

    def _check_search(self) -> None:
        if self.budget.evaluations > MAX_EVALUATIONS:
            raise ValueError(f"budget.evaluations: must be at most {MAX_EVALUATIONS}, not {self.budget.evaluations}")
        if self.resources.gpu != "auto" and self.resources.gpu > 1:
            raise ValueError("resources.gpu: a process has one GPU at most; resources.processes gives a trial several")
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
            owner, _, option = key.partition(".")
            incidental = any(option in entry.incidental for entry in OBJECTIVES.values())
            if by_objective and owner == "objective" and not incidental and len(extremes(domain)) > 1:
                raise ValueError(f"space.{key} changes the objective, so its value cannot judge the trials")
        self.check_values(own_parts=False)

    def _check_length(self) -> None:
        for key in self.budget.length.keys() - {"samples"}:
            if self.ladder or any(shape.samples for shape in self.shapes):
                sized = "a ladder's rungs" if self.ladder else "these shapes"
                raise ValueError(f"{sized} are sized in samples; give budget.samples in place of budget.{key}")
        if self.budget.seconds and (self.search.pack not in ("auto", 1) or self.resources.processes > 1):
            raise ValueError("budget.seconds times each trial alone; leave search.pack and resources.processes out")

    def _check_ladder(self) -> None:
        budget = self.budget
        for key in ("full_runs", "cost", "forecast_only"):
            if getattr(budget, key) and not self.ladder:
                raise ValueError(f"budget.{key} is for a ladder; add ladder: auto, or use budget.trials")
        if (budget.full_runs or FEWEST_FULL_RUNS) < FEWEST_FULL_RUNS and not budget.forecast_only:
            raise ValueError(
                f"budget.full_runs: must be at least {FEWEST_FULL_RUNS}, for the stand-ins and one run of the full "
                "size; budget.forecast_only leaves that run out"
            )
        for key, given in {
            "compare": self.compare,
            "shapes": self.shapes,
            "search.confirm": self.search.confirm,
        }.items():
            if self.ladder and given:
                raise ValueError(
                    f"{key} needs many runs of the full size, which a ladder avoids; leave one of them out"
                )

    def _check_solver_rungs(self) -> None:
        if stray := [axis for axis in self.budget.cost or () if axis not in AXES]:
            raise ValueError(f"budget.cost: {unknown('size', stray[0], AXES)}")
        for number, rung in enumerate(self.ladder if isinstance(self.ladder, list) else ()):
            for key in rung.keys() - SIZES:
                try:
                    self._check(key, rung[key])
                except ValueError as error:
                    raise ValueError(f"rung {number} of the ladder, {key}: {error}") from None

    def check_values(self, *, own_parts: bool) -> None:
        """Check the values in `space` and `search.start`. Set `own_parts` once the user's parts are imported."""
        if self.own_training:
            function_study.check_values(self.space, self.search.start)
            return
        values = [("space", key, value) for key, domain in self.space.items() for value in extremes(domain)]
        for start in self.search.start:
            # A run config may be another model's, so its options are checked against the space alone.
            keys = [key for key in start if key in (*SEARCHABLE, *LISTED) or not exported.is_exported(start)]
            values += [("search.start", key, start[key]) for key in keys]
            if start.get(exported.REFERENCE) is not None:
                _check_reference(start[exported.REFERENCE])
        checks_options = own_parts or not self.own_parts
        for section, key, value in values:
            owner, _, option = key.partition(".")
            try:
                if option and option != "name" and (owner in PART_KINDS or (owner == "objective" and self.supervised)):
                    if checks_options:
                        self._check_option(owner, option, value)
                else:
                    self._check(key, value)
            except ValueError as error:
                raise ValueError(f"{section}.{key}: {error}") from None
        if checks_options:
            self._check_objective_corners()

    def _check_objective_corners(self) -> None:
        """An objective's options limit one another, so they are checked together, at every corner."""
        for objective in self.objectives:
            ends: dict[str, Any] = {}
            for name, given in objective_options(objective.name, objective.options).items():
                values = extremes(self.space.get(f"objective.{name}", [given]))
                ends[name] = (min(values), max(values)) if len(values) > 1 else values
            for corner in itertools.product(*ends.values()):
                try:
                    objective_options(objective.name, dict(zip(ends, corner, strict=True)))
                except ValueError as error:
                    raise ValueError(f"space: {error}") from None

    def _check_option(self, owner: str, option: str, value: Any) -> None:
        """Check a value against each objective, method, rule or update that has this option. There must be one."""
        if owner == "objective":
            known = {each.name: objective_named(each.name).options for each in self.objectives}
        else:
            known = {name: PART_KINDS[owner].options(name) for name in self.part_names(owner) if is_own(name)}
        if not known:
            raise ValueError(f"this study names no {owner} of your own, and only one of your own has options")
        takers = {name: options for name, options in known.items() if option in options}
        for name, options in (takers or known).items():
            fill_options(name, options, {option: value})

    def _check(self, key: str, value: Any) -> None:
        owner, _, option = key.partition(".")
        if key in (*SEARCHABLE, "method", "rule"):
            if value is not None or getattr(Settings, key) is not None:
                check_setting(key, value)
        elif key == "objective":
            Objective._checked(str(value), {})
        elif option == "name":
            raise ValueError(f"a study has one {owner}; run one study for each, and give them all to msvr report")
        elif owner == "model" and option and self.supervised:
            model = self.network
            model_options(model.name, model.options | {option: value})
        elif owner != "problem" or not option or self.problem is None:
            raise ValueError(unknown("key", key, SEARCHABLE))

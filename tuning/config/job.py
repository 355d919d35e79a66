"""What a study and a run config have in common: the data, the model, the objective and the metric."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from msvr.algorithms.errors import unknown
from msvr.algorithms.models import MODELS, PAIRED, model_options
from msvr.algorithms.objectives import OBJECTIVES, objective_options
from msvr.algorithms.options import fill_options
from msvr.algorithms.own.names import is_own
from msvr.algorithms.scoring import METRICS
from msvr.datasets.spec import DataConfig, format_of, is_image_folder

from . import functions

DEFAULT_MODEL = "mlp"
#: As `model.prompt`, this stands for the encoder's default prompt, where a side of pairs would get another.
DEFAULT_PROMPT = "<default>"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Named(BaseModel):
    """A name and its options, written `mlp` or `{name: mlp, hidden: [64]}`."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str

    @model_validator(mode="wrap")
    @classmethod
    def _fill(cls, given: Any, build: Callable[[Any], Self]) -> Self:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("name"), str):
            return build(given)
        options = {key: value for key, value in given.items() if key != "name"}
        named = build({"name": given["name"], **cls._checked(given["name"], options)})
        named.model_fields_set.intersection_update(given)  # a study may search the options that were left out
        return named

    @property
    def as_given(self) -> dict[str, Any]:
        return {key: value for key, value in self.model_dump(mode="json").items() if key in self.model_fields_set}

    @staticmethod
    def _checked(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        if ":" not in name:
            raise ValueError(f"write your own as my_module:make_problem, not {name!r}")
        return dict(given)

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Objective(Named):
    """The options of the user's own are checked when it is imported."""

    @staticmethod
    def _checked(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        return dict(given) if is_own(name) else objective_options(name, given)


class Model(Named):
    _checked = staticmethod(model_options)


class Metric(Section):
    """What judges a run. "objective" is F on the training rows, and "module:function" the user's own."""

    name: str
    max_fpr: float | None = Field(default=None, gt=0, le=1)
    k: int | None = Field(default=None, ge=1, le=10_000, description="For ndcg and recall; default: 10.")
    mode: Literal["min", "max"] | None = Field(default=None, description="Your own metric needs it: which is better.")
    pattern: str | None = Field(
        default=None, exclude_if=lambda text: text is None, description="For a command: finds it in a line of output."
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    def check_is_ours(self) -> None:
        """For all but a number that the user's training function yields, which may have any name."""
        if self.name not in (*METRICS, "objective") and ":" not in self.name:
            raise ValueError(f"metric.name: {unknown('metric', self.name, (*METRICS, 'objective'))}")
        if self.pattern is not None:
            raise ValueError("metric.pattern finds the metric in the output of a command, and this study has none")
        if self.mode and ":" not in self.name:
            raise ValueError(f"metric: mode is for a metric of your own, my_module:function; {self.name} has its own")

    @model_validator(mode="after")
    def _takes_k(self) -> Self:
        if self.k and self.name not in (takers := [name for name, entry in METRICS.items() if "k" in entry.options]):
            raise ValueError(f"k is for {' and '.join(takers)}, not for {self.name}")
        return self


class Job(Section):
    """What is trained, and what judges it."""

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
    def paired(self) -> bool:
        return self.supervised and self.data is not None and bool(self.data.pairs)

    @property
    def second_model(self) -> Model | None:
        """For pairs: the second side's tower, if it is named."""
        second = self.model.options.get("second") if self.model and self.paired else None
        return None if second is None else Model.model_validate(second)

    @property
    def own_code(self) -> bool:
        return bool(self.own_names)

    @property
    def own_names(self) -> list[str]:
        """Each "module:function" that the job names."""
        parts = (self.model, self.second_model, self.problem, self.metric)
        names = [each.name for each in parts if each and ":" in each.name]
        return [*names, *([self.data.dataset] if self.data and self.data.dataset else []), *self.own_parts]

    @property
    def own_parts(self) -> list[str]:
        """Those of `own_names` that are methods, updates, rules or objectives. Only training needs them."""
        keys = {"objective", "methods", "rules", "space", "search", "solver"}
        return functions.names_in(self.model_dump(include=keys, warnings=False))

    @property
    def network(self) -> Model:
        """`model`, or the default for this data."""
        data = self.data
        if self.model is None and data and (data.text is not None or (data.pairs and not _is_arrays(data))):
            return Model(name="bag-of-words")
        if self.model is None and data and (data.image is not None or is_image_folder(data.path, data.format)):
            return Model(name="cnn")
        return self.model or Model(name=DEFAULT_MODEL)

    @model_validator(mode="before")
    @classmethod
    def _functions_get_names(cls, given: Any) -> Any:
        return functions.with_names(given) if isinstance(given, dict) else given

    @model_validator(mode="before")
    @classmethod
    def _planted_is_implied(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("objective") in ("planted", {"name": "planted"}):
            return given | {"objective": None}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_job()
        return self

    def _check_job(self) -> None:
        if self.metric:
            self.metric.check_is_ours()
        self._check_one_problem()
        self._check_pairs()

    def _check_one_problem(self) -> None:
        if self.data is None and self.problem is None:
            raise ValueError("data is missing; write, for example, data: {name: digits}")
        judged = self.metric and self.metric.name != "objective"
        if not self.supervised and (self.model or getattr(self, "objective", None) or judged):
            source = "a problem of your own" if self.problem else "planted data"
            raise ValueError(f"{source} brings its model, objective and metric; leave those keys out")

    def _check_pairs(self) -> None:
        objectives = getattr(self, "objective", None) or []
        names = [each.name for each in (objectives if isinstance(objectives, list) else [objectives])]
        needs = [(name, OBJECTIVES[name].metric) for name in names if name in OBJECTIVES]
        needs += [(self.metric.name, self.metric.name)] if self.metric and self.metric.name in METRICS else []
        for name, metric in needs:
            if ("sides" in METRICS[metric].needs) != self.paired:
                way_out = (
                    "pairs take contrastive or infonce, judged by ndcg or recall" if self.paired else "set data.pairs"
                )
                raise ValueError(f"{name} does not go with this data; {way_out}")
        if (
            self.model
            and self.model.name in MODELS
            and not self.paired
            and (stray := PAIRED.keys() & self.model.options)
        ):
            raise ValueError(f"model.{min(stray)} is for pairs; see data.pairs")
        if self.paired and self.model:
            fill_options("model", PAIRED, {key: value for key, value in self.model.options.items() if key in PAIRED})
            if self.second_model and (self.model.options.get("shared") or PAIRED.keys() & self.second_model.options):
                raise ValueError("model.second is a plain model, and a tower of its own, so it cannot be shared")


def _is_arrays(data: DataConfig) -> bool:
    return data.path is not None and (data.format or format_of(data.path)) == "npz"


def default_objective(data: DataConfig | None) -> Objective:
    return Objective(name="contrastive" if data and data.pairs else "cox" if data and data.time is not None else "auc")

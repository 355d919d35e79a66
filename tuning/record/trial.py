"""A trial, as the journal holds it and the record shows it."""

from dataclasses import dataclass, field
from typing import Any, Literal

#: The `stage` of an evaluation during a warm start.
WARM_STAGE = -1


def in_warm_start(evaluation: dict[str, Any]) -> bool:
    """Tell whether an evaluation came during a warm start. The first shape decides, since its model is kept."""
    return bool(evaluation["rows"][0].get("stage") == WARM_STAGE)


def as_exported(config: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    """Turn a worker's config into the user's: a run config for our solver, and otherwise the config of their code."""
    return config if "solver" in config else dict(config.get("settings", point)) | {"seed": config["seed"]}


@dataclass
class Trial:
    """A trial of the search, a rerun of one on another seed, or a probe."""

    #: The journal's own number, which no other trial or rerun has.
    id: int
    number: int
    arm: str
    pack: int
    point: dict[str, Any]
    config: dict[str, Any]
    #: Whether a "min" or a "max" of the value is better.
    mode: str
    #: A "rerun" repeats the trial of its number. A "probe" only times the work: it has no number, and is in no table.
    role: Literal["search", "rerun", "probe"] = "search"
    #: Where its settings came from, if not from the sampler: "start", "enqueued" or "learnt".
    origin: str | None = None
    #: In a ladder, counted from the smallest.
    rung: int | None = None
    #: For a ladder's first run of the full size, what was forecast before it began.
    forecast: dict[str, Any] | None = None
    #: Each has `value`, `rows` for steps.parquet, where and when it ran, and its share of the `busy` seconds and of the
    #: processor's `cpu_seconds`.
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    #: The numbers of the evaluations that were taken back, since it went back to a checkpoint or began again.
    withdrawn: list[int] = field(default_factory=list)
    state: str = "running"
    error: str | None = None
    test: float | None = None
    #: The test score on each bootstrap resample of the rows.
    resamples: list[float] = field(default_factory=list)
    stage_ends: list[int] = field(default_factory=list)
    first_rates: list[float] = field(default_factory=list)

    def kept(self, done: int | None = None) -> dict[str, Any]:
        """Return the evaluation that counts, among the first `done`: the last, or under `keep: best` the best."""
        return self._counted(self.evaluations[:done])

    def _counted(self, so_far: list[dict[str, Any]]) -> dict[str, Any]:
        if self.config["budget"].get("keep") != "best" or so_far[-1]["value"] is None:
            return so_far[-1]
        return (max if self.mode == "max" else min)(so_far, key=lambda evaluation: evaluation["value"])

    @property
    def value(self) -> float | None:
        return self.kept()["value"] if self.evaluations and self.state != "failed" else None

    @property
    def called_with(self) -> dict[str, Any]:
        """Its settings by their dotted keys, and its seed."""
        return self.point | {"seed": self.config["seed"]}

    @property
    def exported(self) -> dict[str, Any]:
        """What the user needs to repeat it. A budget in passes or in seconds becomes the samples that it bought."""
        if not (self.evaluations and (samples := self.evaluations[-1]["rows"][0].get("bought_samples"))):
            return as_exported(self.config, self.point)
        others = {key: value for key, value in self.config["budget"].items() if key not in ("passes", "seconds")}
        return self.config | {"budget": {"samples": samples, **others}}

    @property
    def folder(self) -> str:
        """Where the user's code has its log and its files, within the study's folder."""
        return f"trials/{self.number}" + (f"-seed{self.config['seed']}" if self.role == "rerun" else "")

    def run_name(self, *keys: str) -> str:
        """Name its run in TensorBoard, by its rung, the settings with these keys, its number and a rerun's seed."""
        rung = [] if self.rung is None else [f"rung{self.rung}"]
        settings = [self.point[key].replace(":", ".") for key in keys if key in self.point]  # Windows allows no colon
        seed = [f"seed{self.config['seed']}"] if self.role == "rerun" else []
        return "-".join([*rung, *settings, f"{self.number:04d}", *seed])

    @property
    def busy(self) -> float:
        """Its share of the seconds for which its workers were busy."""
        return float(sum(evaluation["busy"] for evaluation in self.evaluations))

    @property
    def kept_warm_start(self) -> bool:
        """Whether its value and its model come from before its own objective and method began."""
        return self.value is not None and in_warm_start(self.kept())

    @property
    def warm_objective(self) -> str:
        return "softmax" if self.config.get("model", {}).get("class_odds") else "cross-entropy"

    @property
    def earned_by(self) -> str | None:
        """The objective whose training gave its value. None for a problem that brings its own."""
        return self.warm_objective if self.kept_warm_start else self.point.get("objective")

    @property
    def own_value(self) -> float | None:
        """Its value among the evaluations after its warm start. It is None if the trial ended before any."""
        own = [evaluation for evaluation in self.evaluations if not in_warm_start(evaluation)]
        return self._counted(own)["value"] if own and self.value is not None else None

"""A trial, as the journal holds it and the record shows it."""

from dataclasses import dataclass, field
from typing import Any

#: The `stage` of an evaluation during a warm start.
WARM_STAGE = -1
#: The number of the short run with which a ladder times the full size. It stands in the journal, and in no result.
PROBE = -1


def in_warm_start(evaluation: dict[str, Any]) -> bool:
    """At the first shape, which is the one whose model is kept."""
    return bool(evaluation["rows"][0].get("stage") == WARM_STAGE)


@dataclass
class Trial:
    """A trial of the search, or a rerun of one on another seed."""

    #: The journal's own number, which no other trial or rerun has.
    id: int
    number: int
    arm: str
    pack: int
    point: dict[str, Any]
    config: dict[str, Any]
    #: Whether a "min" or a "max" of the value is better.
    mode: str
    rerun: bool = False
    #: Where its settings came from, if not from the sampler: "start", "enqueued" or "learnt".
    origin: str | None = None
    #: In a ladder, counted from the smallest.
    rung: int | None = None
    #: Each has `value`, `rows` for steps.parquet, where and when it ran, and its share of the `busy` seconds.
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    state: str = "running"
    error: str | None = None
    test: float | None = None
    #: The test score on each bootstrap resample of the rows.
    resamples: list[float] = field(default_factory=list)
    stage_ends: list[int] = field(default_factory=list)
    first_rates: list[float] = field(default_factory=list)

    def kept(self, done: int | None = None) -> dict[str, Any]:
        """The evaluation that counts, among the first `done`: the last, or under `keep: best` the best."""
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
        """What the user's training function gets as its config."""
        return self.point | {"seed": self.config["seed"]}

    @property
    def busy(self) -> float:
        """Its share of its workers' seconds. A journal from before format 3 has none."""
        return float(sum(evaluation.get("busy", 0) for evaluation in self.evaluations))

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
        """As `value`, among the evaluations after its warm start. None if it ended before any."""
        own = [evaluation for evaluation in self.evaluations if not in_warm_start(evaluation)]
        return self._counted(own)["value"] if own and self.value is not None else None

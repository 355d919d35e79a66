"""A trial, as the journal holds it and the record shows it."""

from dataclasses import dataclass, field
from typing import Any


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
    #: Each has `value`, `rows` for steps.parquet, and where and when it ran.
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
        so_far = self.evaluations[:done]
        if self.config["budget"].get("keep") != "best" or so_far[-1]["value"] is None:
            return so_far[-1]
        return (max if self.mode == "max" else min)(so_far, key=lambda evaluation: evaluation["value"])

    @property
    def value(self) -> float | None:
        return self.kept()["value"] if self.evaluations and self.state != "failed" else None

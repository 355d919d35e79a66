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
    rerun: bool = False
    #: Each has `value`, `rows` for steps.parquet, and where and when it ran.
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    state: str = "running"
    error: str | None = None
    test: float | None = None
    stage_ends: list[int] = field(default_factory=list)

    @property
    def value(self) -> float | None:
        return self.evaluations[-1]["value"] if self.evaluations and self.state != "failed" else None

"""A study's record in memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .pictures import Picture

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Record:
    """The files of a study's folder, with its tables as data frames."""

    name: str
    study: dict[str, Any]
    summary: dict[str, Any]
    trials: "pd.DataFrame"
    steps: "pd.DataFrame"
    #: Reruns on fresh seeds; empty if there were none.
    seeds: "pd.DataFrame"
    #: What the problem has drawn of the kept model. Each has a `title`, and the bytes of a `png`.
    pictures: Sequence[Picture] = ()

    @property
    def has_solver(self) -> bool:
        """Whether it trained with our solver, and so has methods, rates and batches. Others have only settings."""
        return bool(self.study["record"]["workload"] == "solver")


def rates_that_ran(trial: Mapping[str, Any]) -> dict[str, float | None]:
    """Return a trial's η, α and β at its first step. A rate that the trial does not have is None."""

    def is_known(value: Any) -> bool:
        return value is not None and not math.isnan(value)

    firsts = {name: trial.get(f"first_{name}") for name in ("lr", "alpha", "beta")}
    return {name: first if is_known(first) and is_known(trial.get(name)) else None for name, first in firsts.items()}

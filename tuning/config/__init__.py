"""The study file and the run config. Importing this package imports neither torch nor Ray."""

from .domains import Range, as_list, extremes
from .job import DEFAULT_MODEL, Job, Metric, Model, Named, Objective, Section, default_objective
from .run import BATCH, Batch, Count, RunBudget, RunConfig, Shape
from .study import (
    LISTED,
    MAX_PACK,
    MAX_TRIALS,
    SEARCHABLE,
    Budget,
    Compare,
    Confirm,
    Names,
    Resources,
    Search,
    Seeds,
    Study,
)

__all__ = [
    "BATCH",
    "DEFAULT_MODEL",
    "LISTED",
    "MAX_PACK",
    "MAX_TRIALS",
    "SEARCHABLE",
    "Batch",
    "Budget",
    "Compare",
    "Confirm",
    "Count",
    "Job",
    "Metric",
    "Model",
    "Named",
    "Names",
    "Objective",
    "Range",
    "Resources",
    "RunBudget",
    "RunConfig",
    "Search",
    "Section",
    "Seeds",
    "Shape",
    "Study",
    "as_list",
    "default_objective",
    "extremes",
]

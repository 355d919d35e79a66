"""A point of a study's space, and the job that it stands for."""

from pathlib import Path
from typing import Any

from msvr.algorithms.objectives import objective_named
from msvr.algorithms.parts.kinds import PART_KINDS

from ...config import Metric, Objective, Study, as_list
from ...errors import InputError
from ...search.space import Point
from ...training.inputs import Inputs
from ...training.problems import has_one_class_a_row
from ...training.stored_model import read_card
from ...training.towers import first_model
from . import defaults


def with_numbers(study: Study) -> Study:
    """Fill in `data.numbers`, before the data is read.

    Bins are for the built-in MLP: a linear model should stay linear, and a user's own may count on its columns.
    Saved weights expect the scaling that they were trained with.
    """
    data, model = study.data, study.network
    if not study.supervised or not data or data.numbers or not data.has_columns:
        return study
    saved = as_list(study.space.get("model.weights", model.options["weights"]))[0]
    numbers = _numbers_of(Path(saved)) if saved else "auto" if model.name == "mlp" else "robust"
    return study.model_copy(update={"data": data.model_copy(update={"numbers": numbers})})


def _numbers_of(weights: Path) -> str:
    """Return the scaling that weights were trained with, if a model.json of ours lies beside them."""
    try:
        return str(read_card(weights if weights.is_dir() else weights.parent)["preprocessing"]["numbers"])
    except (InputError, KeyError):
        return "standard"


def with_job_filled(study: Study, inputs: Inputs) -> Study:
    """Fill in the defaults that need no problem built. All objectives are judged by the first one's metric."""
    if not study.supervised:
        return study
    rules = defaults.rules(study, defaults.RULES_ON_PAIRS if study.paired else defaults.RULES_ON_DATA)
    study = study.model_copy(update={"rules": rules, "space": defaults.options(study) | study.space})
    if study.data and study.data.numbers not in (None, "raw") and inputs.dataset:
        numbers = inputs.dataset.preprocessing.get("numbers")
        study = study.model_copy(update={"data": study.data.model_copy(update={"numbers": numbers})})
    metric = study.metric or Metric(name=objective_named(study.objectives[0].name).metric)
    if metric.name == "pauc" and metric.max_fpr is None:
        limits = [o.options["max_fpr"] for o in study.objectives if o.name == "pauc"]
        if limits and len(study.objectives) > 1:  # the others must be judged at the same limit
            metric = Metric(name="pauc", max_fpr=limits[0])
    model = first_model(study, inputs) if study.paired else study.network
    return study.model_copy(update={"objective": _objectives(study, inputs), "model": model, "metric": metric})


def ordinary_on_labels(inputs: Inputs) -> str:
    """Name the objective of ordinary training for this data, which is its baseline and its warm start."""
    on_classes = inputs.dataset is not None and has_one_class_a_row(inputs.dataset)
    return "softmax" if on_classes else "cross-entropy"


def _objectives(study: Study, inputs: Inputs) -> list[Objective]:
    """Return the objectives. The default baseline suits the labels, unless `search.start` names cross-entropy."""
    if study.objective or any(start.get("objective") == "cross-entropy" for start in study.search.start):
        return study.objectives
    ordinary = Objective(name=ordinary_on_labels(inputs))
    return [ordinary if each.name == "cross-entropy" else each for each in study.objectives]


def job_at(study: Study, point: Point) -> dict[str, Any]:
    """Return the keys of a run config that say what is trained, with the point's options put in."""
    job = study.model_dump(mode="json", include={"problem", "model", "metric", "imports"}, exclude_none=True)
    if study.data:
        job = {"data": study.data.model_dump(mode="json", exclude_defaults=True)} | job
    for objective in study.objectives:
        if objective.name == point.get("objective"):
            job["objective"] = objective.model_dump(mode="json")
    for key, value in point.items():
        owner, _, option = key.partition(".")
        if not option or owner in PART_KINDS:
            continue
        if owner != "objective" or option in objective_named(job[owner]["name"]).options:
            job[owner][option] = value
    return job | {"seed": study.seed}

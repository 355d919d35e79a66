"""A point of a study's space, and the job that it stands for."""

from typing import Any

from msvr.algorithms.objectives import OBJECTIVES

from ..config import Metric, Study
from ..training.inputs import Inputs
from ..training.towers import first_model

#: A trial's settings by their plain names: method, rule, lr, model.hidden and so on.
Point = dict[str, Any]


def with_job_filled(study: Study, inputs: Inputs) -> Study:
    """Fill in the objective, the model and the metric. All objectives are judged by the first one's."""
    if not study.supervised:
        return study
    metric = study.metric or Metric(name=OBJECTIVES[study.objectives[0].name].metric)
    if metric.name == "pauc" and metric.max_fpr is None:
        limits = [o.options["max_fpr"] for o in study.objectives if o.name == "pauc"]
        if limits and len(study.objectives) > 1:  # the others must be judged at the same limit
            metric = Metric(name="pauc", max_fpr=limits[0])
    model = first_model(study, inputs) if study.paired else study.network
    filled = {"objective": study.objectives, "model": model, "metric": metric}
    return study.model_copy(update=filled)


def job_at(study: Study, point: Point) -> dict[str, Any]:
    """The keys of a run config that say what is trained, with the point's options put in."""
    job = study.model_dump(mode="json", include={"problem", "model", "metric", "imports"}, exclude_none=True)
    if study.data:
        job = {"data": study.data.model_dump(mode="json", exclude_defaults=True)} | job
    for objective in study.objectives:
        if objective.name == point.get("objective"):
            job["objective"] = objective.model_dump(mode="json")
    for key, value in point.items():
        owner, _, option = key.partition(".")
        if option and (owner != "objective" or option in job[owner]):
            job[owner][option] = value
    return job | {"seed": study.seed}

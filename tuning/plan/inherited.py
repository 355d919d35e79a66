"""What a study that goes on takes from its folder: the keys that its file leaves out, and that give scores a meaning.

Their defaults may have changed since the folder was begun. Ranges, rules and methods are not among them: new trials
get today's, which is recorded as an edit.
"""

from collections.abc import Mapping
from typing import Any

from ..config import Job, Metric, Named, Objective, Study
from ..config.differences import Effect, differences

#: The keys of `data` that are inherited.
DATA_KEYS = ("numbers", "keep_unused", "checks")


def inherit(study: Study, stored: Study) -> Study:
    """Complete a study from the one that its folder holds. If that is on other data, it will be refused anyway."""
    # Earlier trials may have used a part of the user's that the study no longer names.
    study = study.model_copy(update={"imports": study.imports or stored.imports})
    if study.data and stored.data:
        left_out = {key: getattr(stored.data, key) for key in DATA_KEYS if key not in study.data.model_fields_set}
        study = study.model_copy(update={"data": study.data.model_copy(update=left_out)})
    if differences(_source(stored), _source(study), Effect.MEANING):
        return study
    budget = study.budget.model_copy(update=study.budget.length or stored.budget.length)
    if study.own_training and "evaluations" not in budget.model_fields_set:
        budget = budget.model_copy(update={"evaluations": stored.budget.evaluations})
    search = study.search.model_copy(update={"keep": study.search.keep or stored.search.keep})
    study = study.model_copy(update={"budget": budget, "search": search, "metric": _metric(study, stored)})
    update: dict[str, Any] = {}
    if stored.model and not study.model:
        update["model"] = _as_written(stored.model)
    if stored.objective and not study.objective:
        update["objective"] = [_objective(each, study) for each in stored.objective]
    for key, listed in (("method", "methods"), ("rule", "rules")):
        if (
            study.compare
            and key in study.compare.by
            and listed not in study.model_fields_set
            and not study.own_training
        ):
            update[listed] = getattr(stored, listed)
    return study.model_copy(update=update)


def inherit_for_run(config: dict[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a run config, as plain values, from the one that the folder of `msvr train` holds."""

    def completed(own: Any, earlier: Any, keys: tuple[str, ...]) -> Any:
        if isinstance(own, str) and isinstance(earlier, dict) and own == earlier.get("name"):
            own = {"name": own}
        if not (isinstance(own, dict) and isinstance(earlier, dict)) or own.get("name") != earlier.get("name"):
            return own
        second = {"second": completed(own["second"], earlier.get("second"), keys)} if "second" in own else {}
        return {key: earlier[key] for key in keys if key in earlier} | own | second

    inherited = {"data": DATA_KEYS, "model": ("pooling", "prompt"), "metric": ("mode",)}
    return {
        key: completed(own, stored.get(key), inherited[key]) if key in inherited else own for key, own in config.items()
    }


def _metric(study: Study, stored: Study) -> Metric | None:
    """Return the study's metric, with the stored one's `mode` if it names the same metric without one."""
    if study.metric and stored.metric and study.metric.name == stored.metric.name and not study.metric.mode:
        return study.metric.model_copy(update={"mode": stored.metric.mode})
    return study.metric or stored.metric


def _source(job: Job) -> dict[str, Any]:
    """Return the keys that say what a study is on."""
    return job.model_dump(mode="json", include={"data", "problem"}, exclude={"data": {"table", "numbers"}})


def _as_written(named: Named) -> Any:
    """Drop the options that have their default values. A study may search those that its file leaves out."""
    kind, needed = type(named), {key: value for key, value in named.options.items() if key == "id"}
    usual = kind.model_validate({"name": named.name, **needed}).options
    written = {key: value for key, value in named.options.items() if key not in usual or value != usual[key]}
    return kind.model_validate({"name": named.name, **needed, **written})


def _objective(stored: Objective, study: Study) -> Objective:
    """Return a stored objective, in the very form of today's default if it is that."""
    defaults = (each for each in study.objectives if each.model_dump() == stored.model_dump())
    return next(defaults, None) or _as_written(stored)

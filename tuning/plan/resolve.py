"""Resolves a study into a `Plan`. All defaults are filled in here, and all is checked before a file is written."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..config import MAX_TRIALS, Study, config_file
from ..errors import InputError
from ..record import FORMAT
from ..record.files import read_manifest
from ..record.journal import NAME as JOURNAL
from ..search.arm import Sampling
from ..search.earlier import prior_trials
from ..search.samplers import learner_named
from ..search.strategy import Strategy
from ..storage import job_files, locations, saved_table
from ..training.inputs import Inputs
from . import kinds
from .inherited import inherit


@dataclass(frozen=True)
class Plan:
    """All that a study will do."""

    #: It holds the workload, and through that the space and the data.
    strategy: Strategy
    #: The content of study.yaml: the study with its defaults written out, and under `record` what it is on.
    manifest: dict[str, Any]
    #: The user's data frame as Parquet, if the study was given one.
    table: bytes | None


def make_plan(study: Study, out: str | Path) -> Plan:
    """Plan a study whose results go to `out`. If that holds trials of it already, the plan goes on from them."""
    study = job_files.with_lasting_inputs(study)
    if stored := _stored_study(out):
        study = inherit(study, stored)
    workload_kind = next(kind for kind in kinds.WORKLOADS if kind.takes(study))
    strategy_kind = next(kind for kind in kinds.STRATEGIES if kind.takes(study))
    study = strategy_kind.with_defaults(workload_kind.with_defaults(study))
    inputs = Inputs(study, read_manifest(out)["record"].get("revisions") if stored else None)
    study, table = saved_table.detached(study, out)
    workload = workload_kind(study, inputs)
    for start in study.search.start:
        workload.space.check_given("search.start", start)
    strategy = strategy_kind(workload, Sampling(learner_named(study.search.sampler), prior_trials(workload.space)))
    if not stored:
        strategy.check_new()
    if sum(arm.budget for arm in strategy.arms.values()) > MAX_TRIALS and not study.ladder:
        raise InputError(f"the study has more than {MAX_TRIALS:,} trials in all; lower budget.trials")
    return Plan(strategy, _manifest(strategy, out), table)


def _stored_study(out: str | Path) -> Study | None:
    """Return the study that a folder has begun. Whatever is wrong with the folder is told when it is opened."""
    try:
        stored = config_file.validate(Study, read_manifest(out))
        return stored if locations.read(out, JOURNAL) else None
    except InputError:
        return None


def _manifest(strategy: Strategy, out: str | Path) -> dict[str, Any]:
    study, inputs, dataset = strategy.study, strategy.workload.inputs, strategy.workload.inputs.dataset
    trials = max(arm.budget for arm in strategy.arms.values())
    content = strategy.space.filled(trials).model_dump(mode="json")
    del content["same_scores"]  # it holds for one start
    if study.own_training:  # its default is for our solver
        content["rules"] = None
    content["search"]["learn_from"] = [*map(locations.shown, study.search.learn_from)]
    content["record"] = {
        "format": FORMAT,
        "name": Path(locations.local_path(out) or locations.shown(out).partition("?")[0]).name,
        "workload": strategy.workload.name,
        "strategy": strategy.name,
        **strategy.about(),
        "metric": strategy.goal.metric,
        "mode": strategy.goal.mode,
        "tasks": dataset.tasks if dataset else [],
        **inputs.fingerprint().stored(),
        **({"code": dict(strategy.workload.code_digests())} if study.own_training else {}),
        "outcomes_fingerprint": dataset.outcomes_fingerprint if dataset else None,
        "versions": {package: version(package) for package in ("msvr-tune", "torch", "ray", "optuna")},
    }
    return content

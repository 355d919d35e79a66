"""A study's search space: which settings a trial has, what each may be, and the run config that they make."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.parts.rules import RULES, resolve
from msvr.algorithms.settings import SHARED, applies

from ..config import BATCH, LISTED, Study
from ..config.domains import Range, as_list, middle, varies
from ..config.scales import scale_of
from ..training.inputs import Inputs
from ..training.problems import judge
from . import defaults
from .fit import Fit
from .points import Point, job_at, with_job_filled

#: A point is drawn in so many groups of settings.
LEVELS = 6
METHOD_KEYS = ("correction", "snapshot_every", "iterate", "precision", "order", "start", "warm_start", "micro_batch")
RULE_KEYS = tuple(dict.fromkeys(key for rule in RULES.values() for key in rule.settings))
RATE_KEYS = ("lr", "alpha", "beta", "gamma", "gamma_scale", "clip", "weight_decay", "warmup", "backbone_lr_scale")
POOLED = ("lr", "weight_decay", "backbone_lr_scale", "objective.temperature", "model.", *BATCH)


class Space:
    """Building one checks the study against its data, so that no proposal can be refused later."""

    def __init__(self, study: Study, inputs: Inputs) -> None:
        self.study, self.inputs = with_job_filled(study, inputs), inputs
        self.fit = Fit(self.study, inputs)
        self.problem, self.samples, self.methods = self.fit.problem, self.fit.samples, self.fit.methods
        self.metric, self.mode = judge(self.study, self.problem)
        self.scale = scale_of(self.metric)
        self._objectives = [objective.name for objective in study.objectives]
        self._ranges: dict[str, dict[str, Any]] = {}
        study = self.study
        held_out = self.scale.held_out and self.problem.has_splits and study.edition > 1
        self.keep = study.search.keep or ("best" if held_out else "last")
        #: On data, the settings of POOLED mean much the same under every objective and method.
        self.pools = study.supervised and study.edition > 1
        for key in study.space:
            if not any(self.acts(key, head) for head in self.heads()):
                inputs.note(f"space.{key} has no effect under these objectives, methods and rules")

    def is_baseline(self, point: Point) -> bool:
        """Whether this is ordinary training: an objective with no f or, in a study without one, no tracker."""
        if any(OBJECTIVES[name].baseline for name in self._objectives):
            return OBJECTIVES[point["objective"]].baseline
        return bool(point["method"] == "bsgd")

    def is_linear(self, point: Point) -> bool:
        return self.study.edition > 1 and "objective" in point and OBJECTIVES[point["objective"]].baseline

    def acts(self, key: str, point: Point) -> bool:
        return applies(key, point["method"], point["rule"], linear=self.is_linear(point))

    def _methods(self, point: Point) -> list[str]:
        """Where f is linear, methods that differ only in their tracker are one. A baseline in a race is `bsgd`."""
        if not self.is_linear(point) or (self.study.compare and "method" in self.study.compare.by):
            return self.methods
        starts = (s for s in self.study.search.start if s.get("objective", self._objectives[0]) == point["objective"])
        named = [start["method"] for start in starts if start.get("method") in self.methods]
        if len(self._objectives) > 1 and "bsgd" in self.methods:
            return list(dict.fromkeys(["bsgd", *named]))
        kinds: dict[tuple[type, bool], str] = {}
        for name in self.methods:
            kinds.setdefault((METHODS[name].estimate, METHODS[name].snapshots), name)
        return list(dict.fromkeys([*kinds.values(), *named]))

    def domain(self, key: str, point: Point) -> Any:
        """What a setting may be, given those drawn before it. A key that is not searched has its default."""
        study = self.study
        if key in LISTED:
            return {"objective": self._objectives, "method": self._methods(point), "rule": study.rules}[key]
        if key in BATCH:
            return self.fit.batches[point.get("objective", "")][key]
        if key == "stages":
            return self.fit.stages[point["method"], point["rule"]]
        if key in study.space:
            return study.space[key]
        if key == "order":
            return defaults.ORDERS[point["objective"]]
        if key == "warm_start":
            return 0.0 if study.search.sampler == "grid" else self.fit.warm_starts
        if key == "update":
            tried_first = (start[key] for start in study.search.start if key in start and self._objectives)
            return list(dict.fromkeys([*defaults.updates(self.problem, study.edition), *tried_first]))
        return self._default_ranges(point["update"])[key]

    def _default_ranges(self, update: str) -> dict[str, Any]:
        if update not in self._ranges:
            ranges = defaults.ranges(self.problem, update, self.study.edition)
            if "gamma_scale" in self.study.space:
                ranges.pop("gamma", None)
            if "gamma" in ranges or "gamma" in self.study.space:
                del ranges["gamma_scale"]
            self._ranges[update] = ranges
        return self._ranges[update]

    def group(self, level: int, point: Point) -> tuple[str, list[str]]:
        """Settings that are drawn together once `point` has the levels before, and their prefix in Optuna.

        So the settings of a method or a rule are drawn only when it is chosen, and each method learns its own.
        """
        space, objective = self.study.space, point.get("objective", "")
        branch = f"{objective}/" if len(self._objectives) > 1 else ""
        if level == 0:
            return "", ["objective"] if self._objectives else []
        if level == 1:
            options = [key for key in space if key.startswith(("model.", "problem."))]
            return branch if self.study.edition > 1 else "", ["method", "rule", "update", *options]
        if level == 2:
            own = [f"objective.{name}" for name in OBJECTIVES[objective].options] if objective else []
            return branch, [*BATCH, *(key for key in own if key in space)]
        method, rule = point["method"], point["rule"]
        update = f"{point['update']}/" if varies(self.domain("update", point)) else ""
        suffix, keys = [("", METHOD_KEYS), (update, RATE_KEYS), (f"{resolve(rule, method)}/", RULE_KEYS)][level - 3]
        ordered = objective in defaults.ORDERS and self.study.edition > 1
        ranged = {*self._default_ranges(point["update"]), *(["order"] if ordered else [])}
        return f"{branch}{method}/{suffix}", [k for k in keys if (k in space or k in ranged) and self.acts(k, point)]

    def heads(self) -> Iterator[Point]:
        """Every branch of the space: an objective, a method, a rule and an update."""
        for first in [{"objective": name} for name in self._objectives] or [{}]:
            keys = ("method", "rule", "update")
            for values in itertools.product(*(as_list(self.domain(key, first)) for key in keys)):
                yield first | dict(zip(keys, values, strict=True))

    def pack_key(self, point: Point) -> Point:
        """The settings that the members of a pack have in common."""
        shared = {key: value for key, value in point.items() if key in (*SHARED, "objective") or "." in key}
        if self._restarts(point["method"], point["rule"]):  # its stages set the snapshots
            shared |= {key: point[key] for key in ("rule", "stages")}
        elif any(self._restarts(point["method"], rule) for rule in self.study.rules):
            shared["rule"] = point["rule"]
        return shared

    @staticmethod
    def _restarts(method: str, rule: str) -> bool:
        return METHODS[method].snapshots and resolve(rule, method) == "pl-v3"

    def run_config(self, point: Point) -> dict[str, Any]:
        """The point as a run config. All trials share one reference shape, the middle of the space."""
        study = self.study
        samples = (study.shapes[0].samples if study.shapes else None) or self.samples
        reference = {key: middle(key, self.domain(key, point)) for key in BATCH} | {"samples": samples}
        solver = {key: value for key, value in point.items() if "." not in key and key != "objective"}
        keep = {"keep": self.keep} if study.edition > 1 or study.search.keep else {}
        return job_at(study, point) | {
            "solver": solver | {"reference": reference},
            "budget": {"samples": samples, "evaluations": study.budget.evaluations, **keep},
            "threads": max(1, int(study.resources.cpu)),
        }

    def domains(self) -> Iterator[tuple[str, Any]]:
        """Every setting with its domain, once for each branch of the space."""
        for point in self.heads():
            for level in range(LEVELS):
                yield from ((key, self.domain(key, point)) for key in self.group(level, point)[1])

    def filled(self, trials: int) -> Study:
        """The study with its defaults written out, but for ranges that differ between branches."""
        found: dict[str, dict[str, Any]] = {}
        for key, domain in self.domains():
            found.setdefault(key, {})[json.dumps(domain, default=dict)] = domain
        skipped = ("objective", "method", "rule", "order", *(BATCH if self.study.shapes else ()))
        grid = self.study.search.sampler == "grid"
        common = {key: next(iter(each.values())) for key, each in found.items() if len(each) == 1}
        if varies(self.domain("update", {})) and "weight_decay" not in self.study.space:  # not every update has it
            common.pop("weight_decay", None)
        space = {k: d for k, d in common.items() if k not in skipped and not (grid and isinstance(d, Range))}
        budget = self.study.budget.model_copy(update={"samples": self.samples, "trials": trials})
        search = self.study.search.model_copy(update={"keep": self.keep} if self.study.edition > 1 else {})
        return self.study.model_copy(
            update={"methods": self.methods, "budget": budget, "search": search, "space": space | self.study.space}
        )

"""The search space of our own solver: which settings a trial has, what each may be, and the run config they make."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from msvr.algorithms.objectives import objective_named
from msvr.algorithms.options import Option
from msvr.algorithms.parts.kinds import PART_KINDS
from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.rules import RULE_SETTINGS, resolve
from msvr.algorithms.scoring.held_out import Rarest
from msvr.algorithms.settings import BOUNDS, SHARED, applies

from ..config import BATCH, LISTED, Study
from ..config.domains import Range, as_list, holds, middle, searched, varies
from ..config.scales import scale_of
from ..storage.trial import Trial
from ..training import own_parts
from ..training.inputs import Inputs
from ..training.problems import judge
from ..training.testing import rarest_in_test
from . import defaults
from .base_space import BaseSpace, Group
from .feasible import Batches, Feasible
from .points import Point, job_at, ordinary_on_labels, with_job_filled

METHOD_KEYS = (
    "correction",
    "snapshot_every",
    "iterate",
    "precision",
    "order",
    "start",
    "warm_start",
    "micro_batch",
    "guards",
    "compile",
    "cuda_graph",
)
RATE_KEYS = ("lr", "alpha", "beta", "gamma", "gamma_scale", "clip", "weight_decay", "warmup", "backbone_lr_scale")
POOLED = ("lr", "weight_decay", "backbone_lr_scale", "objective.temperature", "model.", *BATCH)
#: Nobody is advised to try less than these, although it could run. One stage, say, would be no schedule.
LEAST_USEFUL = {"stages": 2}


def _part_option(key: str, point: Point) -> Option | None:
    """What a key such as update.NAME stands for at this point, if the point's part has that option."""
    kind, _, name = key.partition(".")
    return PART_KINDS[kind].options(point[kind]).get(name)


def _is_part_option(key: str) -> bool:
    return "." in key and key.partition(".")[0] in PART_KINDS


class Space(BaseSpace):
    """Building one checks the study against its data, so that no proposal can be refused later."""

    def __init__(self, study: Study, inputs: Inputs, offered: Batches | None = None) -> None:
        own_parts.load_for_study(study)
        super().__init__(study, inputs)
        self.study = study = with_job_filled(study, inputs)
        self.feasible = feasible = Feasible(study, inputs, offered)
        self.problem, self.samples, self.methods = feasible.problem, feasible.samples, feasible.methods
        self.metric, self.mode = judge(study, self.problem)
        self.scale, self.length = scale_of(self.metric), f"{self.samples:,} samples"
        self._objectives = {objective.name: objective_named(objective.name) for objective in study.objectives}
        self._warms_with_class_odds = objective_named(ordinary_on_labels(study, inputs)).class_odds
        self._ranges: dict[str, dict[str, Any]] = {}
        held_out = self.scale.held_out and self.problem.has_splits
        self.keep = study.search.keep or ("best" if held_out and self.edition.keeps_best else "last")
        self.pooled = POOLED if study.supervised and self.edition.pools_trials else ()
        #: For each objective that has trials already, the batch sizes at which their rates hold.
        self._references: dict[str, dict[str, int]] = {}
        self.groups = (self._objective, self._structure, self._batch, self._method, self._rates, self._rule)
        for key in study.space:
            if not any(self.acts(key, head) for head in self.heads()):
                inputs.note(f"space.{key} has no effect under these objectives, methods and rules")

    def is_baseline(self, point: Point) -> bool:
        """Whether this is ordinary training: an objective with no f or, in a study without one, no tracker."""
        if any(entry.baseline for entry in self._objectives.values()):
            return self._objectives[point["objective"]].baseline
        return bool(point["method"] == "bsgd")

    def is_linear(self, point: Point) -> bool:
        return self.edition.races_baseline and "objective" in point and self._objectives[point["objective"]].baseline

    def acts(self, key: str, point: Point) -> bool:
        if _is_part_option(key):
            return _part_option(key, point) is not None
        return applies(key, point["method"], point["rule"], linear=self.is_linear(point))

    def is_free(self, key: str) -> bool:
        return key in RATE_KEYS

    def is_limit(self, key: str, side: str, end: float) -> bool:
        is_least = side == "low" and end == LEAST_USEFUL.get(key)
        return is_least or (key in BOUNDS and end == getattr(BOUNDS[key], side))

    def lists(self) -> dict[str, Any]:
        return {key: self.domain(key, {}) for key in LISTED} | super().lists()

    def passes(self, point: Point) -> int:
        return method_named(point["method"]).passes

    def largest_pack(self) -> int:
        return self.feasible.largest_pack(self.inputs.gpu_bytes)

    def rarest_in_test(self) -> Rarest:
        return rarest_in_test(self.problem, self.inputs)

    def go_on_from(self, trials: Sequence[Trial]) -> None:
        """A rate keeps its meaning when the batch sizes of the space change. A given config has its own reference."""
        for trial in (each for each in trials if each.origin != "start"):
            reference = {key: trial.config["solver"]["reference"][key] for key in BATCH}
            self._references.setdefault(trial.point.get("objective", ""), reference)

    def _methods(self, point: Point) -> list[str]:
        """Where f is linear, methods that differ only in their tracker are one. A baseline in a race is `bsgd`."""
        if not self.is_linear(point) or (self.study.compare and "method" in self.study.compare.by):
            return self.methods
        first = next(iter(self._objectives))
        starts = (start for start in self.study.search.start if start.get("objective", first) == point["objective"])
        named = [start["method"] for start in starts if start.get("method") in self.methods]
        if len(self._objectives) > 1 and "bsgd" in self.methods:
            return list(dict.fromkeys(["bsgd", *named]))
        kinds: dict[tuple[type, bool], str] = {}
        for name in self.methods:
            kinds.setdefault((method_named(name).estimate, method_named(name).snapshots), name)
        return list(dict.fromkeys([*kinds.values(), *named]))

    def domain(self, key: str, point: Point) -> Any:
        """What a setting may be, given those drawn before it. A key that is not searched has its default."""
        study = self.study
        if key in LISTED:
            return {"objective": list(self._objectives), "method": self._methods(point), "rule": study.rules}[key]
        if key in BATCH:
            return self.feasible.batches[point.get("objective", "")][key]
        if key in ("stages", "batch_growth"):
            staging = self.feasible.staging.get((point["method"], point["rule"]))
            return staging[key] if staging else point.get(key)  # an earlier trial's rule may have left the space
        if key in study.space:
            return study.space[key]
        if key == "order":
            return self._order(point)
        if _is_part_option(key) and (option := _part_option(key, point)):
            return searched(option)
        if key == "warm_start":
            return 0.0 if study.search.sampler == "grid" else self.feasible.warm_starts
        if key == "update":
            tried_first = (start[key] for start in study.search.start if key in start and self._objectives)
            return list(dict.fromkeys([*defaults.updates(self.problem, self.edition), *tried_first]))
        return self._default_ranges(point["update"])[key]

    def _default_ranges(self, update: str) -> dict[str, Any]:
        if update not in self._ranges:
            ranges = defaults.ranges(self.problem, update, self.edition)
            if "gamma_scale" in self.study.space:
                ranges.pop("gamma", None)
            if "gamma" in ranges or "gamma" in self.study.space:
                del ranges["gamma_scale"]
            self._ranges[update] = ranges | ({"start": "lazy"} if self.feasible.made_lazy else {})
        return self._ranges[update]

    def _branch(self, point: Point) -> str:
        return f"{point['objective']}/" if len(self._objectives) > 1 else ""

    def _objective(self, point: Point) -> Group:
        return Group("", ["objective"] if self._objectives else [])

    def _structure(self, point: Point) -> Group:
        options = [key for key in self.study.space if key.startswith(("model.", "problem."))]
        return Group(self._branch(point) if self.edition.pools_trials else "", ["method", "rule", "update", *options])

    def _batch(self, point: Point) -> Group:
        options = self._objectives[point["objective"]].options if "objective" in point else {}
        own = (f"objective.{name}" for name in options)
        return Group(self._branch(point), [*BATCH, *(key for key in own if key in self.study.space)])

    def _method(self, point: Point) -> Group:
        return self._of_method(point, "", METHOD_KEYS, "method")

    def _rates(self, point: Point) -> Group:
        update = f"{point['update']}/" if varies(self.domain("update", point)) else ""
        return self._of_method(point, update, RATE_KEYS, "update")

    def _rule(self, point: Point) -> Group:
        return self._of_method(point, f"{resolve(point['rule'], point['method'])}/", RULE_SETTINGS, "rule")

    def _of_method(self, point: Point, suffix: str, settings: tuple[str, ...], kind: str) -> Group:
        """Those of the settings, and of the options of one `kind` of part, that have a domain and an effect."""
        options = PART_KINDS[kind].options(point[kind])
        ranged = {*self.study.space, *self._default_ranges(point["update"])}
        ranged |= {f"{kind}.{name}" for name, option in options.items() if searched(option)}
        ranged |= {"order"} if self._order(point) else set()
        keys = (*settings, *(f"{kind}.{name}" for name in options))
        acting = [key for key in keys if key in ranged and self.acts(key, point)]
        return Group(f"{self._branch(point)}{point['method']}/{suffix}", acting)

    def _order(self, point: Point) -> str | None:
        known = "objective" in point and self.edition.searches_options
        return self._objectives[point["objective"]].order if known else None

    def heads(self) -> Iterator[Point]:
        """Every branch of the space: an objective, a method, a rule and an update."""
        for first in [{"objective": name} for name in self._objectives] or [{}]:
            keys = ("method", "rule", "update")
            for values in itertools.product(*(as_list(self.domain(key, first)) for key in keys)):
                yield first | dict(zip(keys, values, strict=True))

    def pack_key(self, point: Point) -> Point:
        options = [key for key in point if "." in key and not key.startswith("rule.")]
        shared = {key: value for key, value in point.items() if key in (*SHARED, "objective", *options)}
        method = point["method"]
        if self._restarts(method, point["rule"]) or point.get("batch_growth", 1) != 1:
            # Its stages set the snapshots or the batches.
            return shared | {key: point[key] for key in ("rule", "stages", "growth", "batch_growth") if key in point}
        growths = [each["batch_growth"] for (own, _), each in self.feasible.staging.items() if own == method]
        if any(self._restarts(method, rule) for rule in self.study.rules) or not all(holds(x, 1) for x in growths):
            shared["rule"] = point["rule"]
        return shared | ({"batch_growth": 1.0} if any(map(varies, growths)) else {})

    @staticmethod
    def _restarts(method: str, rule: str) -> bool:
        return method_named(method).snapshots and resolve(rule, method) == "pl-v3"

    def reference(self, point: Point) -> dict[str, int]:
        """The shape at which a point's rates hold: the middle of the space, for all trials of its objective."""
        samples = (self.study.shapes[0].samples if self.study.shapes else None) or self.samples
        earlier = self._references.get(point.get("objective", ""))
        return (earlier or {key: middle(key, self.domain(key, point)) for key in BATCH}) | {"samples": samples}

    def run_config(self, point: Point) -> dict[str, Any]:
        study, reference = self.study, self.reference(point)
        solver = {key: value for key, value in point.items() if "." not in key and key != "objective"}
        for key in filter(_is_part_option, point):
            kind, _, name = key.partition(".")
            solver.setdefault(f"{kind}_options", {})[name] = point[key]
        if self.edition.compiles and "compile" not in point and self.feasible.repays_compiling(point):
            solver["compile"] = True
        keep = {"keep": self.keep} if self.edition.keeps_best or study.search.keep else {}
        spread = {"spread": "steps"} if self.edition.spares_the_start else {}
        job = job_at(study, point)
        if point.get("warm_start") and self._warms_with_class_odds:
            job["model"]["class_odds"] = True
        return job | {
            "solver": solver | {"reference": reference},
            "budget": {"samples": reference["samples"], "evaluations": study.budget.evaluations, **keep, **spread},
            "threads": max(1, int(study.resources.cpu)),
        }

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
        search = self.study.search.model_copy(update={"keep": self.keep} if self.edition.keeps_best else {})
        return self.study.model_copy(
            update={"methods": self.methods, "budget": budget, "search": search, "space": space | self.study.space}
        )

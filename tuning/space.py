"""A study's search space: which settings a trial has, what each may be, and the run config that they make."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from msvr.algorithms.costs import Planner
from msvr.algorithms.methods import METHODS
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.rules import RULES, resolve
from msvr.algorithms.settings import BOUNDS, SHARED, SettingError, Settings, applies

from . import defaults, preflight
from .config import BATCH, DEFAULT_MODEL, Metric, Model, Range, RunConfig, Shape, Study, as_list, extremes
from .errors import InputError
from .problems import Inputs, judge, make_problem

#: A trial's settings by their plain names: method, rule, lr, model.hidden and so on.
Point = dict[str, Any]

#: A point is drawn in so many groups of settings.
LEVELS = 5
METHOD_KEYS = ("correction", "snapshot_every", "iterate", "precision")
RULE_KEYS = tuple(dict.fromkeys(key for rule in RULES.values() for key in rule.settings))
RATE_KEYS = ("lr", "alpha", "beta", "gamma", "gamma_scale", "clip", "weight_decay")


def varies(domain: Any) -> bool:
    return domain.low < domain.high if isinstance(domain, Range) else len(as_list(domain)) > 1


def is_whole(key: str, domain: Range) -> bool:
    if key in BOUNDS:
        return BOUNDS[key].whole
    return isinstance(domain.low, int) and isinstance(domain.high, int) and not key.startswith("objective.")


def middle(key: str, domain: Any) -> Any:
    if not isinstance(domain, Range):
        values = as_list(domain)
        return sorted(values)[(len(values) - 1) // 2] if key in BATCH else values[0]
    centre = math.sqrt(domain.low * domain.high) if domain.log else (domain.low + domain.high) / 2
    return round(centre) if is_whole(key, domain) else centre


class Space:
    """Building one checks the study against its data, so that no proposal can be refused later."""

    def __init__(self, study: Study, inputs: Inputs) -> None:
        self.study, self.inputs = self._with_models(study), inputs
        self._objectives = {objective.name: objective for objective in study.objectives}
        self._planners = {name: self._variants(name) for name in self._objectives or [""]}
        self.problem = next(iter(self._planners.values()))[0].problem
        self.metric, self.mode = judge(self.study, self.problem)
        self.samples = study.budget.samples or defaults.samples(self.problem)
        self._ranges: dict[str, dict[str, Any]] = {}
        self._batches = {name: self._fit_batches(name) for name in self._planners}
        self.methods = [method for method in study.methods or defaults.METHODS if self._fits(method)]
        self._stages = {
            (method, rule): self._fit_stages(method, rule)
            for method in self.methods
            for rule in study.rules
            if applies("stages", method, rule)
        }
        for key in study.space:
            if not any(applies(key, method, rule) for method in self.methods for rule in study.rules):
                inputs.note(f"space.{key} has no effect under these methods and rules")

    @staticmethod
    def _with_models(study: Study) -> Study:
        """Fill in the objective, the model and the metric. All objectives are judged by the first one's."""
        if not study.supervised:
            return study
        metric = study.metric or Metric(name=OBJECTIVES[study.objectives[0].name].metric)
        if metric.name == "pauc" and metric.max_fpr is None:
            limits = [o.options["max_fpr"] for o in study.objectives if o.name == "pauc"]
            if limits and len(study.objectives) > 1:  # the others must be judged at the same limit
                metric = Metric(name="pauc", max_fpr=limits[0])
        filled = {"objective": study.objectives, "model": study.model or Model(name=DEFAULT_MODEL), "metric": metric}
        return study.model_copy(update=filled)

    def _variants(self, objective: str) -> list[Planner]:
        """The problem at the middle of the space, then with each option in turn at each of its extremes."""
        options = {key: domain for key, domain in self.study.space.items() if "." in key}
        centre = {key: middle(key, domain) for key, domain in options.items()} | {"objective": objective}
        points = [centre, *(centre | {key: x} for key in options for x in extremes(options[key]) if x != centre[key])]
        planners, errors = [], []
        for point in points:
            run = RunConfig.model_validate(self._job(point) | {"budget": {"samples": 1}})
            try:
                problem = make_problem(run, self.inputs, torch.device("cpu"))
            except InputError as error:
                if error.__cause__ is None:
                    raise
                errors.append(error)  # the user's own code raised: at worst that fails a trial
                continue
            preflight.check_runs(problem, self.inputs)
            planners.append(Planner(problem))
        if not planners:
            raise errors[0]
        return planners

    def _shapes(self, batches: Mapping[str, Any]) -> Iterator[Shape]:
        pairs = itertools.product(*(extremes(batches[key]) for key in BATCH))
        yield from self.study.shapes or (Shape.model_validate(pair) for pair in pairs)

    def _refusal(self, objective: str, batches: Mapping[str, Any], **settings: Any) -> SettingError | None:
        """Why some corner of the space cannot run with these settings, if so."""
        space = self.study.space
        others = {key: extremes(space[key]) for key in ("snapshot_every", "precision") if key in space}
        growth = max(extremes(space.get("growth", Settings.growth)))
        corners = itertools.product(self._planners[objective], self._shapes(batches), *others.values())
        try:
            for planner, shape, *values in corners:
                member = Settings(**settings, **dict(zip(others, values, strict=True)), growth=growth)
                member = replace(member, **shape.model_dump(exclude={"samples"}))
                planner.schedule(member, samples=shape.samples or self.samples).marks(self.study.budget.evaluations)
        except SettingError as error:
            return error
        return None

    def _fit_batches(self, objective: str) -> dict[str, Any]:
        """The domains of B1 and B2. The default ones lose the sizes that the budget cannot pay for."""
        if self.study.shapes:
            return self.study.shapes[0].model_dump(exclude={"samples"})
        given = {key: self.study.space[key] for key in BATCH if key in self.study.space}
        smallest = min(self._planners[objective], key=lambda planner: planner.problem.num_blocks)
        batches = dict(zip(BATCH, defaults.batches(smallest, self.samples), strict=True)) | given
        if objective == "cross-entropy" and BATCH[0] not in given:  # as in ordinary training
            batches[BATCH[0]] = batches[BATCH[0]][-1:]
        for key in reversed(BATCH):
            while key not in given and len(batches[key]) > 1 and self._refusal(objective, batches, method="sox"):
                batches[key] = batches[key][:-1]
        return batches

    def _first_refusal(self, **settings: Any) -> SettingError | None:
        return next(filter(None, (self._refusal(name, b, **settings) for name, b in self._batches.items())), None)

    def _fits(self, method: str) -> bool:
        stages = 1 if "stages" not in self.study.space else min(extremes(self.study.space["stages"]))
        refusals = (self._first_refusal(method=method, rule=rule, stages=stages) for rule in self.study.rules)
        if (refusal := next(filter(None, refusals), None)) is None:
            return True
        if self.study.methods or method == defaults.METHODS[0]:
            raise refusal
        self.inputs.note(f"{method} is left out: {refusal}")
        return False

    def _fit_stages(self, method: str, rule: str) -> Any:
        """The numbers of stages that leave every stage long enough."""
        domain = self.study.space.get("stages", defaults.ranges(self.problem, "plain")["stages"])
        counts = range(int(domain.low), int(domain.high) + 1) if isinstance(domain, Range) else sorted(as_list(domain))
        fit = list(itertools.takewhile(lambda s: not self._first_refusal(method=method, rule=rule, stages=s), counts))
        if len(fit) < len(counts) and ("stages" in self.study.space or not fit):
            self.inputs.note(f"the budget allows {method} at most {max(fit, default=1)} of the stages of {rule}")
        if isinstance(domain, Range) and fit:
            return domain.model_copy(update={"high": fit[-1]})
        return fit or 1

    def why_not_packed(self) -> str | None:
        problems = (planner.problem for planners in self._planners.values() for planner in planners)
        return next(filter(None, map(preflight.why_not_packed, problems)), None)

    def largest_pack(self, gpu_bytes: int | None) -> int:
        """The most members that pay and fit at the largest batch, with every shape in memory at once."""
        sizes = []
        for objective, planners in self._planners.items():
            shapes = list(self._shapes(self._batches[objective]))
            b1, b2 = (max(getattr(shape, key) for shape in shapes) for key in BATCH)
            sizes += [
                preflight.largest_pack(p.problem, b1, b2, len(self.study.shapes) or 1, gpu_bytes) for p in planners
            ]
        return min(sizes)

    def domain(self, key: str, point: Point) -> Any:
        """What a setting may be, given those drawn before it. A key that is not searched has its default."""
        study = self.study
        listed = {"objective": list(self._objectives), "method": self.methods, "rule": study.rules}
        if key in listed:
            return listed[key]
        if key in BATCH:
            return self._batches[point.get("objective", "")][key]
        if key == "stages":
            return self._stages[point["method"], point["rule"]]
        if key in study.space:
            return study.space[key]
        return defaults.updates(self.problem) if key == "update" else self._default_ranges(point["update"])[key]

    def _default_ranges(self, update: str) -> dict[str, Any]:
        if update not in self._ranges:
            self._ranges[update] = defaults.ranges(self.problem, update)
        return self._ranges[update]

    def group(self, level: int, point: Point) -> tuple[str, list[str]]:
        """Settings that are drawn together once `point` has the levels before, and their prefix in Optuna.

        So the settings of a method or a rule are drawn only when it is chosen, and each method learns its own.
        """
        space = self.study.space
        if level == 0:
            options = [key for key in space if key.startswith(("model.", "problem."))]
            return "", [*(["objective"] if self._objectives else []), "method", "rule", "update", *options]
        objective, method, rule = point.get("objective", ""), point["method"], point["rule"]
        branch = f"{objective}/" if len(self._objectives) > 1 else ""
        if level == 1:
            own = [f"objective.{name}" for name in OBJECTIVES[objective].options] if objective else []
            return branch, [*BATCH, *(key for key in own if key in space)]
        update = f"{point['update']}/" if varies(self.domain("update", point)) else ""
        suffix, keys = [("", METHOD_KEYS), (update, RATE_KEYS), (f"{resolve(rule, method)}/", RULE_KEYS)][level - 2]
        ranged = self._default_ranges(point["update"]).keys() - ({"gamma_scale"} if "gamma" in space else set())
        return f"{branch}{method}/{suffix}", [
            k for k in keys if (k in space or k in ranged) and applies(k, method, rule)
        ]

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

    def _job(self, point: Point) -> dict[str, Any]:
        study = self.study
        job = study.model_dump(mode="json", include={"problem", "model", "metric", "imports"}, exclude_none=True)
        if study.data:
            job = {"data": study.data.model_dump(mode="json", exclude_defaults=True)} | job
        if objective := self._objectives.get(point.get("objective", "")):
            job["objective"] = objective.model_dump(mode="json")
        for key, value in point.items():
            owner, _, option = key.partition(".")
            if option and (owner != "objective" or option in job[owner]):
                job[owner][option] = value
        return job | {"seed": study.seed}

    def run_config(self, point: Point) -> dict[str, Any]:
        """The point as a run config. All trials share one reference shape, the middle of the space."""
        study = self.study
        samples = (study.shapes[0].samples if study.shapes else None) or self.samples
        reference = {key: middle(key, self.domain(key, point)) for key in BATCH} | {"samples": samples}
        solver = {key: value for key, value in point.items() if "." not in key and key != "objective"}
        return self._job(point) | {
            "solver": solver | {"reference": reference},
            "budget": {"samples": samples, "evaluations": study.budget.evaluations},
            "threads": max(1, int(study.resources.cpu)),
        }

    def domains(self) -> Iterator[tuple[str, Any]]:
        """Every setting with its domain, once for each branch of the space."""
        heads = ["objective"] * bool(self._objectives) + ["method", "rule", "update"]
        for values in itertools.product(*(as_list(self.domain(key, {})) for key in heads)):
            point = dict(zip(heads, values, strict=True))
            for level in range(LEVELS):
                yield from ((key, self.domain(key, point)) for key in self.group(level, point)[1])

    def filled(self, trials: int) -> Study:
        """The study with its defaults written out, but for ranges that differ between branches."""
        found: dict[str, dict[str, Any]] = {}
        for key, domain in self.domains():
            found.setdefault(key, {})[json.dumps(domain, default=dict)] = domain
        skipped = ("objective", "method", "rule", *(BATCH if self.study.shapes else ()))
        grid = self.study.search.sampler == "grid"
        common = {key: next(iter(each.values())) for key, each in found.items() if len(each) == 1}
        space = {k: d for k, d in common.items() if k not in skipped and not (grid and isinstance(d, Range))}
        budget = self.study.budget.model_copy(update={"samples": self.samples, "trials": trials})
        return self.study.model_copy(
            update={"methods": self.methods, "budget": budget, "space": space | self.study.space}
        )

    def edges(self, point: Point) -> list[str]:
        """A warning for each setting within a twentieth of an end of its range, if the range could go further."""
        warnings = []
        for key, value in point.items():
            domain, bounds = self.domain(key, point), BOUNDS.get(key)
            numbers = not isinstance(domain, Range) and all(isinstance(x, int | float) for x in as_list(domain))
            if numbers and key in RATE_KEYS and len(as_list(domain)) > 2:
                domain = Range(low=min(domain), high=max(domain), log=min(domain) > 0)
            if not isinstance(domain, Range) or not varies(domain) or not isinstance(value, int | float):
                continue
            scale: Callable[[float], float] = math.log if domain.log else float
            place = (scale(value) - scale(domain.low)) / (scale(domain.high) - scale(domain.low))
            side, end = ("low", domain.low) if place < 0.5 else ("high", domain.high)
            if abs(place - 0.5) > 0.45 and not (bounds and end == getattr(bounds, side)):
                warnings.append(
                    f"{key} = {value:.3g} lies at the {side} end of its range, {domain.low:g} to {domain.high:g}; "
                    "a wider range may do better"
                )
        return warnings

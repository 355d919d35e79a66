"""The search space of our own solver: which settings a trial has, what each may be, and the run config they make."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from msvr.algorithms.objectives import OBJECTIVES, objective_named
from msvr.algorithms.options import Option
from msvr.algorithms.parts.kinds import PART_KINDS
from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.rules import RULE_SETTINGS, resolve, rule_named
from msvr.algorithms.schedules.schedule import RATES
from msvr.algorithms.settings import BOUNDS, SHARED, applies

from ...config import BATCH, LISTED, Study
from ...config.domains import Range, as_list, holds, middle, searched, varies
from ...config.scales import scale_of
from ...notes import note
from ...record import FORMAT
from ...record.goal import Goal
from ...record.trial import Trial
from ...search.pruning import Bracket
from ...search.space import Given, Group, Point, Space
from ...training import own_parts
from ...training.inputs import Inputs
from ...training.problems import judge
from ...wording import scores
from . import defaults, starts, wide_means
from .feasible import Batches, Feasible
from .points import job_at, ordinary_on_labels, with_job_filled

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
#: A method that costs more than the leading one gets at most this share of the study's computing.
SLOW_SHARE = 0.08
#: On rows of data, the corrected methods get one pack of so many trials between them, unless one of those leads.
SMALL_PACK = 3


def _passes(point: Point) -> int:
    """Return the cost of a step, in passes through the model."""
    return method_named(point["method"]).passes


def _with_files_of(model: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Return a `model` section with the paths of another."""
    moved = model | {key: now[key] for key in ("weights", "id") if key in now}
    return moved | (
        {"second": _with_files_of(model["second"], now["second"])} if isinstance(model.get("second"), dict) else {}
    )


def _part_option(key: str, point: Point) -> Option | None:
    """Return the option that a key such as update.NAME stands for, if the point's part has it."""
    kind, _, name = key.partition(".")
    return PART_KINDS[kind].options(point[kind]).get(name)


def _is_part_option(key: str) -> bool:
    return "." in key and key.partition(".")[0] in PART_KINDS


class SolverSpace(Space):
    """Building one checks the study against its data, so that no proposal can be refused later."""

    def __init__(self, study: Study, inputs: Inputs, offered: Batches | None = None) -> None:
        """A ladder's stand-in is `offered` its batch sizes."""
        own_parts.load_for_study(study)
        written, study = study.space, with_job_filled(study, inputs)
        self.feasible = feasible = Feasible(study, inputs, offered)
        self.inputs, self.problem, study = inputs, feasible.problem, feasible.study
        self.samples, self.methods = feasible.samples, feasible.methods
        metric, mode = judge(study, self.problem)
        goal = Goal(metric, mode, scale_of(metric))
        may_overfit = goal.scale.held_out and self.problem.has_splits and not feasible.wide
        keep = study.search.keep or ("best" if may_overfit else "last")
        super().__init__(study, goal, keep=keep, length=scores.length(feasible.length))
        self.written, self.evaluations = written, study.budget.evaluations
        self.pooled = POOLED if study.supervised else ("lr",) if feasible.wide else ()
        self.sweeps_every_opening = bool(feasible.wide)
        self.groups = (self._objective, self._structure, self._batch, self._method, self._rates, self._rule)
        self._is_stand_in = offered is not None
        self._objectives = {objective.name: objective_named(objective.name) for objective in study.objectives}
        self._warms_with_class_odds = objective_named(ordinary_on_labels(inputs)).class_odds
        self._ranges: dict[tuple[str, str], dict[str, Any]] = {}
        #: For each `_batch_owner` that has trials already, the batch sizes at which their rates hold.
        self._references: dict[str, dict[str, int]] = {}
        for key in study.space:
            if not any(self.acts(key, head) for head in self.heads()):
                note(f"space.{key} has no effect under these objectives, methods and rules")

    def is_baseline(self, point: Point) -> bool:
        """Tell whether this is ordinary training: an objective with no f or, in a study without one, no tracker."""
        if any(entry.baseline for entry in self._objectives.values()):
            return self._objectives[point["objective"]].baseline
        return bool(point["method"] == "bsgd")

    def is_linear(self, point: Point) -> bool:
        """Tell whether the point's objective has no f, as cross-entropy has none."""
        return "objective" in point and self._objectives[point["objective"]].baseline

    def acts(self, key: str, point: Point) -> bool:
        if _is_part_option(key):
            return _part_option(key, point) is not None
        return applies(key, point["method"], point["rule"], linear=self.is_linear(point))

    def takes_any_value(self, key: str) -> bool:
        return key in RATE_KEYS

    def is_limit(self, key: str, side: str, end: float) -> bool:
        is_least = side == "low" and end == LEAST_USEFUL.get(key)
        return is_least or (key in BOUNDS and end == getattr(BOUNDS[key], side))

    def lists(self) -> dict[str, Any]:
        return {key: self.domain(key, {}) for key in LISTED} | super().lists()

    def qualifier(self, key: str) -> str:
        return ", at the reference batch," if key in RATES else ""

    def given(self, start: Point) -> Given:
        return starts.given(self, start)

    def check_given(self, source: str, start: Point) -> None:
        starts.check(self, source, start, has_baseline=any(map(self.is_linear, self.heads())))

    def adapted(self, settings: Point) -> Point:
        """If the space lacks the objective of these settings, put one of its own there: a baseline for a baseline."""
        name = settings.get("objective")
        if not self._objectives or name in list(self._objectives):
            return settings
        was_baseline = isinstance(name, str) and name in OBJECTIVES and OBJECTIVES[name].baseline
        alike = min(self._objectives, key=lambda own: self._objectives[own].baseline != was_baseline)
        return settings | {"objective": alike}

    def branches(self, pinned: Point) -> list[Point]:
        """Return the pairs of an objective and a method that fit the pinned settings: a baseline, then the quickest.

        On wide means, the methods keep their order.
        """
        pairs: list[Point] = []
        for head in self.heads():
            pair: Point = {key: head[key] for key in ("objective", "method") if key in head}
            if pair not in pairs and all(pinned.get(key, head[key]) == head[key] for key in LISTED if key in head):
                pairs.append(pair)
        return pairs if self.feasible.wide else sorted(pairs, key=lambda x: (not self.is_linear(x), _passes(x)))

    def openings(self, pinned: Point) -> list[Point]:
        branches = self.branches(pinned)
        doubtful = [branch for branch in branches if self._is_doubtful(branch["method"])]
        branches = [branch for branch in branches if branch not in doubtful[1:]]
        return branches if len(branches) > 1 or "method" not in pinned else []

    def opening_size(self, opening: Point, usual: int) -> int:
        return min(usual, SMALL_PACK) if self._is_doubtful(opening["method"]) else usual

    def _is_doubtful(self, method: str) -> bool:
        """Tell whether this is a correction on rows of data, where none has won, in a study that has not asked for it.

        A study's own study.yaml lists the default methods, and must search as it did.
        """
        study = self.study
        compares_methods = study.compare and "method" in study.compare.by
        if not study.supervised or compares_methods or not method_named(method).takes_differences:
            return False
        return not study.methods or study.methods == defaults.methods(study)

    def first_pack(self, opening: Point, size: int) -> list[Point]:
        """Place a study's first trials in the middle of the space, but for lr, whose range they cover evenly."""
        point = self.centre(opening)
        rates = self.domain("lr", point)
        if "lr" in opening or not isinstance(rates, Range) or not rates.log:
            return [opening] * size
        return [point | {"lr": rates.low * (rates.high / rates.low) ** ((i + 0.5) / size)} for i in range(size)]

    def branch_instead(self, drawn: Point, leader: Trial, trials: Sequence[Trial], *, short_of_time: bool) -> Point:
        """Pin the leader's objective and method, if the drawn method costs more and has had its share."""
        best = leader.point
        if self.feasible.wide:
            method = wide_means.method_instead(drawn["method"], best["method"], self.methods, trials)
            return {"method": method} if method else {}
        if self._is_doubtful(drawn["method"]) and (leader.kept_warm_start or not self._is_doubtful(best["method"])):
            return {"objective": drawn["objective"], "method": "sox"}
        if _passes(drawn) <= _passes(best) or best["method"] not in self.domain("method", best):
            return {}
        spent = sum(_passes(trial.point) for trial in trials if trial.point["method"] == drawn["method"])
        if not short_of_time and spent < SLOW_SHARE * sum(_passes(trial.point) for trial in trials):
            return {}
        return {key: best[key] for key in ("objective", "method") if key in best}

    def bracket(self, point: Point) -> Bracket:
        name = resolve(point["rule"], point["method"])
        rule = rule_named(name, point["method"])
        return Bracket(name, (point.get("objective"), point["method"]), decays=rule.varies or rule.staged)

    def largest_pack(self) -> int:
        return self.feasible.largest_pack(self.inputs.gpu_bytes)

    def resume(self, trials: Sequence[Trial]) -> None:
        """Keep the reference shape, so that a rate keeps its meaning when the batch sizes of the space change."""
        for trial in (each for each in trials if each.origin != "start"):
            reference = {key: trial.config["solver"]["reference"][key] for key in BATCH}
            self._references.setdefault(self._batch_owner(trial.point), reference)

    def _batch_owner(self, point: Point) -> str:
        """Name what decides the choices of batch sizes at a point: its objective or, on wide means, its method."""
        return str(point.get("method" if self.feasible.wide else "objective", ""))

    def _methods(self, point: Point) -> list[str]:
        """Return the methods for a point's objective.

        Ordinary training has no f, so methods that differ only in their tracker are the same there. Beside another
        objective it is just `bsgd`.
        """
        if not self.is_linear(point) or (self.study.compare and "method" in self.study.compare.by):
            return self.methods
        first = next(iter(self._objectives))
        own = (start for start in self.study.search.start if start.get("objective", first) == point["objective"])
        named = [start["method"] for start in own if start.get("method") in self.methods]
        if len(self._objectives) > 1 and "bsgd" in self.methods:
            return list(dict.fromkeys(["bsgd", *named]))
        kinds: dict[tuple[type, bool], str] = {}
        for name in self.methods:
            kinds.setdefault((method_named(name).estimate, method_named(name).snapshots), name)
        return list(dict.fromkeys([*kinds.values(), *named]))

    def domain(self, key: str, point: Point) -> Any:
        """Return what a setting may be, given those drawn before it. A key that is not searched has its default."""
        study = self.study
        if key in LISTED:
            return {"objective": list(self._objectives), "method": self._methods(point), "rule": study.rules}[key]
        if key in BATCH:
            return self.feasible.batch_sizes(key, point)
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
            return 0.0 if study.search.is_grid else self.feasible.warm_starts
        if key == "update":
            is_wide = bool(self.feasible.wide)
            usual = defaults.updates(self.problem, wide=is_wide)
            tried_first = (start[key] for start in study.search.start if key in start and (self._objectives or is_wide))
            return list(dict.fromkeys([*usual, *tried_first]))
        return self._default_ranges(point)[key]

    def _default_ranges(self, point: Point) -> dict[str, Any]:
        if (branch := (point["update"], point.get("method", "sox"))) not in self._ranges:
            ranges = self.feasible.ranges(*branch)
            if "gamma_scale" in self.study.space:
                ranges.pop("gamma", None)
            if "gamma" in ranges or "gamma" in self.study.space:
                del ranges["gamma_scale"]
            self._ranges[branch] = ranges | ({"start": "lazy"} if self.feasible.made_lazy else {})
        return self._ranges[branch]

    def _branch(self, point: Point) -> str:
        return f"{point['objective']}/" if len(self._objectives) > 1 else ""

    def _objective(self, point: Point) -> Group:
        return Group("", ["objective"] if self._objectives else [])

    def _structure(self, point: Point) -> Group:
        options = [key for key in self.study.space if key.startswith(("model.", "problem."))]
        return Group(self._branch(point), ["method", "rule", "update", *options])

    def _batch(self, point: Point) -> Group:
        options = self._objectives[point["objective"]].options if "objective" in point else {}
        own = (f"objective.{name}" for name in options)
        prefix = self._branch(point) + (f"{point['method']}/" if self.feasible.wide else "")
        return Group(prefix, [*BATCH, *(key for key in own if key in self.study.space)])

    def _method(self, point: Point) -> Group:
        return self._of_method(point, "", METHOD_KEYS, "method")

    def _rates(self, point: Point) -> Group:
        update = f"{point['update']}/" if varies(self.domain("update", point)) else ""
        return self._of_method(point, update, RATE_KEYS, "update")

    def _rule(self, point: Point) -> Group:
        return self._of_method(point, f"{resolve(point['rule'], point['method'])}/", RULE_SETTINGS, "rule")

    def _of_method(self, point: Point, suffix: str, settings: tuple[str, ...], kind: str) -> Group:
        """Group the `settings`, and the options of one `kind` of part, that have a domain and an effect at a point."""
        options = PART_KINDS[kind].options(point[kind])
        ranged = {*self.study.space, *self._default_ranges(point)}
        ranged |= {f"{kind}.{name}" for name, option in options.items() if searched(option)}
        ranged |= {"order"} if self._order(point) else set()
        keys = (*settings, *(f"{kind}.{name}" for name in options))
        acting = [key for key in keys if key in ranged and self.acts(key, point)]
        return Group(f"{self._branch(point)}{point['method']}/{suffix}", acting)

    def _order(self, point: Point) -> str | None:
        if "objective" in point:
            return self._objectives[point["objective"]].order
        return "each" if self.feasible.wide else None

    def heads(self) -> Iterator[Point]:
        """Yield every branch of the space: an objective, a method, a rule and an update."""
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
        """Return the shape at which a point's rates hold: the middle of the space, for all trials of its kind."""
        samples = (self.study.shapes[0].samples if self.study.shapes else None) or self.samples
        earlier = self._references.get(self._batch_owner(point))
        return (earlier or {key: middle(key, self.domain(key, point)) for key in BATCH}) | {"samples": samples}

    def run_config(self, point: Point) -> dict[str, Any]:
        study, reference = self.study, self.reference(point)
        solver = {key: value for key, value in point.items() if "." not in key and key != "objective"}
        for key in filter(_is_part_option, point):
            kind, _, name = key.partition(".")
            solver.setdefault(f"{kind}_options", {})[name] = point[key]
        if "compile" not in point and self.feasible.repays_compiling(point):
            solver["compile"] = True
        length = {"samples": reference["samples"]} if "samples" in self.feasible.length else self.feasible.length
        budget: dict[str, Any] = {**length, "evaluations": study.budget.evaluations}
        budget |= {"keep": self.keep, "spread": "steps"} | ({"metric_only": True} if self._is_stand_in else {})
        job = job_at(study, point)
        if point.get("warm_start") and self._warms_with_class_odds:
            job["model"]["class_odds"] = True
        threads = max(1, int(study.resources.cpu))
        return job | {
            "solver": solver | {"reference": reference},
            "budget": budget,
            "threads": threads,
            "format": FORMAT,
        }

    def config_of_given(self, point: Point, given: Given) -> dict[str, Any]:
        config = self.run_config(point)
        if given.reference:
            config["solver"]["reference"] = given.reference
        return config

    def relocated(self, trial: Trial) -> dict[str, Any]:
        """Point a stored config at the present paths of the study's data and model files."""
        if lacking := {"solver", "budget", "seed"} - trial.config.keys():
            raise KeyError(lacking.pop())
        now = job_at(self.study, trial.point)
        config = trial.config | {key: now[key] for key in ("data", "imports") if key in trial.config and key in now}
        return config | ({"model": _with_files_of(config["model"], now["model"])} if "model" in config else {})

    def filled(self, trials: int) -> Study:
        """Return the study with its defaults written out, but for ranges that differ between branches."""
        found: dict[str, dict[str, Any]] = {}
        for key, domain in self.domains():
            found.setdefault(key, {})[json.dumps(domain, default=dict)] = domain
        skipped = ("objective", "method", "rule", "order", *(BATCH if self.study.shapes else ()))
        grid = self.study.search.is_grid
        common = {key: next(iter(each.values())) for key, each in found.items() if len(each) == 1}
        if varies(self.domain("update", {})) and "weight_decay" not in self.study.space:  # not every update has it
            common.pop("weight_decay", None)
        space = {k: d for k, d in common.items() if k not in skipped and not (grid and isinstance(d, Range))}
        budget = self.study.budget.model_copy(update={**self.feasible.length, "trials": trials})
        search = self.study.search.model_copy(update={"keep": self.keep})
        return self.study.model_copy(
            update={"methods": self.methods, "budget": budget, "search": search, "space": space | self.study.space}
        )

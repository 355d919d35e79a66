"""Finds what a study's data and budget allow before any trial runs, so that no proposal is refused later."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from msvr.algorithms.batches.division import Division
from msvr.algorithms.errors import SettingError
from msvr.algorithms.objectives import objective_named
from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.schedules.costs import Planner
from msvr.algorithms.settings import Settings, applies

from ..config import BATCH, RunConfig, Shape, Study
from ..config.domains import Range, as_list, extremes, middle
from ..errors import UserCodeError
from ..training import packing, preflight
from ..training.inputs import Inputs
from ..training.problems import make_problem
from . import defaults
from .points import Point, job_at

CPU = torch.device("cpu")
#: The problem is built at every corner of its options, if there are no more than this.
CORNERS = 16
#: A start that takes more than this share of the budget gets a note.
COSTLY_START = 0.2


def _corners(study: Study, objective: str) -> list[Point]:
    """The options of the model, objective and problem at which the problem is tried. The middle comes first."""
    options = {key: domain for key, domain in study.space.items() if "." in key}
    if objective:
        own = [f"objective.{name}" for name in objective_named(objective).options]
        options = {key: domain for key, domain in options.items() if key in own or not key.startswith("objective.")}
    ends = {key: extremes(domain) for key, domain in options.items()}
    centre = {key: middle(key, domain) for key, domain in options.items()}
    if math.prod(map(len, ends.values())) <= CORNERS:
        points = [dict(zip(ends, corner, strict=True)) for corner in itertools.product(*ends.values())]
    else:  # each option in turn, and all together at either end
        points = [centre | {key: value} for key, values in ends.items() for value in values]
        points += [{key: values[end] for key, values in ends.items()} for end in (0, -1)]
    return list({repr(point): point for point in (centre, *points)}.values())


class Feasible:
    """The budget, methods, batch sizes and stages that a study can pay for. What it cannot run is refused."""

    def __init__(self, study: Study, inputs: Inputs) -> None:
        self.study, self.inputs = study, inputs
        self._divided = study.resources.processes > 1 or any(extremes(study.space.get("micro_batch")))
        if self._divided and "single-point" in as_list(study.space.get("correction")):
            raise SettingError(
                "the single-point correction cannot be split; with micro_batch or processes, use two-point"
            )
        names = [objective.name for objective in study.objectives] or [""]
        self._planners = {name: self._variants(name) for name in names}
        #: The first objective's problem, at the middle of the space.
        self.problem = self._planners[names[0]][0].problem
        self._ranges = defaults.ranges(self.problem, "plain", study.defaults)
        #: The starts that trials may have. None is the problem's own.
        self.starts = extremes(study.space.get("start", self._ranges.get("start")))
        #: The shares of a warm start. The default one is left out if the budget cannot pay for it.
        self.warm_starts = study.space.get("warm_start", 0.0)
        if any(extremes(self.warm_starts)):
            self.problem.warm_problem()
        self.samples = study.budget.samples or defaults.samples(self.problem)
        #: For each objective, the domains of B1 and B2.
        self.batches = {name: self._batches(name) for name in names}
        self.methods = [method for method in study.methods or defaults.methods(study) if self._allows(method)]
        self.stages = {
            (method, rule): self._stages(method, rule)
            for method in self.methods
            for rule in study.rules
            if applies("stages", method, rule)
        }
        if "warm_start" not in study.space and "warm_start" in self._ranges:
            self._limit_warm_starts()
        self._note_costly_start()

    def _limit_warm_starts(self) -> None:
        self.warm_starts = self._ranges["warm_start"]
        for method, rule in itertools.product(self.methods, self.study.rules):
            if self._first_refusal(method=method, rule=rule, stages=max(extremes(self.stages.get((method, rule), 1)))):
                self.warm_starts = 0.0

    def _variants(self, objective: str) -> list[Planner]:
        planners, errors = [], []
        for point in _corners(self.study, objective):
            job = job_at(self.study, point | {"objective": objective})
            try:
                problem = make_problem(RunConfig.model_validate(job | {"budget": {"samples": 1}}), self.inputs, CPU)
            except UserCodeError as error:
                errors.append(error)
                continue
            preflight.check_runs(problem, self.inputs)
            if self._divided and not problem.divisible:
                problem.divide(Division(micro_batch=1))  # which says why it cannot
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
        others: dict[str, list[Any]] = {
            key: extremes(space[key]) for key in ("snapshot_every", "precision", "iterate") if key in space
        }
        others["start"] = self.starts
        others["warm_start"] = [
            0.0 if objective and objective_named(objective).baseline else max(extremes(self.warm_starts))
        ]
        growth = max(extremes(space.get("growth", Settings.growth)))
        corners = itertools.product(self._planners[objective], self._shapes(batches), *others.values())
        try:
            for planner, shape, *values in corners:
                member = Settings(**settings, **dict(zip(others, values, strict=True)), growth=growth)
                member = replace(member, **shape.model_dump(exclude={"samples"}))
                schedule = planner.schedule(member, samples=shape.samples or self.samples)
                for mark in schedule.marks(self.study.budget.evaluations):
                    schedule.rates(max(0, mark - schedule.warm_steps - 1))  # a rule of the user's may fail only here
        except SettingError as error:
            return error
        return None

    def _batches(self, objective: str) -> dict[str, Any]:
        """The domains of B1 and B2. The default ones lose the sizes that the budget cannot pay for."""
        if self.study.shapes:
            return self.study.shapes[0].model_dump(exclude={"samples"})
        given = {key: self.study.space[key] for key in BATCH if key in self.study.space}
        smallest = min(self._planners[objective], key=lambda planner: planner.problem.num_blocks)
        batches = dict(zip(BATCH, defaults.batches(smallest, self.samples, self.study.defaults), strict=True)) | given
        if smallest.problem.blocks_are_items and list(given) == [BATCH[1]]:  # a batch has max(B1, B2) pairs
            batches[BATCH[0]] = [min(smallest.problem.num_blocks, *extremes(given[BATCH[1]]))]
        ordinary = bool(objective) and objective_named(objective).baseline and not smallest.problem.blocks_are_items
        if ordinary and BATCH[0] not in given:  # it trains all tasks in each step
            batches[BATCH[0]] = batches[BATCH[0]][-1:]
        for key in set(BATCH) - set(given) if self.study.defaults.fits_batches else ():
            batches[key] = sorted({*batches[key], *(start[key] for start in self.study.search.start if key in start)})
        if ordinary and max(extremes(batches[BATCH[0]])) > (tasks := smallest.problem.num_blocks):
            batches[BATCH[0]] = [tasks] if len(self._planners) > 1 else batches[BATCH[0]]  # it was meant for a rival
        for key in reversed(BATCH):
            while key not in given and len(batches[key]) > 1 and self._refusal(objective, batches, method="sox"):
                batches[key] = batches[key][:-1]
        return batches

    def _first_refusal(self, **settings: Any) -> SettingError | None:
        return next(filter(None, (self._refusal(name, b, **settings) for name, b in self.batches.items())), None)

    def _allows(self, method: str) -> bool:
        stages = 1 if "stages" not in self.study.space else min(extremes(self.study.space["stages"]))
        refusals = (self._first_refusal(method=method, rule=rule, stages=stages) for rule in self.study.rules)
        refusal = next(filter(None, refusals), None)
        costly = self.problem.comparisons_per_pass > self.study.defaults.most_comparisons
        if costly and method_named(method).snapshots and not self.study.methods:
            refusal = SettingError(f"its exact pass compares {self.problem.comparisons_per_pass:,} pairs; see methods")
        if refusal is None:
            return True
        if self.study.methods or method == defaults.methods(self.study)[0]:
            raise refusal
        self.inputs.note(f"{method} is left out: {refusal}")
        return False

    def _stages(self, method: str, rule: str) -> Any:
        """The numbers of stages that leave every stage long enough."""
        domain = self.study.space.get("stages", self._ranges["stages"])
        counts = range(int(domain.low), int(domain.high) + 1) if isinstance(domain, Range) else sorted(as_list(domain))
        allowed = list(
            itertools.takewhile(lambda s: not self._first_refusal(method=method, rule=rule, stages=s), counts)
        )
        if len(allowed) < len(counts) and ("stages" in self.study.space or not allowed):
            self.inputs.note(f"the budget allows {method} at most {max(allowed, default=1)} of the stages of {rule}")
        if isinstance(domain, Range) and allowed:
            return domain.model_copy(update={"high": allowed[-1]})
        return allowed or 1

    def _note_costly_start(self) -> None:
        if all(method_named(method).snapshots for method in self.methods):
            return
        for objective, (planner, *_) in self._planners.items():
            for shape, start in itertools.product(self._shapes(self.batches[objective]), self.starts):
                settings = Settings(method="sox", start=start, **shape.model_dump(exclude={"samples"}))
                plan = planner.schedule(settings, samples=shape.samples or self.samples)
                if (share := plan.costs.start / (plan.budget or 1)) > COSTLY_START:
                    self.inputs.note(
                        f"at the batch shape {shape.label}, the start takes {share:.0%} of budget.samples and leaves "
                        f"{plan.steps:,} steps; set space.start to lazy, or raise budget.samples"
                    )
                    return

    def why_not_packed(self) -> str | None:
        if self._divided and not self.problem.broadcasts:
            return "it runs in parts, by micro_batch or resources.processes"
        problems = (planner.problem for planners in self._planners.values() for planner in planners)
        return next(filter(None, map(packing.why_not_packed, problems)), None)

    def largest_pack(self, gpu_bytes: int | None) -> int:
        """The most members that pay and fit at the largest batch, with every shape in memory at once."""
        if self._divided and not self.problem.broadcasts:
            return 1
        if gpu_bytes:
            gpu_bytes -= self.inputs.bytes_on_gpu(gpu_bytes)
        sizes = []
        for objective, planners in self._planners.items():
            shapes = list(self._shapes(self.batches[objective]))
            b1, b2 = (max(getattr(shape, key) for shape in shapes) for key in BATCH)
            sizes += [packing.largest_pack(p.problem, b1, b2, len(self.study.shapes) or 1, gpu_bytes) for p in planners]
        return min(sizes)

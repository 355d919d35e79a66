"""Finds what a study's data and budget allow before any trial runs, so that no proposal is refused later."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from msvr.algorithms.batches.division import Division
from msvr.algorithms.errors import SettingError
from msvr.algorithms.objectives import objective_named
from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.updates import update_named
from msvr.algorithms.schedules.costs import Planner
from msvr.algorithms.settings import Settings, applies

from ...config import BATCH, RunConfig, Shape, Study
from ...config.domains import Range, as_list, extremes, middle
from ...config.exported import is_exported
from ...errors import UserCodeError
from ...notes import note
from ...search.space import Point
from ...training import packing, preflight
from ...training.inputs import Inputs
from ...training.problems import outline_problem
from . import compiling, defaults, wide_means
from .points import job_at
from .wide_means import WideMeans

#: The problem is built at every corner of its options, if there are no more than this.
CORNERS = 16
#: A start that takes more than this share of the budget is made lazy, or gets a note.
COSTLY_START = 0.2
#: For each objective, the domains of B1 and B2.
Batches = dict[str, dict[str, Any]]


def _corners(study: Study, objective: str) -> list[Point]:
    """Return the options of the model, objective and problem at which the problem is tried. The middle comes first."""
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


def _largest_growth(staging: Mapping[str, Any]) -> float:
    """Return the largest factor by which the batch may grow from the first stage to the last."""
    return float(max(extremes(staging["batch_growth"])) ** (max(extremes(staging["stages"])) - 1))


class Feasible:
    """The budget, methods, batch sizes and stages that a study can pay for. What it cannot run is refused.

    A rung of a ladder is `offered` its batch sizes for each objective, and leaves out the sizes and the methods that
    it cannot pay for.
    """

    def __init__(self, study: Study, inputs: Inputs, offered: Batches | None = None) -> None:
        self.study, self.inputs, self._offered = study, inputs, offered
        self._divided = study.resources.processes > 1 or any(extremes(study.space.get("micro_batch")))
        if self._divided and "single-point" in as_list(study.space.get("correction")):
            raise SettingError(
                "the single-point correction cannot be split; with micro_batch or processes, use two-point"
            )
        names = [objective.name for objective in study.objectives] or [""]
        self._planners = {name: self._variants(name) for name in names}
        #: The first objective's problem, at the middle of the space.
        self.problem = self._planners[names[0]][0].problem
        #: Set if it is a loss on a few wide means, whose defaults differ.
        self.wide = WideMeans.of(self._planners[names[0]][0])
        if self.wide:
            self.study = study = study.model_copy(update={"rules": defaults.rules(study, wide_means.RULES)})
        self._ranges = self.ranges("plain", "sox")
        #: The starts that trials may have. None is the problem's own.
        self.starts = extremes(study.space.get("start", self._ranges.get("start")))
        #: The shares of a warm start. The default one is left out if the budget cannot pay for it.
        self.warm_starts = study.space.get("warm_start", 0.0)
        if any(extremes(self.warm_starts)):
            self.problem.warm_problem()
        #: A trial's length, as its one key of `budget`.
        self.length = study.budget.length or defaults.length(study, self.problem, wide=bool(self.wide))
        #: The samples that this buys `sox`. For a length in seconds, it is only what batch sizes are chosen for.
        self.samples = self._samples(Settings(method="sox"))
        self.batches: Batches = {name: self._batches(name) for name in names}
        #: Whether the default start would take so much of the budget that it is made lazy.
        self.made_lazy = self._may_be_lazy() and (costly := self._costly_start()) is not None
        if self.made_lazy:
            note(f"space.start is set to lazy. Otherwise, {costly}")
            self.starts = ["lazy"]
            self.batches = {name: self._batches(name) for name in names}
        self.methods = self._affordable_methods()
        #: For each method under each stage-wise rule, the domains of `stages` and `batch_growth`.
        self.staging = {
            (method, rule): self._staging(method, rule)
            for method in self.methods
            for rule in study.rules
            if applies("stages", method, rule)
        }
        if "warm_start" not in study.space and "warm_start" in self._ranges:
            self._limit_warm_starts()
        if not all(method_named(method).snapshots for method in self.methods) and (costly := self._costly_start()):
            note(f"{costly}; set space.start to lazy, or raise budget.samples")

    def ranges(self, update: str, method: str) -> dict[str, Any]:
        """Return the default domains of the settings, under this update and this method."""
        ranges = defaults.ranges(self.problem, update)
        if self.wide:
            adaptive = bool(update_named(update).adaptive)
            ranges |= wide_means.ranges(self.problem, adaptive=adaptive, corrected=wide_means.corrects(method))
            if "iterate" in self.study.space:  # a random iterate needs the opening pass
                del ranges["start"]
        return ranges

    def _samples(self, member: Settings) -> int:
        """Return the fewest samples that a trial with these settings gets."""
        if "passes" in self.length:
            return max(1, int(self.length["passes"]) // member.passes_a_step)
        return int(self.length.get("samples") or defaults.samples(self.problem))

    def _limit_warm_starts(self) -> None:
        self.warm_starts = self._ranges["warm_start"]
        for method, rule in itertools.product(self.methods, self.study.rules):
            most = {key: max(extremes(domain)) for key, domain in self.staging.get((method, rule), {}).items()}
            if self._first_refusal(method=method, rule=rule, **most):
                self.warm_starts = 0.0

    def _variants(self, objective: str) -> list[Planner]:
        planners, errors = [], []
        for point in _corners(self.study, objective):
            job = job_at(self.study, point | {"objective": objective})
            try:
                problem = outline_problem(RunConfig.model_validate(job | {"budget": {"samples": 1}}), self.inputs)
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
        """Say why some corner of the space cannot run with these settings, if so."""
        space = self.study.space
        others: dict[str, list[Any]] = {
            key: extremes(space[key]) for key in ("snapshot_every", "precision", "iterate") if key in space
        }
        others["start"] = self.starts
        others["warm_start"] = [
            0.0 if objective and objective_named(objective).baseline else max(extremes(self.warm_starts))
        ]
        growths = extremes(space.get("growth", self._ranges["growth"]))
        others["growth"] = growths if settings.get("batch_growth", 1) != 1 else [max(growths)]
        try:
            for shape, *values in itertools.product(self._shapes(batches), *others.values()):
                corner = settings | dict(zip(others, values, strict=True)) | shape.model_dump(exclude={"samples"})
                self._try(objective, member := Settings(**corner), shape.samples or self._samples(member))
        except SettingError as error:
            return SettingError(str(error).replace("budget.samples", f"budget.{min(self.length)}"))
        return None

    def _try(self, objective: str, member: Settings, samples: int) -> None:
        """Plan the run for each variant of the problem. Those with the same costs have the same plan."""
        batch = member.blocks_per_step, member.samples_per_block, member.parts.snapshots
        for planner in {each.costs(*batch): each for each in self._planners[objective]}.values():
            schedule = planner.schedule(member, samples=samples)
            for mark in schedule.marks(self.study.budget.evaluations):
                schedule.rates(max(0, mark - schedule.warm_steps - 1))  # a rule of the user's may fail only here

    def _batches(self, objective: str) -> dict[str, Any]:
        """Return the domains of B1 and B2. The default ones lose the sizes that the budget cannot pay for."""
        if self.study.shapes:
            return self.study.shapes[0].model_dump(exclude={"samples"})
        if self._offered:
            offered = self._offered[objective]
            return self._affordable(objective, dict(offered), [key for key in BATCH if isinstance(offered[key], list)])
        given = {key: self.study.space[key] for key in BATCH if key in self.study.space}
        smallest = min(self._planners[objective], key=lambda planner: planner.problem.num_blocks)
        batches = dict(zip(BATCH, self._default_batches(smallest), strict=True)) | given
        if smallest.problem.blocks_are_items and list(given) == [BATCH[1]]:  # a batch has max(B1, B2) pairs
            batches[BATCH[0]] = [min(smallest.problem.num_blocks, *extremes(given[BATCH[1]]))]
        ordinary = bool(objective) and objective_named(objective).baseline and not smallest.problem.blocks_are_items
        if ordinary and BATCH[0] not in given:  # it trains all tasks in each step
            batches[BATCH[0]] = batches[BATCH[0]][-1:]
        starts = [s for s in self.study.search.start if not is_exported(s) or s.get("objective", "") == objective]
        for key in set(BATCH) - set(given):
            batches[key] = sorted({*batches[key], *(start[key] for start in starts if key in start)})
        if ordinary and max(extremes(batches[BATCH[0]])) > (tasks := smallest.problem.num_blocks):
            batches[BATCH[0]] = [tasks] if len(self._planners) > 1 else batches[BATCH[0]]  # it was meant for a rival
        return self._affordable(objective, batches, [key for key in BATCH if key not in given])

    def _default_batches(self, planner: Planner) -> tuple[list[int], list[int]]:
        if not self.wide:
            return defaults.batches(planner, self.samples)
        sizes = {size for corrects in (True, False) for size in self.wide.sizes(self.samples, corrects=corrects)}
        return [planner.problem.num_blocks], sorted(sizes)

    def batch_sizes(self, key: str, point: Point) -> Any:
        """Return the domain of B1 or B2 at a point. On wide means, the default B2 depends on the method."""
        domain = self.batches[point.get("objective", "")][key]
        is_chosen = key in self.study.space or self.study.shapes or self._offered
        if not self.wide or key != BATCH[1] or is_chosen or "method" not in point:
            return domain
        suitable = self.wide.sizes(self.samples, corrects=wide_means.corrects(point["method"]))
        asked = [start.get(key) for start in self.study.search.start]
        return [size for size in domain if size in (*suitable, *asked)] or domain

    def _affordable(self, objective: str, batches: dict[str, Any], may_shrink: list[str]) -> dict[str, Any]:
        for key in reversed(may_shrink):
            while len(batches[key]) > 1 and self._refusal(objective, batches, method="sox"):
                batches[key] = batches[key][:-1]
        return batches

    def _first_refusal(self, **settings: Any) -> SettingError | None:
        for objective in self.batches:
            batches = {key: self.batch_sizes(key, settings | {"objective": objective}) for key in BATCH}
            if refusal := self._refusal(objective, batches, **settings):
                return refusal
        return None

    def _affordable_methods(self) -> list[str]:
        """Return the methods that can run. One that the user named, or the first default one, has to."""
        wanted, allowed, reason = self.study.methods or defaults.methods(self.study, wide=bool(self.wide)), [], ""
        for method in wanted:
            if (refusal := self._why_not(method)) is None:
                allowed.append(method)
            elif not self._offered and (self.study.methods or method == wanted[0]):
                raise refusal
            else:
                reason = f"{method} is left out: {refusal}"
                note(reason)
        if not allowed:
            raise SettingError(reason)
        return allowed

    def _why_not(self, method: str) -> SettingError | None:
        pairs = self.problem.comparisons_per_pass
        if pairs > defaults.MOST_COMPARISONS and method_named(method).snapshots and not self.study.methods:
            return SettingError(f"its exact pass compares {pairs:,} pairs; see methods")
        stages = min(extremes(self.study.space.get("stages", 1)))
        refusals = (self._first_refusal(method=method, rule=rule, stages=stages) for rule in self.study.rules)
        return next(filter(None, refusals), None)

    def _staging(self, method: str, rule: str) -> dict[str, Any]:
        """Return the domains of `stages` and `batch_growth`. By default the batch grows only if that costs no stage."""
        space = self.study.space
        stages, growth = space.get("stages", self._ranges["stages"]), space.get("batch_growth", 1.0)
        counts = range(int(stages.low), int(stages.high) + 1) if isinstance(stages, Range) else sorted(as_list(stages))

        def allowed_with(growth: Any) -> list[int]:
            def fits(count: int) -> bool:
                given = {"method": method, "rule": rule, "stages": count}
                return not any(self._first_refusal(**given, batch_growth=each) for each in extremes(growth))

            return list(itertools.takewhile(fits, counts))

        allowed = allowed_with(growth)
        searched = self._ranges.get("batch_growth") if not self.study.search.is_grid else None
        if "batch_growth" not in space and searched and allowed_with(searched) == allowed:
            growth = searched
        asked = "stages" in space or (not allowed and "rules" in self.study.model_fields_set)
        if len(allowed) < len(counts) and asked and not self._offered:
            note(f"the budget allows {method} at most {max(allowed, default=1)} of the stages of {rule}")
        limited = stages.model_copy(update={"high": allowed[-1]}) if isinstance(stages, Range) and allowed else allowed
        return {"stages": limited or 1, "batch_growth": growth}

    def _may_be_lazy(self) -> bool:
        space = self.study.space
        return "start" not in space and "iterate" not in space

    def _costly_start(self) -> str | None:
        """Say at which batch shape a start from every block takes much of the budget, if at any."""
        for objective, (planner, *_) in self._planners.items():
            for shape, start in itertools.product(self._shapes(self.batches[objective]), self.starts):
                settings = Settings(method="sox", start=start, **shape.model_dump(exclude={"samples"}))
                plan = planner.schedule(settings)
                samples = shape.samples or self.samples
                if (share := plan.costs.start / samples) > COSTLY_START:
                    steps = max(0, plan.timeline.steps_within(samples))
                    return (
                        f"at the batch shape {shape.label}, the start takes {share:.0%} of budget.samples and leaves "
                        f"{steps:,} steps"
                    )
        return None

    def repays_compiling(self, point: Point) -> bool:
        """Tell whether a point's pack should compile its step. Users' code, and GPUs, do only when they are told to."""
        study = self.study
        # The time of its full size is a ladder's unit of cost.
        is_timed = study.budget.seconds or (study.ladder and not self._offered)
        if is_timed or study.own_code or self.inputs.gpu_bytes or self._divided or point.get("batch_growth", 1) != 1:
            return False
        planners = self._planners.get(point.get("objective", ""))  # an earlier trial's objective may be gone
        shapes = list(self._shapes(point))
        return bool(planners and all(compiling.repays(planner, shapes, self.samples) for planner in planners))

    def why_not_packed(self) -> str | None:
        if self._divided and not self.problem.broadcasts:
            return "it runs in parts, by micro_batch or resources.processes"
        problems = (planner.problem for planners in self._planners.values() for planner in planners)
        return next(filter(None, map(packing.why_not_packed, problems)), None)

    def largest_pack(self, gpu_bytes: int | None) -> int:
        """Return the most members that pay and fit at the largest batch, with every shape in memory at once."""
        if (self._divided and not self.problem.broadcasts) or self.study.budget.seconds:
            return 1
        if gpu_bytes:
            gpu_bytes -= self.inputs.bytes_on_gpu(gpu_bytes)
        sizes, grown = [], max(map(_largest_growth, self.staging.values()), default=1)
        for objective, planners in self._planners.items():
            shapes = list(self._shapes(self.batches[objective]))
            b1, b2 = (max(getattr(shape, key) for shape in shapes) for key in BATCH)
            sizes += [
                packing.largest_pack(p.problem, b1, b2, len(self.study.shapes) or 1, gpu_bytes, grown) for p in planners
            ]
        return min(sizes)

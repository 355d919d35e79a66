"""A run of our solver at several sizes, for a ladder. Each size has a space of its own."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msvr.algorithms.errors import SettingError
from msvr.algorithms.objectives import objective_named
from msvr.algorithms.scoring import METRICS

from ...config import BATCH, LISTED, Range, RunConfig, Study, as_list, scaling
from ...config.domains import extremes, holds, middle, nearest
from ...config.exported import REFERENCE
from ...config.rungs import LADDER_TRIALS, OWNERS, Changes
from ...config.scaling import Exponents, Scaling, Size
from ...errors import InputError, describe
from ...notes import logged, note, note_log
from ...record.trial import Trial
from ...search.sizes import Sizes, Version
from ...search.space import Point, Space
from ...training.problems import outline_problem
from ...training.testing import value_at_start, value_by_chance
from ...training.width import trained_shapes, widening
from .feasible import Batches
from .space import SolverSpace
from .stand_ins import StandIn, stand_ins_for
from .work import work_of

#: The evaluations of a trial on the smallest rung, which prunes, and on a later stand-in. They cost a small run much.
EVALUATIONS = 4, 2
#: `auto` leaves out its smallest rung, its second or a later one if it has more of the full size's work.
MOST_WORK = math.inf, 1 / 3, 1 / 6
#: It goes no further down than a rung with less.
LEAST_WORK = 1 / 100
#: A rung that `auto` makes must do with this share of the next one's work.
WORTH_A_RUNG = 0.75
#: The probe is a run of the full size that is cut into so many evaluations, and ends at the second.
PROBE_EVALUATIONS = 128


class SolverSizes(Sizes):
    """The rates follow the width, the batch and the samples, and theory says what to expect."""

    alike = ("objective", "rule", "update")
    branching = tuple(LISTED)
    how_to_shrink = "give each fewer samples or a narrower model; a smaller batch alone takes more steps"

    def __init__(self, full: SolverSpace) -> None:
        self._full, given = full, full.study.ladder
        self.perfect_value = 1.0 if full.goal.metric in METRICS else None
        stand_ins = [StandIn(changes) for changes in given] if isinstance(given, list) else _chosen_by_auto(full)
        versions, methods = [_version(full, full, {})], full.methods
        for number, stand_in in reversed(list(enumerate(stand_ins))):  # a rung has no method that the next one lacks
            with note_log() as log:
                self._smallest = _space(full, stand_in, number, methods)
            versions.insert(0, _version(self._smallest, full, stand_in.changes))
            methods = self._smallest.methods
        for text in log.notes:
            if text not in logged():
                note(f"on rung 0, {text}")
        super().__init__(versions)

    def decides_size(self, key: str) -> bool:
        return key in BATCH or key.partition(".")[0] in OWNERS

    def priors(self, point: Point) -> Exponents:
        return scaling.from_theory(point["update"], point["method"])

    def bounded(self, key: str, value: float) -> float:
        return scaling.within_bounds(key, value)

    def options(self, point: Point) -> list[str]:
        return [key for key in point if key.startswith(("model.", "objective.", "problem."))]

    def carried(self, point: Point, source: Space, target: Space) -> Point:
        """Move a point to another rung. A batch size keeps its place among the choices."""
        assert isinstance(source, SolverSpace)
        reference = source.reference(point)

        def choose(key: str, domain: Any) -> Any:
            if key in BATCH:
                return round(nearest(key, domain, point[key] * middle(key, domain) / reference[key]))
            return point[key] if key in point and holds(domain, point[key]) else middle(key, domain)

        return target.build(choose)

    def untrained_value(self) -> float | None:
        """Return the value by chance or, where there is none, that of the smallest model before it is trained."""
        space, metric = self._smallest, self._smallest.goal.metric
        if (chance := value_by_chance(space.problem, metric)) is not None:
            return chance
        run = RunConfig.model_validate(space.run_config(space.centre(next(space.heads()))))
        return value_at_start(lambda: outline_problem(run, space.inputs), metric)

    def probe(self) -> tuple[Point, dict[str, Any]]:
        """Choose the quickest run that the full size allows, so that the stand-ins' share is never taken too large."""
        space = self._full
        point = space.centre(min(space.branches({}), key=lambda each: each["method"] != "bsgd"))
        point |= {key: max(extremes(space.domain(key, point))) for key in BATCH}
        point |= {key: min(extremes(space.domain(key, point))) for key in ("lr", "warm_start") if key in point}
        config = space.run_config(point)
        config["budget"] |= {"evaluations": PROBE_EVALUATIONS, "keep": "last"}
        return point, config

    def seconds_of_full_run(self, probe: Trial) -> float:
        """Go by the probe's quickest stretch, since a process's first steps, or a busy machine, only add time."""
        samples, evaluations = self._full.samples, self._full.study.budget.evaluations
        estimates, before = [], {"seconds": 0, "samples": 0}
        for evaluation in probe.evaluations:
            seconds, drawn = (evaluation["rows"][0][key] - before[key] for key in ("seconds", "samples"))
            estimates.append(seconds * samples / drawn + evaluations * max(0, evaluation["busy"] - seconds))
            before = evaluation["rows"][0]
        return float(min(estimates))

    def with_scaling(self, config: dict[str, Any], scaling: Mapping[str, Any]) -> dict[str, Any]:
        return config | {"scaling": Scaling.model_validate(scaling).model_dump(mode="json")}


def _version(space: SolverSpace, full: SolverSpace, changes: Changes) -> Version:
    width = widening(trained_shapes(full.problem), trained_shapes(space.problem)).ratio
    sizes = [[x for own in space.feasible.batches.values() for x in extremes(own[key])] for key in BATCH]
    least, most = ("x".join(str(end(each)) for each in sizes) for end in (min, max))
    options = [f"{key} {value}" for key, value in changes.items() if "." in key]
    shape = f"{space.samples:,} samples, " + (
        f"batch shape {least}" if least == most else f"batch shapes {least} to {most}"
    )

    def size(point: Point) -> Size:
        return scaling.size_of(width, space.reference(point), paired=space.study.paired)

    return Version(space, ", ".join([*options, shape]), work_of(space) / work_of(full), size)


def _chosen_by_auto(full: SolverSpace) -> list[StandIn]:
    """Choose the stand-ins that save enough, from the smallest up.

    Where steps are most of the work, a smaller batch can eat what fewer samples save.
    """

    def work(stand_in: StandIn) -> float:
        with note_log():  # the user hears only of the rung that is chosen
            return work_of(_space(full, stand_in, 0, full.methods)) / work_of(full)

    largest, *smaller = stand_ins_for(full)
    while (share := work(largest)) > WORTH_A_RUNG and largest.shrinking > 1:
        largest = largest._replace(shrinking=largest.shrinking // 2)
    chosen = [(largest, share)]
    with suppress(InputError):  # a stand-in that cannot run ends the descent
        for stand_in in smaller:
            if chosen[0][1] < LEAST_WORK or (share := work(stand_in)) > WORTH_A_RUNG * chosen[0][1]:
                break
            chosen.insert(0, (stand_in, share))
    return [stand_in for place, (stand_in, share) in enumerate(chosen) if share <= MOST_WORK[min(place, 2)]]


def _space(full: SolverSpace, stand_in: StandIn, number: int, methods: list[str]) -> SolverSpace:
    """Build a stand-in's space, with the ranges of the rates moved to its size."""
    study, batches = _study(full, stand_in, methods, EVALUATIONS[number > 0]), _batches(full, stand_in)
    head = next(full.heads())
    try:
        unmoved = SolverSpace(study, full.inputs, batches)
        sizes = (_version(space, full, {}).size(head) for space in (full, unmoved))
        moved = _with_rates_moved(study, scaling.from_theory(head["update"], head["method"]), *sizes)
        return SolverSpace(moved, full.inputs, batches)
    except (InputError, SettingError) as error:
        raise InputError(f"rung {number} of the ladder cannot run: {error}") from None
    except Exception as error:  # from the user's model, which a study without a ladder would meet in a trial
        raise InputError(f"rung {number} of the ladder cannot run: {describe(error)}") from error


def _study(full: SolverSpace, stand_in: StandIn, methods: list[str], evaluations: int) -> Study:
    """Return a stand-in's study. It begins from the folder's, so that running that file gives the same rungs."""
    study, changes = full.filled(full.study.budget.trials or LADDER_TRIALS), stand_in.changes
    budget = {
        "samples": changes.get("samples", full.samples),
        "evaluations": min(evaluations, study.budget.evaluations),
    }
    gone = {*BATCH, *changes}
    starts = [
        {key: None if key == REFERENCE else value for key, value in start.items() if key not in gone}
        for start in study.search.start
        if start.get("method", methods[0]) in methods
    ]
    update = {
        "methods": methods,
        "budget": study.budget.model_copy(update=budget),
        "space": {key: domain for key, domain in study.space.items() if key not in gone},
        "search": study.search.model_copy(update={"start": starts}),
    }
    for owner in OWNERS:
        options = {key.partition(".")[2]: value for key, value in changes.items() if key.startswith(f"{owner}.")}
        if options:
            named = getattr(study, owner)
            update[owner] = type(named).model_validate(named.model_dump() | options)
    return study.model_copy(update=update)


def _batches(full: SolverSpace, stand_in: StandIn) -> Batches:
    def shrunk(domain: Any) -> Any:
        if isinstance(domain, Range):
            (low,), (high,) = shrunk(domain.low), shrunk(domain.high)
            return domain.model_copy(update={"low": low, "high": high})
        return sorted({max(1, round(size / stand_in.shrinking)) for size in as_list(domain)})

    batches, on_pairs = {}, full.problem.blocks_are_items
    for objective, domains in full.feasible.batches.items():
        given = {name: stand_in.changes[name] for name in BATCH if name in stand_in.changes}
        if on_pairs and len(given) == 1:  # a batch has max(B1, B2) pairs, so either key gives its size
            given = {BATCH[0]: min(full.problem.num_blocks, *given.values()), BATCH[1]: 1} | given
        if objective and objective_named(objective).baseline and not on_pairs:  # it trains all tasks in each step
            given.pop(BATCH[0], None)
        shrinks = BATCH if on_pairs else BATCH[1:]
        batches[objective] = domains | {key: shrunk(domains[key]) for key in shrinks} | given
    return batches


def _with_rates_moved(study: Study, exponents: Exponents, before: Size, after: Size) -> Study:
    """Move the rates in `space` and `search.start` to another size. A rate that `space` fixes stays as it is."""
    space, starts = dict(study.space), [dict(start) for start in study.search.start]
    for rate, powers in exponents.items():
        moved, domain = partial(scaling.resized, rate, powers=powers, before=before, after=after), space.get(rate)
        if isinstance(domain, Range):
            space[rate] = domain.model_copy(update={"low": moved(domain.low), "high": moved(domain.high)})
        elif len(as_list(domain)) > 1:
            space[rate] = list(dict.fromkeys(map(moved, as_list(domain))))
        elif domain is not None:
            continue
        for start in starts:
            if rate in start:
                start[rate] = moved(start[rate])
    return study.model_copy(update={"space": space, "search": study.search.model_copy(update={"start": starts})})

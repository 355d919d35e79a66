"""A run of our solver at several sizes, for a ladder. Each size has a space of its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from msvr.algorithms.errors import SettingError, unknown
from msvr.algorithms.objectives import objective_named
from msvr.algorithms.scoring import METRICS

from ...config import BATCH, Range, RunConfig, Study, as_list, rungs, scaling
from ...config.domains import extremes, is_positive_number
from ...config.exported import REFERENCE
from ...config.rungs import LADDER_TRIALS, OWNERS, Changes
from ...config.scaling import AXES, SCALED_RATES, Exponents, Scaling, Size
from ...errors import InputError, describe
from ...notes import logged, note, note_log
from ...record.trial import Trial
from ...search.sizes import Sizes, Version, stated_work
from ...search.space import Point
from ...training.problems import outline_problem
from ...training.testing import value_at_start, value_by_chance
from ...training.width import trained_shapes, widening
from .feasible import Batches
from .space import SolverSpace
from .stand_ins import StandIn, stand_ins_for
from .work import work_of

#: The evaluations of a stand-in's trial. They cost a small run much.
EVALUATIONS = 4
#: This is added to an error before its logarithm is taken.
LEAST_ERROR = 1e-4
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

    how_to_shrink = "give it fewer samples or a narrower model; a smaller batch alone takes more steps"

    def __init__(self, full: SolverSpace) -> None:
        self._full, self.step_sizes = full, ["lr"]
        self.batches = [BATCH[0] if full.study.paired else BATCH[1]]
        versions, logs = [], []
        for number, stand_in in enumerate(_stand_ins(full)):
            with note_log() as log:
                versions.append(_version(_space(full, stand_in, number), full, stand_in.changes))
            logs.append(log)
        super().__init__(versions, _version(full, full, {}))
        for text in logs[versions.index(self.versions[0])].notes:
            if text not in logged():
                note(f"on rung 0, {text}")

    def decides_size(self, key: str) -> bool:
        return key in BATCH or key.partition(".")[0] in OWNERS

    def loss(self, value: float | None) -> float:
        """Take a score that is perfect at 1 by the logarithm of its error, which behaves alike on all rungs."""
        if value is None or self._goal.metric not in METRICS or self._goal.mode != "max":
            return super().loss(value)
        return math.log(max(0, 1 - value) + LEAST_ERROR)

    def priors(self, point: Point) -> Exponents:
        """Beside theory's powers of the rates, a batch size is expected to keep its place among its rung's choices."""
        axes = ("batch", "batch") if self._full.study.paired else ("blocks", "batch")
        batches = {key: dict.fromkeys(AXES, 0.0) | {axis: 1.0} for key, axis in zip(BATCH, axes, strict=True)}
        return scaling.from_theory(point["update"], point["method"]) | batches

    def shift(self, key: str, choice: str) -> float:
        return {"update": 1.0, "objective": 0.4, "rule": 0.3}.get(key, 0.0)

    @cached_property
    def untrained_value(self) -> float | None:  # type: ignore[override]
        """The value by chance or, where there is none, that of the smallest model before it is trained."""
        space, metric = self.versions[0].space, self._goal.metric
        assert isinstance(space, SolverSpace)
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

    def seconds_of_full_run(self, probe: Trial, seconds_of: Callable[[Mapping[str, Any]], float]) -> float:
        """Go by the probe's quickest stretch, since a process's first steps only add time."""
        samples, evaluations = self._full.samples, self._full.study.budget.evaluations
        estimates, before = [], {"seconds": 0, "samples": 0}
        for evaluation in probe.evaluations:
            stepping, drawn = (evaluation["rows"][0][key] - before[key] for key in ("seconds", "samples"))
            share = min(1, stepping / max(evaluation["busy"], 1e-9))
            estimates.append(seconds_of(evaluation) * (share * samples / drawn + (1 - share) * evaluations))
            before = evaluation["rows"][0]
        return float(min(estimates))

    def with_scaling(
        self,
        config: dict[str, Any],
        point: Point,
        exponents: Exponents,
        at_prior: Mapping[str, Sequence[str]],
        measured: Mapping[str, tuple[float, float]],
    ) -> dict[str, Any]:
        """Add the powers of the rates, and those of the batch that have been learnt. A fixed step size has theory's."""
        kept = {"lr": self.priors(point)["lr"]} | {key: exponents[key] for key in SCALED_RATES if key in exponents}
        for key in (each for each in self.batches if each in exponents):
            if learnt := {axis: exponents[key][axis] for axis in ("width", "samples") if axis not in at_prior[key]}:
                kept[key] = learnt
        return config | {"scaling": Scaling(exponents=kept, measured=dict(measured)).model_dump(mode="json")}


def _stand_ins(full: SolverSpace) -> list[StandIn]:
    """Return the stand-ins that the key `ladder` asks for."""
    study = full.study
    if isinstance(study.ladder, list):
        return [StandIn(changes) for changes in study.ladder]
    if study.ladder == "auto":
        return _chosen_by_auto(full)
    options = {
        f"{owner}.{name}": x
        for owner in OWNERS
        if (named := getattr(study, owner))
        for name, x in named.options.items()
    }
    sizes = {"samples": full.samples} | {
        key: size for key, size in options.items() if size and all(map(is_positive_number, as_list(size)))
    }
    if stray := [key for key in rungs.sizes_in(study.ladder) if key not in sizes or key in study.space]:
        raise InputError(f"ladder.shrink: {unknown('size', stray[0], sizes.keys() - study.space.keys())}")
    own = {key: sizes[key] for key in rungs.sizes_in(study.ladder)}
    return [StandIn(changes) for changes in rungs.shrunk(study.ladder, own, dict.fromkeys(own, 2) | {"samples": 1})]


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

    head, cost = next(full.heads()), full.study.budget.cost
    full_size = scaling.size_of(1, full.reference(head), paired=full.study.paired)
    work = stated_work(cost, size(head), full_size) if cost else work_of(space) / work_of(full)
    return Version(space, ", ".join([*options, shape]), work, size)


def _chosen_by_auto(full: SolverSpace) -> list[StandIn]:
    """Choose the stand-ins that save enough, from the smallest up.

    Where steps are most of the work, a smaller batch can eat what fewer samples save.
    """

    def work(stand_in: StandIn) -> float:
        with note_log():  # the user hears only of the rung that is chosen
            return work_of(_space(full, stand_in, 0)) / work_of(full)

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


def _space(full: SolverSpace, stand_in: StandIn, number: int) -> SolverSpace:
    """Build a stand-in's space, with the ranges of the rates moved to its size."""
    study, batches = _study(full, stand_in), _batches(full, stand_in)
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


def _study(full: SolverSpace, stand_in: StandIn) -> Study:
    """Return a stand-in's study. It begins from the folder's, so that running that file gives the same rungs."""
    study, changes = full.filled(full.study.budget.trials or LADDER_TRIALS), stand_in.changes
    budget = {
        "samples": changes.get("samples", full.samples),
        "evaluations": min(EVALUATIONS, study.budget.evaluations),
    }
    gone = {*BATCH, *changes}
    starts = [
        {key: None if key == REFERENCE else value for key, value in start.items() if key not in gone}
        for start in study.search.start
    ]
    update = {
        "methods": full.methods,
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

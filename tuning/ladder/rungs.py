"""Builds a ladder's rungs, each with a space of its own, and refuses those that cannot run or save nothing."""

import math
from contextlib import suppress
from itertools import pairwise
from typing import Any

from msvr.algorithms.errors import SettingError
from msvr.algorithms.objectives import objective_named

from ..config import BATCH, Range, Study, as_list, scaling
from ..config.exported import REFERENCE
from ..config.rungs import FULL_RUNS, OWNERS
from ..config.scaling import SCALED_RATES, Size
from ..errors import InputError, describe
from ..search.feasible import Batches
from ..search.points import Point
from ..search.proposals import Arm
from ..search.space import Space
from ..training.width import trained_shapes, widening
from . import auto
from .auto import StandIn
from .work import work_of

#: The default of `budget.trials`, which bounds the smallest rung.
TRIALS = 96
#: Of a trial on the smallest rung, which prunes, and on a later stand-in. They are much of a small run's cost.
EVALUATIONS = 4, 2
#: `auto` leaves out its smallest rung, its second or a later one if it has more of the full size's work.
MOST_WORK = math.inf, 1 / 3, 1 / 6
#: It goes no further down than a rung with less.
LEAST_WORK = 1 / 100
#: A rung must do with this share of the next one's work, and one that `auto` makes with that share.
CHEAPER, WORTH_A_RUNG = 0.95, 0.75


class Rung(Arm):
    """One size of the run, and the trials at it."""

    space: Space

    def __init__(self, space: Space, number: int, stand_in: StandIn | None, full: Space) -> None:
        super().__init__(space, {})
        self.number, self.name, self.is_full = number, f"rung {number}", stand_in is None
        self.changes = stand_in.changes if stand_in else {}
        #: Both as shares of the full size's.
        self.width = widening(trained_shapes(full.problem), trained_shapes(space.problem)).ratio
        self.work = work_of(space) / work_of(full)

    def size(self, point: Point) -> Size:
        """That at which the point's rates hold."""
        return scaling.size_of(self.width, self.space.reference(point), paired=self.space.study.paired)

    def describe(self, point: Point) -> dict[str, Any]:
        config = self.space.run_config(point)
        config["budget"] |= {} if self.is_full else {"metric_only": True}
        return {"config": config, "rung": self.number}

    @property
    def label(self) -> str:
        """Its size in words."""
        reference = self.space.reference(next(self.space.heads()))
        options = [f"{key} {value}" for key, value in self.changes.items() if "." in key]
        shape = f"{reference['samples']:,} samples, batch shape {reference[BATCH[0]]}x{reference[BATCH[1]]}"
        return ", ".join([*options, shape])


def with_ladder_defaults(study: Study) -> Study:
    budget = {"trials": study.budget.trials or TRIALS, "full_runs": study.budget.full_runs or FULL_RUNS}
    return study.model_copy(update={"budget": study.budget.model_copy(update=budget)}) if study.ladder else study


def make_rungs(full: Space) -> list[Rung]:
    """From the smallest to the full size."""
    given = full.study.ladder
    stand_ins = [StandIn(changes) for changes in given] if isinstance(given, list) else _chosen_by_auto(full)
    rungs = [Rung(full, len(stand_ins), None, full)]
    for number, stand_in in reversed(list(enumerate(stand_ins))):
        space = _space(full, stand_in, number, rungs[0].space.methods, tells=number == 0)
        rungs.insert(0, Rung(space, number, stand_in, full))
    for rung, following in pairwise(rungs):
        if rung.work > CHEAPER * following.work:
            other = "the full size" if following.is_full else following.name
            raise InputError(
                f"{rung.name} of the ladder ({rung.label}) is no cheaper than {other}: it has about "
                f"{rung.work / following.work:.2g} times the work. List the smallest first, and give each fewer "
                "samples or a narrower model; a smaller batch alone takes more steps"
            )
    return rungs


def _chosen_by_auto(full: Space) -> list[StandIn]:
    """From the smallest up. Where steps are most of the work, a smaller batch can eat what fewer samples save."""

    def work(stand_in: StandIn) -> float:
        return work_of(_space(full, stand_in, 0, full.methods, tells=False)) / work_of(full)

    largest, *smaller = auto.stand_ins(full)
    while (share := work(largest)) > WORTH_A_RUNG and largest.shrinking > 1:
        largest = largest._replace(shrinking=largest.shrinking // 2)
    chosen = [(largest, share)]
    with suppress(InputError):  # a stand-in that cannot run ends the descent
        for stand_in in smaller:
            if chosen[0][1] < LEAST_WORK or (share := work(stand_in)) > WORTH_A_RUNG * chosen[0][1]:
                break
            chosen.insert(0, (stand_in, share))
    return [stand_in for place, (stand_in, share) in enumerate(chosen) if share <= MOST_WORK[min(place, 2)]]


def _space(full: Space, stand_in: StandIn, number: int, methods: list[str], *, tells: bool) -> Space:
    """With the ranges of the rates moved to the stand-in's size. It `tells` the user what it leaves out."""
    notes, batches = full.inputs.notes, _batches(full, stand_in)
    known = len(notes)
    study = _study(full, stand_in, methods, EVALUATIONS[number > 0])
    try:
        unmoved = Rung(Space(study, full.inputs, batches), number, stand_in, full)
        space = Space(_with_rates_moved(study, Rung(full, 0, None, full), unmoved), full.inputs, batches)
    except (InputError, SettingError) as error:
        raise InputError(f"rung {number} of the ladder cannot run: {error}") from None
    except Exception as error:  # from the user's model, which a study without a ladder would meet in a trial
        raise InputError(f"rung {number} of the ladder cannot run: {describe(error)}") from error
    notes[known:] = [f"on rung {number}, {note}" for note in notes[known:]] if tells else []
    return space


def _study(full: Space, stand_in: StandIn, methods: list[str], evaluations: int) -> Study:
    """It begins from the study as its folder holds it, so that running that file gives the same rungs."""
    study, changes = full.filled(full.study.budget.trials or TRIALS), stand_in.changes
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


def _batches(full: Space, stand_in: StandIn) -> Batches:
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


def _with_rates_moved(study: Study, full: Rung, rung: Rung) -> Study:
    """`space` and `search.start` speak of the full size. A rate that is fixed there stays as it is."""
    head = next(full.space.heads())
    exponents = scaling.from_theory(head["update"], head["method"])
    space, starts = dict(study.space), [dict(start) for start in study.search.start]
    for rate in SCALED_RATES:
        times, domain = scaling.factor(exponents[rate], full.size(head), rung.size(head)), space.get(rate)
        if isinstance(domain, Range):
            low, high = (scaling.within_bounds(rate, end * times) for end in (domain.low, domain.high))
            space[rate] = domain.model_copy(update={"low": low, "high": high})
        elif len(as_list(domain)) > 1:
            space[rate] = list(dict.fromkeys(scaling.within_bounds(rate, each * times) for each in as_list(domain)))
        elif domain is not None:
            continue
        for start in (each for each in starts if rate in each):
            start[rate] = scaling.within_bounds(rate, start[rate] * times)
    return study.model_copy(update={"space": space, "search": study.search.model_copy(update={"start": starts})})

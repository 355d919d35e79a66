"""A run's schedule: the settings, the batch and the rates in force at each step, and when it is evaluated."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from typing import NamedTuple

from ..errors import SettingError
from ..parts.rules import Scales
from ..settings import COUNT, Reference, Settings, applies
from .stages import RATES, Measure, Stages
from .timeline import Costs, Timeline

__all__ = ["RATES", "Costs", "Schedule"]


class Leg(NamedTuple):
    """From `first` done steps on, the run follows these stages, in which it is `shift` steps further."""

    first: int
    stages: Stages
    shift: int
    #: The whole run and its length, if no later change comes.
    timeline: Timeline
    steps: int | None


class Schedule:
    """Turns settings and a length, in samples or in steps, into a plan. With neither, the run has no end.

    After one of the settings' `changes`, a run goes on as a run with the new settings would, at the same samples.
    The `warm_steps` of a warm start come before the length. Only `marks` and the totals count them.
    Without `measure`, a step at a third batch shape is taken to cost in proportion to B1 · B2.
    """

    def __init__(
        self,
        settings: Settings,
        costs: Costs,
        reference_costs: Costs,
        *,
        samples: int | None = None,
        steps: int | None = None,
        warm_steps: int = 0,
        measure: Measure | None = None,
    ) -> None:
        settings.check_parts()
        self.settings, self.costs, self.rule = settings, costs, settings.coupling
        self.warm_steps, self.warm_samples = warm_steps, warm_steps * costs.step
        self._check_length(settings, samples, steps)
        measure = measure or _in_proportion(settings, costs, reference_costs)
        stages = Stages(settings, measure, samples, steps)
        self.shape = stages.shapes[0]
        #: The step counts at which the stages end; empty for a run with no end.
        self.ends = stages.ends
        self.legs = [Leg(0, stages, 0, stages.timeline, self.ends[-1] if self.ends else None)]
        for spent, changed in settings.changed():
            self._check_length(changed, samples, steps)
            self._change(spent, Stages(changed, measure, samples, steps), samples)
        self._firsts = [leg.first for leg in self.legs]
        self.timeline, self.steps = self.legs[-1].timeline, self.legs[-1].steps
        self.budget = samples or (self.samples_after(self.steps) if self.steps else None)

    def _check_length(self, settings: Settings, samples: int | None, steps: int | None) -> None:
        lengths = {name: value for name, value in {"samples": samples, "steps": steps}.items() if value is not None}
        for name, value in lengths.items():
            COUNT.check(name, value)
        if len(lengths) + bool(settings.target) > 1:
            raise SettingError("give only one of a budget in samples, a number of steps and a target")
        need_end = {
            "the random iterate": settings.iterate == "random",
            f"the rule {settings.rule}": settings.coupling.varies or settings.coupling.staged,
            "warmup": settings.warmup > 0,
        }
        if (cause := next(filter(need_end.get, need_end), None)) and not (lengths or settings.target):
            raise SettingError(f"{cause} needs the run's length; give steps or, to a Solver, samples")
        if samples is not None and samples < self.costs.start + self.costs.step:
            start = "one snapshot" if settings.parts.snapshots else "the start"
            raise SettingError(
                f"a budget of {samples:,} samples is too small for {settings.method}: {start} costs "
                f"{self.costs.start:,} and a step {self.costs.step:,}; raise budget.samples"
            )

    def _change(self, spent: int, stages: Stages, budget: int | None) -> None:
        """Add the leg that begins once so many samples are spent."""
        last, own = self.legs[-1], spent - self.warm_samples
        if own <= 0:
            raise SettingError(
                f"changes: the one at {spent:,} samples falls in the warm start, which takes {self.warm_samples:,}; "
                "make it later, or set warm_start to 0"
            )
        if budget and own >= budget:
            raise SettingError(f"changes: the one at {spent:,} samples lies beyond the budget")
        t = max(1, last.timeline.steps_within(own - 1) + 1)
        if last.steps and t >= last.steps:
            return
        shift, timeline, steps = last.shift, last.timeline, last.steps
        if stages.timeline.stretches != last.stages.timeline.stretches:
            shift = max(0, stages.timeline.steps_within(timeline.samples_after(t))) - t if budget else 0
            timeline = timeline.then(t, stages.timeline.at(t + shift))
            for stretch in (each for each in stages.timeline.stretches if each.first > t + shift):
                timeline = timeline.then(stretch.first - shift, stretch, snapshot_first=stages.restarts)
            steps = timeline.steps_within(budget) if budget else steps
        self.legs.append(Leg(t, stages, shift, timeline, steps))
        if steps:
            later = [end - shift for end in stages.ends[:-1] if t < end - shift < steps]
            self.ends = [*(end for end in self.ends[:-1] if end <= t and end < steps), *later, steps]

    def _leg(self, t: int) -> Leg:
        return self.legs[bisect_right(self._firsts, t) - 1]

    def place(self, t: int) -> tuple[Stages, int]:
        """The stages that the run follows after `t` done steps, and how many steps into them it is."""
        leg = self._leg(t)
        return leg.stages, t + leg.shift

    def settings_at(self, t: int) -> Settings:
        """Those in force at the step that follows `t` done steps. So it is with `t` in all of these methods."""
        return self._leg(t).stages.settings

    def batch(self, t: int) -> tuple[int, int]:
        """B1 and B2."""
        stretch = self.timeline.at(t)
        return stretch.b1, stretch.b2

    def stage(self, t: int) -> int:
        stages, place = self.place(t)
        return stages.stage(place)

    def uncapped(self, t: int) -> Scales:
        stages, place = self.place(t)
        return stages.uncapped(place)

    def rates(self, t: int) -> Scales:
        """η, α and β."""
        stages, place = self.place(t)
        return stages.rates(place)

    def steady(self, first: int, last: int) -> bool:
        """Whether the rates and the batch are the same from one step to the other."""
        leg = self._leg(first)
        return leg is self._leg(last) and leg.stages.steady(first + leg.shift, last + leg.shift)

    def capped(self, t: int) -> list[str]:
        """The rates that a cap holds down."""
        stages, place = self.place(t)
        settings, over = stages.settings, zip(RATES, stages.uncapped(place), stages.caps, strict=True)
        return [n for n, x, cap in over if x > cap * (1 + 1e-12) and applies(n, settings.method, settings.rule)]

    def snapshot_before(self, t: int) -> bool:
        """Whether a snapshot is due. The start is the first one."""
        return t > 0 and self.timeline.at(t).steps_to_snapshot(t) == 0

    def samples_after(self, t: int) -> int:
        """The samples that the start and `t` steps cost."""
        return self.timeline.samples_after(t)

    @property
    def largest_step(self) -> int:
        """In samples."""
        return max(stretch.costs.step for stretch in self.timeline.stretches)

    @property
    def total_steps(self) -> int | None:
        return None if self.steps is None else self.warm_steps + self.steps

    @property
    def passes(self) -> int:
        """The passes of a whole run. A sample costs two in the start, a snapshot or a warm start, and a step's more."""
        steps, stretches = self.steps or 0, self.timeline.stretches
        ends = [min(steps, stretch.first) for stretch in stretches[1:]]
        pairs = zip(stretches, [*ends, steps], strict=True)
        in_steps = sum(max(0, end - stretch.first) * stretch.costs.step for stretch, end in pairs)
        return 2 * self.total_samples_after(self.warm_steps + steps) + (self.settings.passes_a_step - 2) * in_steps

    def total_samples_after(self, t: int) -> int:
        """As `samples_after`, with the warm start counted in both."""
        return self._total_after(t, self.timeline, self.costs.start)

    def _total_after(self, t: int, timeline: Timeline, start: int) -> int:
        """With the start counted as `start` samples."""
        if t <= self.warm_steps:
            return t * self.costs.step
        return self.warm_samples + timeline.samples_after(t - self.warm_steps) - self.costs.start + start

    def marks(self, count: int, *, over_steps: bool = False) -> list[int]:
        """`count` different step counts, as near as can be to equal fractions of the budget.

        With `over_steps`, those are fractions of what the start leaves. A mark does not depend on a change that
        comes at it or later, so a run that is changed as it goes has the marks of one that knew its changes.
        If a change leaves fewer steps than marks, the last marks are all the run's end.
        """
        start, marks = 0 if over_steps else self.costs.start, [0]
        budget = self.warm_samples + (self.budget or 0) - self.costs.start + start
        for done in range(1, count + 1):
            for leg, following in zip(self.legs, [*self.legs[1:], None], strict=True):
                steps = self.warm_steps + (leg.steps or 0)
                within = self._steps_within(budget * done // count, leg, start)
                mark = min(max(within, marks[-1] + 1), steps - (count - done))
                if leg.first:
                    mark = max(mark, min(marks[-1] + 1, steps))
                if following is None or self.warm_steps + following.first >= mark:
                    break
            if mark <= marks[-1] and not leg.first:
                raise SettingError(
                    f"the budget buys {self.settings.method} {self.total_steps} steps, too few for {count} "
                    "evaluations; raise budget.samples or lower budget.evaluations"
                )
            marks.append(mark)
        return marks[1:]

    def _steps_within(self, samples: int, leg: Leg, start: int) -> int:
        counts = range(self.warm_steps + (leg.steps or 0) + 1)
        return bisect_left(counts, samples + 1, key=lambda t: self._total_after(t, leg.timeline, start)) - 1


def _in_proportion(settings: Settings, costs: Costs, reference_costs: Costs) -> Measure:
    b1, b2, reference = settings.blocks_per_step, settings.samples_per_block, settings.reference or Reference()
    known = {(reference.blocks_per_step or b1, reference.samples_per_block or b2): reference_costs, (b1, b2): costs}
    return lambda blocks, size: (
        known.get((blocks, size)) or replace(costs, step=costs.step * blocks * size // (b1 * b2))
    )

"""The plan of a run whose settings never change: its stages, their batches, and the rates that its rule gives."""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate

from ..errors import SettingError
from ..own.names import is_own
from ..parts.rules import EXPONENTS, Knobs, RunShape, Scales, checked_scales, cosine
from ..settings import MAX_BATCH, Reference, Settings
from .timeline import Costs, Stretch, Timeline

RATES = ("lr", "alpha", "beta")
MAX_STEPS = 10**12
#: From B1 and B2 to the costs there.
Measure = Callable[[int, int], Costs]


class Stages:
    """The run's length is in `samples` or in `steps`, or follows from a target. With none, it has no end."""

    def __init__(self, settings: Settings, measure: Measure, samples: int | None, steps: int | None) -> None:
        self.settings, self.rule, self._measure = settings, settings.coupling, measure
        self.caps = (math.inf, 1.0, self.rule.beta_cap)
        #: Under pl-v3 each stage begins with a snapshot.
        self.restarts = settings.parts.snapshots and settings.rule_name == "pl-v3"
        self._scales = checked_scales(settings.rule, self.rule) if is_own(settings.rule) else self.rule.scales

        b1, b2, reference = settings.blocks_per_step, settings.samples_per_block, settings.reference or Reference()
        shape, self.knobs = self._shape_and_knobs(b1, b2, samples, steps)
        length_there = (
            (reference.samples, reference.steps) if reference.samples or reference.steps else (samples, steps)
        )
        batch_there = reference.blocks_per_step or b1, reference.samples_per_block or b2
        shape_there, knobs_there = self._shape_and_knobs(*batch_there, *length_there)
        scales = self._scales(shape_there._replace(m=shape.m, n=shape.n), 0, knobs_there[0])
        self._units = tuple(getattr(settings, name) / scale for name, scale in zip(RATES, scales, strict=True))

        self._grows = "batch_growth" in self.rule.settings and settings.batch_growth != 1
        self.shapes = [shape._replace(b2=self._grown(b2, stage)) for stage in range(len(self.knobs))]
        self.timeline = Timeline.of(self._stretch(b1, b2))
        #: The step counts at which the stages end; empty for a run with no end.
        self.ends: list[int] = []
        if samples or steps or settings.target:
            self._lay_out(samples, steps)
        self.warmup_steps = settings.warmup * (self.ends[-1] if self.ends else 0)

    def _stretch(self, b1: int, b2: int) -> Stretch:
        costs, settings = self._measure(b1, b2), self.settings
        every = settings.snapshot_every or max(1, round(costs.start / costs.step))
        return Stretch(b1, b2, costs, every if settings.parts.snapshots else None)

    def _grown(self, b2: int, stage: int) -> int:
        if (size := b2 * self.settings.batch_growth**stage if self._grows else b2) > MAX_BATCH:
            raise SettingError(f"batch_growth takes samples_per_block beyond {MAX_BATCH:,}; lower it, or stages")
        return round(size)

    def _shape_and_knobs(
        self, b1: int, b2: int, samples: int | None, steps: int | None
    ) -> tuple[RunShape, list[Knobs]]:
        """What the rule is told of a run with this batch and length. There are knobs for each stage."""
        settings, timeline = self.settings, Timeline.of(stretch := self._stretch(b1, b2))
        steps = steps or (max(1, timeline.steps_within(samples)) if samples else 1)
        if settings.target:
            gaps = [settings.target.first_gap / 2**stage for stage in range(settings.target.stages)]
        else:
            first = stretch.costs.m / (samples or timeline.samples_after(steps))
            gaps = [first / settings.shrink**stage for stage in range(settings.stages if self.rule.staged else 1)]
        e = [getattr(settings, name) for name in EXPONENTS]
        exponents = ((e[0], e[1], e[2]), (e[3], e[4], e[5]), (e[6], e[7], e[8]))
        knobs = [Knobs(settings.offset, gap, exponents, settings.options("rule")) for gap in gaps]
        return RunShape(stretch.costs.m, stretch.costs.n, b1, b2, steps), knobs

    def _lay_out(self, samples: int | None, steps: int | None) -> None:
        """Find where each stage ends, and give it a stretch of its own if it needs one."""
        for stage, shape in enumerate(self.shapes):
            begin = self.ends[-1] if self.ends else 0
            if stage and (self.restarts or self._grows):
                stretch = self._stretch(shape.b1, shape.b2)
                self.timeline = self.timeline.then(begin, stretch, snapshot_first=self.restarts)
            self.ends.append(self._end_of(stage, begin, samples, steps))
            least = (self.restarts and not self.settings.target and self.timeline.at(begin).snapshot_every) or 1
            if self.ends[-1] - begin < least:
                need = f"a snapshot and {least:,} steps" if self.restarts else "one step"
                raise SettingError(
                    f"with {len(self.shapes)} stages, a stage of {self.settings.method} is too short for {need}; "
                    "lower stages or raise budget.samples"
                )
        if self.settings.target and self.ends[-1] > MAX_STEPS:
            raise SettingError(f"this target needs {self.ends[-1]:.1e} steps; raise its gap, or use a -v3 method")

    def _end_of(self, stage: int, begin: int, samples: int | None, steps: int | None) -> int:
        settings, count, stretch = self.settings, len(self.shapes), self.timeline.at(begin)
        if target := settings.target:
            lr, alpha, _ = map(min, self._scaled(0, stage), self.caps)
            return begin + math.ceil(target.constant * max(1 / ((target.mu or target.weight_decay) * lr), 1 / alpha))
        if self.restarts and samples:
            return stretch.steps_within(stretch.spent + samples // count)
        # A stage's share of the samples grows by `growth`. If the batch grows as fast, its steps stay the same.
        growth = settings.growth if "growth" in self.rule.settings else 1
        if self._grows and steps:
            growth /= settings.batch_growth
        shares = list(accumulate(growth**each for each in range(count)))
        if self._grows and samples:
            opening = self.timeline.stretches[0].spent
            return stretch.steps_within(opening + round((samples - opening) * shares[stage] / shares[-1]))
        return round(self.shapes[0].steps * shares[stage] / shares[-1])

    def stage(self, t: int) -> int:
        """The stage of the step that follows `t` done steps."""
        return min(bisect_right(self.ends, t), len(self.knobs) - 1)

    def _scaled(self, t: int, stage: int) -> Scales:
        shape, knobs = self.shapes[stage], self.knobs[stage]
        lr, alpha, beta = self._scales(shape, t, knobs)
        beta *= self._units[2]
        if self.rule.anneals:
            beta = 1 - (1 - beta) * (1 - cosine(shape, t, knobs)[0])
        return lr * self._units[0], alpha * self._units[1], beta

    def uncapped(self, t: int) -> Scales:
        """What the rule asks for, before caps and the warm-up."""
        return self._scaled(t, self.stage(t))

    def rates(self, t: int) -> Scales:
        lr, alpha, beta = map(min, self.uncapped(t), self.caps)
        return lr * (t + 1) / self.warmup_steps if t + 1 < self.warmup_steps else lr, alpha, beta

    def steady(self, first: int, last: int) -> bool:
        return not self.rule.varies and self.stage(first) == self.stage(last) and first + 1 >= self.warmup_steps

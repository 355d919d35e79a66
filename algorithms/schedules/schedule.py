"""A run's plan: its steps, stages and snapshots, and the η, α and β in force at each step."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ..errors import SettingError
from ..own.names import is_own
from ..parts.rules import EXPONENTS, Knobs, RunShape, Scales, checked_scales, cosine
from ..settings import COUNT, Reference, Settings, applies

RATES = ("lr", "alpha", "beta")
MAX_STEPS = 10**12


@dataclass(frozen=True)
class Costs:
    """A problem at one batch shape. For a method with snapshots, `start` is also the cost of each of them."""

    m: int
    n: float
    start: int
    step: int


class Schedule:
    """Turns settings and a length, in samples or in steps, into a plan. With neither, the run has no end.

    The `warm_steps` of a warm start come before that length. Only `marks` and the totals count them.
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
    ) -> None:
        settings.check_parts()
        self.settings, self.costs, self.rule = settings, costs, settings.coupling
        self._scales = checked_scales(settings.rule, self.rule) if is_own(settings.rule) else self.rule.scales
        self.warm_steps, self.warm_samples = warm_steps, warm_steps * costs.step
        self.caps = (math.inf, 1.0, self.rule.beta_cap)
        self.snapshot_every = self._interval(costs)
        #: Under pl-v3 each stage begins with a snapshot.
        self.restarts = settings.parts.snapshots and settings.rule_name == "pl-v3"
        self._check_length(samples, steps)

        reference = settings.reference or Reference()
        b1, b2 = settings.blocks_per_step, settings.samples_per_block
        self.shape = RunShape(costs.m, costs.n, b1, b2, steps or self._steps_for(costs, samples))
        there = (reference.samples, reference.steps) if reference.samples or reference.steps else (samples, steps)
        reference_shape = self.shape._replace(
            b1=reference.blocks_per_step or b1,
            b2=reference.samples_per_block or b2,
            steps=there[1] or max(1, self._steps_for(reference_costs, there[0])),
        )
        self.knobs = self._stage_knobs(samples or self._spent(costs, self.shape.steps))
        first = self._stage_knobs(there[0] or self._spent(reference_costs, reference_shape.steps))[0]
        scales = self._scales(reference_shape, 0, first)
        self._units = tuple(getattr(settings, name) / scale for name, scale in zip(RATES, scales, strict=True))

        #: The step counts at which the stages end; empty for a run with no end.
        self.ends = list(accumulate(self._stage_lengths(samples, steps)))
        self.steps = self.ends[-1] if self.ends else None
        self.budget = samples or (self.samples_after(self.steps) if self.steps else None)
        self.warmup_steps = settings.warmup * (self.steps or 0)

    def _check_length(self, samples: int | None, steps: int | None) -> None:
        settings, given = self.settings, {"samples": samples, "steps": steps}
        lengths = {name: value for name, value in given.items() if value is not None}
        for name, value in lengths.items():
            COUNT.check(name, value)
        if len(lengths) + bool(settings.target) > 1:
            raise SettingError("give only one of a budget in samples, a number of steps and a target")
        need_end = {
            "the random iterate": settings.iterate == "random",
            f"the rule {settings.rule}": self.rule.varies or self.rule.staged,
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

    def _interval(self, costs: Costs) -> int | None:
        if not self.settings.parts.snapshots:
            return None
        return self.settings.snapshot_every or max(1, round(costs.start / costs.step))

    def _steps_for(self, costs: Costs, samples: int | None) -> int:
        """The steps that a budget buys after the start and the snapshots."""
        if samples is None:
            return 1
        every = self._interval(costs)
        if every is None:
            return (samples - costs.start) // costs.step
        rounds, rest = divmod(samples, costs.start + every * costs.step)
        return rounds * every + max(0, (rest - costs.start) // costs.step)

    def _spent(self, costs: Costs, steps: int) -> int:
        every = self._interval(costs)
        return steps * costs.step + costs.start * (math.ceil(steps / every) if every else 1)

    def _stage_knobs(self, budget: int) -> list[Knobs]:
        settings = self.settings
        if settings.target:
            gaps = [settings.target.first_gap / 2**stage for stage in range(settings.target.stages)]
        else:
            stages = range(settings.stages if self.rule.staged else 1)
            gaps = [self.costs.m / budget / settings.shrink**stage for stage in stages]
        e = [getattr(settings, name) for name in EXPONENTS]
        exponents = ((e[0], e[1], e[2]), (e[3], e[4], e[5]), (e[6], e[7], e[8]))
        return [Knobs(settings.offset, gap, exponents, settings.options("rule")) for gap in gaps]

    def _stage_lengths(self, samples: int | None, steps: int | None) -> list[int]:
        settings, stages = self.settings, len(self.knobs)
        if target := settings.target:
            mu = target.mu or target.weight_decay
            rates = (self._capped(self._scaled(0, knobs)) for knobs in self.knobs)
            needed = [target.constant * max(1 / (mu * lr), 1 / alpha) for lr, alpha, _ in rates]
            if sum(needed) > MAX_STEPS:
                raise SettingError(f"this target needs {sum(needed):.1e} steps; raise its gap, or use a -v3 method")
            return list(map(math.ceil, needed))
        if samples is None and steps is None:
            return []
        if self.restarts and samples is not None:
            lengths = [self._steps_for(self.costs, samples // stages)] * stages
        else:
            growth = settings.growth if "growth" in self.rule.settings else 1
            shares = [0, *accumulate(growth**stage for stage in range(stages))]
            marks = [round(self.shape.steps * share / shares[-1]) for share in shares]
            lengths = [end - begin for begin, end in pairwise(marks)]
        least = self.snapshot_every if self.restarts and self.snapshot_every else 1
        if min(lengths) < least:
            need = f"a snapshot and {least:,} steps" if self.restarts else "one step"
            raise SettingError(
                f"with {stages} stages, a stage of {settings.method} is too short for {need}; "
                "lower stages or raise budget.samples"
            )
        return lengths

    def stage(self, t: int) -> int:
        """The stage of the step that follows `t` done steps."""
        return min(bisect_right(self.ends, t), len(self.knobs) - 1)

    def _scaled(self, t: int, knobs: Knobs) -> Scales:
        lr, alpha, beta = self._scales(self.shape, t, knobs)
        beta *= self._units[2]
        if self.rule.anneals:
            beta = 1 - (1 - beta) * (1 - cosine(self.shape, t, knobs)[0])
        return lr * self._units[0], alpha * self._units[1], beta

    def _capped(self, rates: Scales) -> Scales:
        lr, alpha, beta = map(min, rates, self.caps)
        return lr, alpha, beta

    def uncapped(self, t: int) -> Scales:
        return self._scaled(t, self.knobs[self.stage(t)])

    def rates(self, t: int) -> Scales:
        """(η, α, β) of the step that follows `t` done steps."""
        lr, alpha, beta = self._capped(self.uncapped(t))
        return lr * (t + 1) / self.warmup_steps if t + 1 < self.warmup_steps else lr, alpha, beta

    def steady(self, first: int, last: int) -> bool:
        """Whether the rates are the same from one step to the other."""
        return not self.rule.varies and self.stage(first) == self.stage(last) and first + 1 >= self.warmup_steps

    def capped(self, t: int) -> list[str]:
        """The rates that a cap holds down at that step."""
        over = zip(RATES, self.uncapped(t), self.caps, strict=True)
        settings = self.settings
        return [n for n, x, cap in over if x > cap * (1 + 1e-12) and applies(n, settings.method, settings.rule)]

    def snapshot_before(self, t: int) -> bool:
        """Whether a snapshot is due after `t` done steps. The start is the first one."""
        if self.snapshot_every is None or t == 0:
            return False
        stage = self.stage(t) if self.restarts else 0
        return (t - (self.ends[stage - 1] if stage else 0)) % self.snapshot_every == 0

    def samples_after(self, t: int) -> int:
        """The samples that the start and `t` steps cost."""
        if not self.restarts:
            return self._spent(self.costs, max(t, 1)) - (t == 0) * self.costs.step
        lengths = (min(t, end) - begin for begin, end in pairwise([0, *self.ends]) if t > begin)
        return sum(self._spent(self.costs, length) for length in lengths) or self.costs.start

    @property
    def total_steps(self) -> int | None:
        return None if self.steps is None else self.warm_steps + self.steps

    def total_samples_after(self, t: int) -> int:
        """As `samples_after`, with the warm start counted in both."""
        if 0 < t <= self.warm_steps:
            return t * self.costs.step
        return t and self.warm_samples + self.samples_after(t - self.warm_steps)

    def marks(self, count: int) -> list[int]:
        """`count` different step counts, as near as can be to equal fractions of the budget."""
        steps = self.total_steps
        if steps is None or self.budget is None or steps < count:
            raise SettingError(
                f"the budget buys {self.settings.method} {steps} steps, too few for {count} evaluations; "
                "raise budget.samples or lower budget.evaluations"
            )
        marks, budget = [0], self.warm_samples + self.budget
        for done in range(1, count + 1):
            within = bisect_left(range(steps + 1), budget * done // count + 1, key=self.total_samples_after) - 1
            marks.append(min(max(within, marks[-1] + 1), steps - (count - done)))
        return marks[1:]

"""Puts the parts of a step in order, for K ≥ 1 members. `Pack._advance` reads beside "One step" in docs/methods.md."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..batches.copies import map_tensors
from ..batches.division import Division
from ..errors import SettingError
from ..fusion.compiled_step import Arguments, CompiledStep
from ..parts.guards import bounded_change
from ..parts.trackers import TrackerRates
from ..parts.visit import Visit
from ..problem import Outer, Problem, saved_buffers
from ..schedules.costs import Planner, batch_rows, start_chunk, starts_lazily
from ..schedules.rates import Rates, RateTable
from ..schedules.schedule import Schedule
from ..settings import SHARED, Settings
from .backbone import backbone_scale
from .domain import free_coordinates
from .draws import Draws, stream_seed
from .evaluator import Draw, Evaluator, TracedEvaluator
from .iterates import RandomIterate
from .precision import without_tf32
from .snapshots import Snapshot
from .warm_start import WARM_SEED, hand_over, warm_members
from .weights import Weights

STATE_VERSION = 1
HEAP_BYTES = 31 * 2**20


class Pack:
    """Members that share a problem, a method and every batch, and step as one batched computation.

    Each starts from the problem's parameters, which a pack leaves as they are, and has its own settings and state.
    The run's length, which some rules need, is given in `samples` or in `steps`. With `over_processes`, every process
    of torch's default group builds the same pack, and each runs the model on its share of every batch.
    """

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Settings],
        *,
        seed: int = 0,
        samples: int | None = None,
        steps: int | None = None,
        over_processes: bool = False,
    ) -> None:
        self.problem, self.shared, self.method, self.seed = problem, members[0], members[0].parts, seed
        self.evaluator = Evaluator(problem, bf16=self.shared.precision == "bf16")
        problem.divide(Division.of(self.shared.micro_batch, over_processes=over_processes))
        planner = Planner(problem)
        self.schedules = [planner.schedule(member, samples=samples, steps=steps) for member in members]
        _check_members(self.schedules, self.evaluator)
        self.t = self.samples = self.passes = 0
        self.draws = Draws(self.evaluator, self.schedules[0], seed)
        self._lazy, order = starts_lazily(problem, self.shared), self.shared.order or problem.default_order

        self.weights = Weights(self.evaluator.flatten().repeat(len(members), 1))
        self.tracker = self.method.tracker(Outer(problem), order, looks_back=self.method.estimate.corrects)
        if self.shared.guards and self.method.takes_differences:
            self.tracker.outer.free = free_coordinates(self.evaluator)
        self.estimate, self.updater = self.method.estimate(), self.shared.updater(in_pack=True)
        self.snapshot, self.random_iterate = Snapshot(self.evaluator), RandomIterate()
        self._parts = (self.weights, self.tracker, self.estimate, self.updater, self.snapshot, self.random_iterate)
        self.compiled = self._compiled_step() if self.shared.compile else None
        self._passes_a_step = self.shared.passes_a_step
        self._full_precision = self.evaluator.device.type == "cuda" and self.method.takes_differences
        self._refresh()
        #: The pack that takes the steps of a warm start. `t` counts only those after it.
        self.warm = self._warm_pack() if self.schedules[0].warm_steps else None
        # glibc returns freed memory to the system until it has seen a block this large freed. Without this, a
        # step's activations are faulted in anew each time, which can take longer than computing them.
        torch.empty(HEAP_BYTES, dtype=torch.uint8)

    def step(self, blocks: Tensor | None = None, batch: Any = None) -> None:
        """Take one step, on the given blocks and batch or on ones drawn here."""
        if self.warm is not None:
            self._warm_step(self.warm, given=blocks is not None or batch is not None)
            return
        if not self._lazy:
            self.start()
        if self.t in self._changes_at:
            self._apply_settings()
        t, stretch = self.t, self.schedules[0].timeline.at(self.t)
        with self._working():
            draw = self.draws.next(t) if blocks is None and batch is None else self.draws.given(t, blocks, batch)
            if not self.tracker.state:
                self._empty_start(draw)
            if self.method.snapshots and self.schedules[0].snapshot_before(t):
                with self.evaluator.still_statistics():
                    self._take_snapshot(self._snapshot_rows())
            rates = self._rates.at(t, self.weights.now, self.tracker.state["u"])
            if not self._advance_compiled(draw, rates, t - stretch.first):
                self._advance(self.evaluator, draw, rates)
            self.t = t + 1
            if self.shared.iterate == "random":
                self._random_iterate()
        self._count(batch_rows(self.problem, draw.blocks, draw.batch, stretch.b2), self._passes_a_step)

    def _compiled_step(self) -> CompiledStep:
        compiled = CompiledStep(
            self._trace, self.problem, self._parts, cuda_graph=self.shared.cuda_graph, bf16=self.evaluator.bf16
        )
        if not self.problem.division.whole:
            compiled.give_up("the model runs in parts, by micro_batch or over processes")
        return compiled

    def _warm_pack(self) -> "Pack":
        if not (steps := self.schedules[0].warm_steps):
            raise SettingError("this state was saved during a warm start; set the same warm_start")
        problem = self.problem.warm_problem()
        members = warm_members(self.schedules, problem.num_blocks)
        return Pack(
            problem,
            members,
            seed=stream_seed(self.seed, WARM_SEED),
            steps=steps,
            over_processes=self.problem.division.processes > 1,
        )

    def _warm_step(self, warm: "Pack", *, given: bool) -> None:
        if given:
            raise SettingError("a warm start draws its own batches; call step() without any, or set warm_start to 0")
        # The user may have assigned to a Solver's parameters since the last step.
        hand_over(self.evaluator, self.weights.now, warm.evaluator, warm.weights.now)
        warm.step()
        hand_over(warm.evaluator, warm.weights.now, self.evaluator, self.weights.now)
        self.samples, self.passes = warm.samples, warm.passes
        if warm.t == self.schedules[0].warm_steps:
            self.warm = None

    @property
    def steps_done(self) -> int:
        """Those of a warm start included."""
        return self.t + self.schedules[0].warm_steps if self.warm is None else self.warm.t

    def _advance_compiled(self, draw: Draw, rates: Rates, age: int) -> bool:
        """`_advance` as one graph, if it can be. The step follows `age` others at its batch size."""
        if self.compiled is None:
            return False
        assert draw.masks is not None
        by_member: list[Any] = [rates.lr, rates.alpha, *rates.tracker]
        steps_per_visit = by_member.pop()  # a plain number
        arguments = Arguments(by_member, (draw.blocks, draw.batch, steps_per_visit))

        def eager() -> None:
            self._advance(self.evaluator, draw._replace(batch=map_tensors(torch.clone, draw.batch)), rates)

        return self.compiled.take(arguments, age, partial(self.evaluator.reseed, draw.masks), eager)

    def _trace(self, arguments: Arguments, before_pass: Callable[[], None]) -> None:
        (lr, alpha, *tracker), (blocks, batch, steps_per_visit) = arguments
        rates = Rates(lr, alpha, TrackerRates._make([*tracker, steps_per_visit]))
        self._advance(TracedEvaluator(self.evaluator, before_pass), Draw(blocks, batch, masks=0), rates)

    def _advance(self, evaluator: Evaluator, draw: Draw, rates: Rates) -> None:
        """A step's arithmetic. The older points come first, so that u_t is known when w_t is differentiated."""
        weights, tracker, estimate = self.weights, self.tracker, self.estimate
        guards, traced = self.shared.guards, isinstance(evaluator, TracedEvaluator)
        single_point = tracker.corrects and self.shared.correction == "single-point"
        visit = Visit(tracker, draw.blocks, rates.tracker, share=1 / len(draw.blocks), guards=guards, traced=traced)

        with evaluator.still_statistics():
            if self.method.snapshots:
                then = self.snapshot.on_batch(evaluator, evaluator.spare(draw), visit)  # G(w_τ, u_τ)
            if estimate.corrects:  # G(w_{t−1}, u_{t−2})
                _, before = evaluator.gradient(weights.before, evaluator.spare(draw), visit.at_weights_before)
            elif tracker.corrects and not single_point:
                visit.g_before = evaluator.value(weights.before, evaluator.spare(draw))
        if single_point:
            now = evaluator.gradient_along(weights.now, weights.now - weights.before, draw, visit.at_weights_now)
        else:
            _, now = evaluator.gradient(weights.now, draw, visit.at_weights_now)  # G(w_t, u_{t−1})
        visit.finish()

        change = torch.sub(now, before, out=before) if estimate.corrects else None
        if guards and change is not None:
            bounded_change(change, now, rates.alpha)
        target = self.snapshot.target(now, then, guards=guards) if self.method.snapshots else now
        if self._lazy and self.t == 0:
            self._begin_estimate(target.clone())
        estimate.move(target, change, self.updater.momentum(rates.alpha))

        weights.remember()
        lr = rates.lr if weights.lr_scale is None else rates.lr * weights.lr_scale
        self.updater.apply(weights.now, estimate.z, target, lr)

    def start(self) -> None:
        """Fill u and z from one batch of every block, or from an exact pass. The first step calls this."""
        if self.tracker.state:
            return
        if self.warm is not None:
            raise SettingError("the tracker and the gradient estimate begin after the warm start")
        with self._working():
            if self._lazy:  # nothing is drawn from the run's streams
                blocks = self.all_blocks()[: self.shared.blocks_per_step]
                self._empty_start(
                    Draw(blocks, self.problem.sample(blocks, self.shared.samples_per_block, torch.Generator()))
                )
            else:
                with self.evaluator.still_statistics():
                    self._begin(*self._exact_start() if self.method.snapshots else self._sampled_start())

    def _begin(self, u: Tensor, z: Tensor, visited: Tensor | None = None) -> None:
        self.weights.begin(looks_back=self.method.looks_back)
        self.tracker.begin(u, visited)
        self._begin_estimate(z)
        if self.shared.iterate == "random":
            self.random_iterate.begin(self.weights.now, z, u)

    def _begin_estimate(self, z: Tensor) -> None:
        self.estimate.begin(z)
        self.updater.begin(self.weights.now, self.updater.decayed(self.weights.now, z))

    def _empty_start(self, draw: Draw) -> None:
        """The lazy start. The batch only shows the size and dtype of g."""
        with self.evaluator.still_statistics():
            g = self.evaluator.value(self.weights.now, self.evaluator.spare(draw))
        u = g.new_zeros(len(self), self.problem.num_blocks, g.shape[-1])
        self._begin(u, torch.zeros_like(self.weights.now), u.new_zeros((*u.shape[:2], 1), dtype=torch.bool))

    def _sampled_start(self) -> tuple[Tensor, Tensor]:
        problem, outer, size = self.problem, self.tracker.outer, self.shared.samples_per_block
        point, copies = self._distinct_members()
        rows, z = [], torch.zeros_like(point)
        self.evaluator.reseed(stream_seed(self.seed, "start"))
        for blocks in self.all_blocks().split(start_chunk(problem, self.shared.blocks_per_step, size)):
            batch = problem.sample(blocks, size, self.draws.items)
            g, gradient = self.evaluator.gradient(point, Draw(blocks, batch), partial(outer.slope_at_value, blocks))
            rows.append(outer.project(blocks, g))
            z += gradient
            self._count(batch_rows(problem, blocks, batch, size), 2)
        return torch.cat(rows, 1).repeat(copies, 1, 1), z.div_(problem.num_blocks).repeat(copies, 1)

    def _distinct_members(self) -> tuple[Tensor, int]:
        """The weights at the start, and how many members have each. Only a warm start makes them differ."""
        return (self.weights.now, 1) if self.schedules[0].warm_steps else (self.weights.now[:1], len(self))

    def _exact_start(self) -> tuple[Tensor, Tensor]:
        point, copies = self._distinct_members()
        (g,) = self.evaluator.each(point, lambda _: [self.snapshot.exact_inner(self._snapshot_masks)])
        u = self.tracker.outer.project(self.all_blocks(), g).repeat(copies, 1, 1)
        self._take_snapshot(u)
        return u, self.snapshot.z.clone()

    @property
    def _snapshot_masks(self) -> int:
        return self.draws.masks - 1 - self.t

    def _snapshot_rows(self) -> Tensor:
        """u_τ. In the order "each" it is the exact g, since the tracker's rows may be an epoch old."""
        if self.tracker.order != "each":
            return self.tracked(self.all_blocks())
        (g,) = self.evaluator.each(self.weights.now, lambda _: [self.snapshot.exact_inner(self._snapshot_masks)])
        return self.tracker.outer.project(self.all_blocks(), g)

    def _take_snapshot(self, u: Tensor) -> None:
        self.snapshot.take(self.weights.now, self.tracker.outer.slope(self.all_blocks(), u), self._snapshot_masks)
        self._count(self.schedules[0].costs.start, 2)

    def _random_iterate(self) -> None:
        iterate = self.random_iterate
        for member in iterate.choices.get(self.t, ()):
            iterate.choose(member, self.weights.now, self.estimate.z, self.tracked(self.all_blocks()))
            iterate.buffers = self._copy_buffers()
        for member in iterate.returns.get(self.t, ()):
            w, self.estimate.z[member], u = iterate.chosen(member)
            self.weights.restart(member, w)
            self.tracker.restart(member, u)
            self._load_buffers(iterate.buffers)

    @contextmanager
    def _working(self) -> Iterator[None]:
        precision = without_tf32() if self._full_precision else nullcontext()
        with torch.no_grad(), self.evaluator.own_randomness(), precision:
            try:
                yield
            finally:
                torch.clear_autocast_cache()  # under the caller's autocast, it would hold the weights of before

    def _count(self, rows: int, passes: int) -> None:
        self.samples += rows
        self.passes += rows * passes

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Settings.__dataclass_fields__ and (name != "method" or "method" in vars(self)):
            raise SettingError(
                f"a solver's {name} is fixed when it is built; use a rule, changes, or msvr.algorithms.optim.MSVR, "
                "which takes torch's schedulers"
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self.schedules)

    def all_blocks(self) -> Tensor:
        return torch.arange(self.problem.num_blocks, device=self.evaluator.device)

    def tracked(self, blocks: Tensor, *, before: bool = False) -> Tensor:
        """The tracker's rows: (members, blocks, p)."""
        return self.tracker.read(blocks, before=before)

    @property
    def state(self) -> SimpleNamespace:
        """The tensors of all parts, by name. `state.w` is (members, weights)."""
        return SimpleNamespace(**{name: tensor for part in self._parts for name, tensor in part.state.items()})

    def keep(self, members: Sequence[int]) -> None:
        """Drop all other members, with their memory and their share of the work."""
        index = torch.tensor(members, dtype=torch.long, device=self.evaluator.device)
        self.schedules = [self.schedules[member] for member in members]
        self._load_tensors(vars(self.state), lambda tensor: tensor.index_select(0, index))
        if self.warm is not None:
            self.warm.keep(members)

    def _load_tensors(self, tensors: dict[str, Tensor], convert: Callable[[Tensor], Tensor]) -> None:
        for part in self._parts:
            part.load(tensors, convert)
        self._refresh()

    def _refresh(self) -> None:
        """Rebuild all that follows from the list of members."""
        self._rates = RateTable(self.schedules)
        self._changes_at = {leg.first for schedule in self.schedules for leg in schedule.legs[1:]}
        self._apply_settings()
        if self.shared.iterate == "random":
            self.random_iterate.plan(self.schedules, self.seed)
        self.evaluator.forget()
        if self.compiled:
            self.compiled.forget()

    def _apply_settings(self) -> None:
        """Give the parts those that are in force, beside the rates."""
        members, w = [schedule.settings_at(self.t) for schedule in self.schedules], self.weights.now
        decays, clips = [each.decay for each in members], [each.clip or torch.inf for each in members]
        self.updater.decay = w.new_tensor(decays)[:, None] if any(decays) else None
        self.updater.clip = w.new_tensor(clips)[:, None] if any(each.clip for each in members) else None
        self.weights.lr_scale = backbone_scale(members, self.evaluator)
        for first in members[:1]:  # all have the same options
            self.tracker.with_options(first.options("method"))
            self.estimate.with_options(first.options("method"))
            self.updater.with_options(first.options("update"))

    def _copy_buffers(self) -> dict[str, Tensor]:
        return {name: buffer.clone() for name, buffer in saved_buffers(self.problem).items()}

    def _load_buffers(self, saved: dict[str, Tensor]) -> None:
        for name, buffer in saved_buffers(self.problem).items():
            buffer.copy_(saved[name])

    def _identity(self) -> dict[str, Any]:
        """What a saved state must agree on with the solver that loads it."""
        names = ("method", "update", "iterate")
        sizes = {"members": len(self), "weights": self.weights.now.shape[1], "blocks": self.problem.num_blocks}
        return {"version": STATE_VERSION, **sizes, **{name: getattr(self.shared, name) for name in names}}

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that the next step depends on, w included. `torch.load` reads it with `weights_only`."""
        last_blocks = self.tracker.last_blocks
        return {
            **self._identity(),
            "seed": self.seed,
            "counts": (self.t, self.samples, self.passes),
            "tensors": {name: tensor.clone() for name, tensor in vars(self.state).items()},
            "buffers": self._copy_buffers(),
            "chosen_buffers": self.random_iterate.buffers,
            "last_blocks": torch.zeros(0, dtype=torch.long) if last_blocks is None else last_blocks,
            **self.draws.state_dict(),
            **({"why_eager": self.compiled.why_eager} if self.compiled else {}),
            **({} if self.warm is None else {"warm": self.warm.state_dict()}),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, own in self._identity().items():
            if saved.get(name) != own:
                raise SettingError(f"this state was saved with {name} {saved.get(name)!r}, not {own!r}")
        device, dtype = self.evaluator.device, self.weights.now.dtype
        if saved["tensors"]["w"].dtype != dtype:
            raise SettingError(f"this state was saved in {saved['tensors']['w'].dtype}, but the problem is in {dtype}")
        kept = saved["tensors"].keys()
        if "u" in kept and ("visited" in kept, "u_before" in kept) != (self._lazy, self.tracker.lagged):
            raise SettingError("this state was saved with another order or start")
        self.seed, (self.t, self.samples, self.passes) = saved["seed"], saved["counts"]
        self._load_tensors(saved["tensors"], lambda tensor: tensor.to(device, copy=True))
        self._load_buffers(saved["buffers"])
        self.random_iterate.buffers = saved["chosen_buffers"]
        self.tracker.last_blocks = saved["last_blocks"].to(device)
        self.draws.load_state_dict(saved)
        if self.compiled and not self.compiled.why_eager and saved.get("why_eager"):
            self.compiled.give_up(saved["why_eager"])
        self.warm = self._warm_pack() if "warm" in saved else None
        if self.warm is not None:
            self.warm.load_state_dict(saved["warm"])


def with_members(saved: dict[str, Any], places: Sequence[int]) -> dict[str, Any]:
    """A pack's state dict with only these members."""
    chosen = {"members": len(places), "tensors": {name: x[list(places)] for name, x in saved["tensors"].items()}}
    return saved | chosen | ({"warm": with_members(saved["warm"], places)} if "warm" in saved else {})


def _all_settings(schedule: Schedule) -> list[Settings]:
    return [leg.stages.settings for leg in schedule.legs]


def _check_members(schedules: Sequence[Schedule], evaluator: Evaluator) -> None:
    def key(schedule: Schedule) -> dict[str, Any]:
        shared = {name: getattr(schedule.settings, name) for name in SHARED}
        options = {repr((each.method_options, each.update_options)) for each in _all_settings(schedule)}
        later = {"the changes to their options": len(options) > 1 and schedule.settings.changes}
        return shared | later | {"steps, batches and snapshots": (schedule.steps, schedule.timeline.stretches)}

    first, *others = map(key, schedules)
    if differing := [name for name in first if any(other[name] != first[name] for other in others)]:
        raise SettingError(f"the members of a pack must share {', '.join(differing)}")
    if not (problem := evaluator.problem).division.whole:
        if others and not problem.broadcasts:
            raise SettingError(
                "this model cannot be packed with micro_batch or processes; run its members one at a time"
            )
        if first["correction"] == "single-point" and schedules[0].settings.parts.tracker.corrects:
            raise SettingError(
                "the single-point correction cannot be split; with micro_batch or processes, use two-point"
            )
    if others and any(norm.training for norm in evaluator.norms):
        raise SettingError("a model with BatchNorm cannot be packed; run its members one at a time")

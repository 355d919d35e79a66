"""The recursion, written once for K ≥ 1 members. It alone evaluates the model, takes snapshots and counts costs."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from . import rates, updates
from .costs import Planner, batch_rows, start_chunk
from .points import Points, without_tf32
from .problem import Problem, add_piece, by_rows, overrides, upload
from .schedule import Schedule
from .settings import SHARED, SettingError, Settings
from .state import State

STATE_VERSION = 1
HEAP_BYTES = 31 * 2**20


def stream_seed(seed: int, name: str) -> int:
    """An independent seed for each named use of a run's seed."""
    return random.Random(f"{seed}/{name}").getrandbits(62)


class Pack:
    """Members that share a problem, a method and every batch, and step as one batched computation.

    Each starts from the problem's parameters, which a pack leaves as they are, and has its own settings and state.
    The run's length, which some rules need, is given in `samples` or in `steps`.
    """

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Settings],
        *,
        seed: int = 0,
        samples: int | None = None,
        steps: int | None = None,
    ) -> None:
        self.problem, self.shared, self.method, self.seed = problem, members[0], members[0].parts, seed
        self.points = Points(problem, bf16=self.shared.precision == "bf16")
        planner = Planner(problem)
        self.schedules = [planner.schedule(member, samples=samples, steps=steps) for member in members]
        self._check_members()
        self.t = self.samples = self.passes = 0
        self.state = State(w=self.points.flatten().repeat(len(members), 1))
        self._block_stream = random.Random(stream_seed(seed, "blocks"))
        self._item_stream = torch.Generator().manual_seed(stream_seed(seed, "items"))
        self._mask_seed = stream_seed(seed, "masks")
        self._last_blocks = torch.zeros(0, dtype=torch.long, device=self.points.device)
        self._chosen_statistics: dict[str, Tensor] = {}
        self._projects = overrides(problem, "project")
        self._refresh()
        # glibc returns freed memory to the system until it has seen a block this large freed. Without this, a
        # step's activations are faulted in anew each time, which can take longer than computing them.
        torch.empty(HEAP_BYTES, dtype=torch.uint8)

    def _check_members(self) -> None:
        def key(schedule: Schedule) -> dict[str, Any]:
            shared = {name: getattr(schedule.settings, name) for name in SHARED}
            return shared | {"steps and snapshots": (schedule.steps, schedule.restarts and schedule.ends)}

        first, *others = map(key, self.schedules)
        if differing := [name for name in first if any(other[name] != first[name] for other in others)]:
            raise SettingError(f"the members of a pack must share {', '.join(differing)}")
        if others and any(norm.training for norm in self.points.norms):
            raise SettingError("a model with BatchNorm cannot be packed; run its members one at a time")

    def _refresh(self) -> None:
        """Rebuild all that follows from the list of members."""
        members, w = [schedule.settings for schedule in self.schedules], self.state.w
        decays = [m.weight_decay + (m.target.weight_decay if m.target else 0) for m in members]
        clips = [m.clip or torch.inf for m in members]
        self._decay = w.new_tensor(decays)[:, None] if any(decays) else None
        self._clip = w.new_tensor(clips)[:, None] if any(m.clip for m in members) else None
        self._scratch = torch.empty_like(w)
        self._window: tuple[int, list[rates.Rates]] = (-1, [])
        self._choices: dict[int, list[int]] = defaultdict(list)
        self._returns: dict[int, list[int]] = defaultdict(list)
        for member, schedule in enumerate(self.schedules if self.shared.iterate == "random" else ()):
            for begin, end in pairwise([0, *schedule.ends]):
                self._choices[begin + 1 + stream_seed(self.seed, f"iterate {begin}") % (end - begin)].append(member)
                self._returns[end].append(member)
        self.points.forget()

    def __len__(self) -> int:
        return len(self.schedules)

    def keep(self, members: Sequence[int]) -> None:
        """Drop all other members, with their memory and their share of the work."""
        index = torch.tensor(members, dtype=torch.long, device=self.points.device)
        self.state = self.state.map(lambda tensor: tensor.index_select(0, index))
        self.schedules = [self.schedules[member] for member in members]
        self._refresh()

    def all_blocks(self) -> Tensor:
        return torch.arange(self.problem.num_blocks, device=self.points.device)

    def tracked(self, blocks: Tensor, *, before: bool = False) -> Tensor:
        """The tracker's rows: (members, blocks, p)."""
        rows = self.state.read(blocks, before=before)
        return self._project(blocks, rows) if self.method.tracker.decays else rows

    def _project(self, blocks: Tensor, u: Tensor) -> Tensor:
        return by_rows(self.problem.project, blocks, u) if self._projects else u

    def _slope(self, blocks: Tensor, u: Tensor) -> Tensor:
        return by_rows(self.problem.outer_gradient, blocks, u)

    @contextmanager
    def _working(self) -> Iterator[None]:
        exact = self.points.device.type == "cuda" and self.method.takes_differences
        with torch.no_grad(), self.points.own_randomness(), without_tf32() if exact else nullcontext():
            yield

    def start(self) -> None:
        """Fill u and z from one batch of every block, or from an exact pass. The first step calls this."""
        if self.state.has("u"):
            return
        state, method = self.state, self.method
        with self._working(), self.points.still_statistics():
            u, state.z = self._exact_start() if method.snapshots else self._sampled_start()
        state.begin_tracker(u, lagged=method.estimate.corrects, decays=method.tracker.decays)
        updates.begin(self.shared.update, state, self._decay)
        if method.tracker.corrects or method.estimate.corrects:
            state.w_before = state.w.clone()
        if self.shared.iterate == "random":
            state.w_chosen, state.z_chosen, state.u_chosen = state.w.clone(), state.z.clone(), u.clone()

    def _sampled_start(self) -> tuple[Tensor, Tensor]:
        problem, size = self.problem, self.shared.samples_per_block
        point = self.state.w[:1]  # the members are still equal
        rows, z = [], torch.zeros_like(point)
        self.points.reseed(stream_seed(self.seed, "start"))
        for blocks in self.all_blocks().split(start_chunk(problem, self.shared.blocks_per_step, size)):
            batch = problem.sample(blocks, size, self._item_stream)
            g, gradient = self.points.gradient(point, blocks, batch, self._slope_at_value(blocks))
            rows.append(self._project(blocks, g))
            z += gradient
            self._count(batch_rows(problem, blocks, batch, size), 2)
        return torch.cat(rows, 1).repeat(len(self), 1, 1), z.div_(problem.num_blocks).repeat(len(self), 1)

    def _slope_at_value(self, blocks: Tensor, scale: float = 1.0) -> Any:
        return lambda g: self._slope(blocks, self._project(blocks, g)) * scale

    def _exact_start(self) -> tuple[Tensor, Tensor]:
        (g,) = self.points.each(self.state.w[:1], lambda values: [self._exact_inner()])
        u = self._project(self.all_blocks(), g).repeat(len(self), 1, 1)
        self._snapshot(u)
        return u, self.state.z_snapshot.clone()

    def _exact_inner(self) -> Tensor:
        self.points.reseed(self._mask_seed - 1 - self.t)
        return self.problem.exact_inner()

    def _snapshot(self, u: Tensor) -> None:
        """The exact g and Z at w_t. The model stays in training mode, so that they are what batches estimate."""
        problem, state = self.problem, self.state

        def exact(values: Sequence[Tensor], weights: Tensor) -> tuple[Tensor, Tensor]:
            g: Any = None

            def one_pass() -> Iterator[Tensor]:
                nonlocal g
                for blocks, batch in problem.full_pass():
                    piece = problem.inner(blocks, batch)
                    g = add_piece(g, blocks, piece.detach(), problem.num_blocks)
                    yield (piece * weights.index_select(-2, blocks)).sum()

            if overrides(problem, "exact_terms"):
                g = self._exact_inner()
            self.points.reseed(self._mask_seed - 1 - self.t)
            z = self.points.sum_gradients(one_pass() if g is None else problem.exact_terms(weights), values)
            return g, z

        state.slope_snapshot = self._slope(self.all_blocks(), u)
        state.w_snapshot = state.w.clone()
        state.g_snapshot, state.z_snapshot = self.points.each(state.w, exact, state.slope_snapshot / problem.num_blocks)
        self.points.forget()
        self._count(self.schedules[0].costs.start, 2)

    def _count(self, rows: int, passes: int) -> None:
        self.samples += rows
        self.passes += rows * passes

    def _rates(self) -> rates.Rates:
        index, offset = divmod(self.t, rates.WINDOW)
        if self._window[0] != index:
            self._window = (index, rates.window(self.schedules, self.t - offset, self.state.w, self.state.u))
        return self._window[1][offset]

    def step(self, blocks: Tensor | None = None, batch: Any = None) -> None:
        """Take one step, on the given blocks and batch or on ones drawn here."""
        self.start()
        problem, size = self.problem, self.shared.samples_per_block
        blocks = self._draw_blocks(batch) if blocks is None else self._given_blocks(blocks)
        with self._working():
            if batch is None:
                self.points.reseed(~self._mask_seed - self.t)
                batch = problem.sample(blocks, size, self._item_stream)
            if self.schedules[0].snapshot_before(self.t):
                with self.points.still_statistics():
                    self._snapshot(self.tracked(self.all_blocks()))
            self._advance(blocks, batch)
            self.t += 1
            if self._returns:
                self._random_iterate()
        extra = self.shared.correction == "single-point" and self.method.estimate.corrects
        self._count(batch_rows(problem, blocks, batch, size), self.method.passes + extra)

    def _draw_blocks(self, batch: Any) -> Tensor:
        if batch is not None:
            raise SettingError("a batch needs its blocks: call step(blocks, batch)")
        drawn = self._block_stream.sample(range(self.problem.num_blocks), self.shared.blocks_per_step)
        return upload(torch.tensor(drawn), self.points.device)

    def _given_blocks(self, blocks: Tensor) -> Tensor:
        blocks, count, m = torch.as_tensor(blocks), self.shared.blocks_per_step, self.problem.num_blocks
        if blocks.shape != (count,):
            raise SettingError(f"blocks must have shape ({count},), as blocks_per_step says, not {tuple(blocks.shape)}")
        if blocks.device.type != "cpu":  # looking at them would wait for the device
            return blocks.clone()
        listed = blocks.tolist()
        if len(set(listed)) < count or min(listed) < 0 or max(listed) >= m:
            raise SettingError(f"blocks must be different numbers from 0 to {m - 1}, not {listed}")
        return upload(torch.tensor(listed), self.points.device)

    def _advance(self, blocks: Tensor, batch: Any) -> None:
        state, points, tracker, estimate = self.state, self.points, self.method.tracker, self.method.estimate
        now, share, masks = self._rates(), 1 / len(blocks), self._mask_seed + self.t
        single_point = tracker.corrects and self.shared.correction == "single-point"

        u = self.tracked(blocks)
        if estimate.corrects:
            slope, slope_before = self._slope(blocks, torch.stack([u, self.tracked(blocks, before=True)])) * share
        else:
            slope = self._slope_at_value(blocks, share) if tracker.immediate else self._slope(blocks, u) * share

        points.reseed(masks)
        if single_point:
            g, target, change = points.gradient_and_tangent(state.w, state.w - state.w_before, blocks, batch, slope)
        else:
            g, target = points.gradient(state.w, blocks, batch, slope)
            change = g  # read only by a tracker that corrects, and then set below
        fresh, gradient_change = g, target

        with points.still_statistics():
            if estimate.corrects:
                points.reseed(masks)
                g_before, gradient_before = points.gradient(state.w_before, blocks, batch, slope_before)
                gradient_change = torch.sub(target, gradient_before, out=gradient_before)
                change = change if single_point else g - g_before
            elif tracker.corrects and not single_point:
                points.reseed(masks)
                change = g - points.value(state.w_before, blocks, batch)
            if self.method.snapshots:
                points.reseed(masks)
                slope_then = state.slope_snapshot.index_select(1, blocks) * share
                g_then, gradient_then = points.gradient(state.w_snapshot, blocks, batch, slope_then)
                fresh = g - g_then + state.g_snapshot.index_select(1, blocks)
                target.sub_(gradient_then).add_(state.z_snapshot)

        rows = self._project(blocks, tracker.move(u, fresh, change, now))
        state.write(blocks, rows, self._last_blocks, now.log_keep)
        self._last_blocks = blocks
        estimate.move(state.z, target, gradient_change, now.alpha)
        if state.has("w_before"):
            state.w_before.copy_(state.w)
        updates.apply(self.shared.update, state, now.lr, self._decay, self._clip, self._scratch)

    def _random_iterate(self) -> None:
        for member in self._choices.get(self.t, ()):
            self.state.choose(member, self.tracked(self.all_blocks())[member])
            self._chosen_statistics = {name: buffer.clone() for name, buffer in self._buffers().items()}
        for member in self._returns.get(self.t, ()):
            self.state.return_to_chosen(member)
            self._load_buffers(self._chosen_statistics)

    def _buffers(self) -> dict[str, Tensor]:
        """The problem's persistent buffers, such as BatchNorm's running statistics."""
        saved = self.problem.state_dict(keep_vars=True)
        return {name: buffer for name, buffer in self.problem.named_buffers() if name in saved}

    def _load_buffers(self, saved: dict[str, Tensor]) -> None:
        for name, buffer in self._buffers().items():
            buffer.copy_(saved[name])

    def _identity(self) -> dict[str, Any]:
        """What a saved state must agree on with the solver that loads it."""
        names = ("method", "update", "iterate")
        sizes = {"members": len(self), "weights": self.state.w.shape[1], "blocks": self.problem.num_blocks}
        return {"version": STATE_VERSION, **sizes, **{name: getattr(self.shared, name) for name in names}}

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that the next step depends on, w included. `torch.load` reads it with `weights_only`."""
        return {
            **self._identity(),
            "seed": self.seed,
            "counts": (self.t, self.samples, self.passes),
            "tensors": vars(self.state.map(torch.clone)),
            "buffers": {name: buffer.clone() for name, buffer in self._buffers().items()},
            "chosen_buffers": self._chosen_statistics,
            "last_blocks": self._last_blocks,
            "block_stream": self._block_stream.getstate(),
            "item_stream": self._item_stream.get_state(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, own in self._identity().items():
            if saved.get(name) != own:
                raise SettingError(f"this state was saved with {name} {saved.get(name)!r}, not {own!r}")
        device, dtype = self.points.device, self.state.w.dtype
        if saved["tensors"]["w"].dtype != dtype:
            raise SettingError(f"this state was saved in {saved['tensors']['w'].dtype}, but the problem is in {dtype}")
        self.state = State(**saved["tensors"]).map(lambda tensor: tensor.to(device, copy=True))
        self.seed, self._mask_seed = saved["seed"], stream_seed(saved["seed"], "masks")
        self.t, self.samples, self.passes = saved["counts"]
        self._load_buffers(saved["buffers"])
        self._chosen_statistics = saved["chosen_buffers"]
        self._last_blocks = saved["last_blocks"].to(device)
        self._block_stream.setstate(saved["block_stream"])
        self._item_stream.set_state(saved["item_stream"].cpu())
        self._refresh()


class Solver(Pack):
    """One run, which updates the problem's parameters in place. Keywords are the fields of `Settings`.

    >>> solver = Solver(problem, method="msvr-v2", lr=0.05, alpha=0.3, beta=0.2, blocks_per_step=5)
    >>> for _ in range(1000):
    ...     solver.step()
    """

    def __init__(
        self,
        problem: Problem,
        method: str = Settings.method,
        *,
        seed: int = 0,
        samples: int | None = None,
        steps: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(problem, [Settings(method=method, **settings)], seed=seed, samples=samples, steps=steps)
        self._bind(adopt=False)

    def _bind(self, *, adopt: bool) -> None:
        """Make the parameters views of w. With `adopt`, values that were assigned to them since then win."""
        for parameter, view in zip(self.points.parameters, self.points.leaves(self.state.w), strict=True):
            if parameter.data_ptr() != view.data_ptr():
                if (parameter.dtype, parameter.device) != (view.dtype, view.device):
                    raise SettingError("the problem was moved or cast after its solver was built; do that first")
                if adopt:
                    view.detach().copy_(parameter.detach())
                parameter.data = view

    def start(self) -> None:
        self._bind(adopt=True)
        super().start()

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        self._bind(adopt=False)

    @property
    def schedule(self) -> Schedule:
        return self.schedules[0]

    @property
    def steps(self) -> int | None:
        """The length of the run, if one was given or follows from a target."""
        return self.schedule.steps

    @property
    def u(self) -> Tensor:
        """The tracker: (m, p)."""
        self.start()
        return self.tracked(self.all_blocks())[0]

    @property
    def z(self) -> Tensor:
        """The gradient estimate, flat, in the order of the trained parameters."""
        self.start()
        return self.state.z[0].clone()

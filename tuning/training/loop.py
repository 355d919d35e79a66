"""The one training loop, which workers, the trainables and `msvr train` all call. It knows nothing of Ray."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from msvr.algorithms.engine.pack import Pack, with_members
from msvr.algorithms.engine.warm_start import warm_rates
from msvr.algorithms.problem import Problem
from msvr.algorithms.schedules.schedule import RATES
from msvr.algorithms.scoring.held_out import Assessment
from msvr.algorithms.scoring.monitor import measure
from msvr.algorithms.settings import Settings

from ..config import RunConfig, Shape
from ..config.scales import scale_of
from ..errors import InputError, StudyError
from ..record import upgrade
from ..record.trial import WARM_STAGE
from ..storage.tensors import from_bytes, to_bytes
from . import own_parts
from .best import Best
from .devices import prime
from .inputs import Inputs
from .length import samples_of
from .orders import Evaluation
from .packing import quiet_vmap, why_not_packed
from .problems import judge, kept_module, make_problem
from .testing import assess_test

CHECKPOINT_VERSION = 1
#: The weights are checked for NaN only once in so many steps, since a check waits for the GPU.
STEPS_BETWEEN_CHECKS = 100
#: An objective beyond this has diverged, although it is finite.
HUGE = 1e30


def _at_shape(settings: Settings, shape: Shape) -> Settings:
    return replace(settings, **shape.model_dump(exclude={"samples"}))


class Training:
    """Trains a pack: runs that step together, and whose configs differ only in what a pack lets differ.

    `runs` has each member's config by its trial number. With `shapes`, every member runs once at each batch shape, and
    its value is their mean. `problem` is the first shape's, if the caller has built it already.
    """

    def __init__(
        self,
        runs: Mapping[int, RunConfig],
        inputs: Inputs,
        device: torch.device,
        shapes: Sequence[Shape] = (),
        problem: Problem | None = None,
        *,
        over_processes: bool = False,
    ) -> None:
        self.members, self.run, self._inputs = list(runs), next(iter(runs.values())), inputs
        own_parts.load_for_run(self.run)
        solver = self.run.solver
        self.shapes = shapes or [Shape.model_validate([solver.blocks_per_step, solver.samples_per_block])]
        self._runs, self._over_processes = runs, over_processes
        if over_processes and self.run.budget.seconds:
            raise InputError("several processes would each time budget.seconds differently; give budget.passes")
        self._problems = [problem if problem is not None else make_problem(self.run, inputs, device)]
        self._problems += [make_problem(self.run, inputs, device) for _ in self.shapes[1:]]
        self.problem = self._problems[0]
        # The driver has tried this on its CPU, but a GPU has other kernels. A pack that fails is split.
        if len(runs) > 1 and device.type != "cpu" and (reason := why_not_packed(self.problem)):
            raise StudyError(f"this model cannot be packed on {device.type}: {reason}")
        prime(device)
        self.metric, self.mode = judge(self.run, self.problem)
        with self._cpu_settings():
            lengths = [
                shape.samples or samples_of(self.run.budget, own, _at_shape(solver, shape))
                for shape, own in zip(self.shapes, self._problems, strict=True)
            ]
        self._plan(lengths)
        #: For each shape, one member's share of the time spent in steps.
        self._seconds = [0.0] * len(self.packs)
        #: The evaluations so far.
        self.done = 0
        self._best = Best(self.mode)

    def _plan(self, lengths: list[int | None]) -> None:
        """Build a pack for each shape, with a budget of so many samples."""
        self._lengths = lengths
        self.packs: list[Pack] = []
        for shape, problem, samples in zip(self.shapes, self._problems, lengths, strict=True):
            members = [_at_shape(self._runs[member].solver, shape) for member in self.members]
            self.packs.append(
                Pack(problem, members, seed=self.run.seed, samples=samples, over_processes=self._over_processes)
            )
        schedules, budget = [pack.schedules[0] for pack in self.packs], self.run.budget
        self._first_schedule = schedules[0]
        self.evaluations = min(budget.evaluations, *(schedule.total_steps or 1 for schedule in schedules))
        #: For each shape, the steps after which it is evaluated.
        self._evaluation_steps = [
            schedule.marks(self.evaluations, over_steps=budget.spread == "steps") for schedule in schedules
        ]

    @property
    def finished(self) -> bool:
        return self.done == self.evaluations or not self.members

    @property
    def notes(self) -> list[str]:
        """The notes on compiling, from the steps so far."""
        notes = (pack.compiled.note for pack in self.packs if pack.compiled)
        return list(dict.fromkeys(filter(None, notes)))

    @property
    def planned_samples(self) -> int:
        """The samples that the schedule gives the steps so far. A problem of the user's may charge another number."""
        return self._first_schedule.total_samples_after(self.packs[0].steps_done)

    def smaller_micro_batch(self) -> int | None:
        """Return half of the rows that go through the model at once, for a lone run that is out of memory to try.

        Return None if the run's batch cannot be divided further.
        """
        solver, problem = self.run.solver, self.problem
        rows = max(pack.schedules[0].largest_step for pack in self.packs) // problem.division.processes
        possible = problem.divisible and not (solver.correction == "single-point" and solver.parts.tracker.corrects)
        half = min(rows, solver.micro_batch or rows) // 2
        return half if possible and half else None

    def keep(self, members: Sequence[int]) -> None:
        """Drop all members but these."""
        places = [place for place, member in enumerate(self.members) if member in members]
        if len(places) < len(self.members):
            self.members = [self.members[place] for place in places]
            self._best.keep(self.members)
            for pack in self.packs:
                pack.keep(places)

    def advance(self) -> dict[int, Evaluation]:
        """Train up to the next evaluation. Members that diverge on the way leave the pack at once."""
        results, budget = {member: Evaluation() for member in self.members}, self.run.budget
        with self._cpu_settings():
            for index, pack in enumerate(self.packs):
                while self.members and (left := self._evaluation_steps[index][self.done] - pack.steps_done) > 0:
                    self._steps(index, min(left, STEPS_BETWEEN_CHECKS), results)
            self.done += 1
            if self.members:
                self._evaluate(results)
        measured = ["value"] if budget.metric_only else ["value", "train_objective"]
        for place, (member, schedule) in enumerate(zip(self.members, self.packs[0].schedules, strict=True)):
            result = results[member]
            result.stage_ends = [schedule.warm_samples + schedule.samples_after(end) for end in schedule.ends]
            result.first_rates = [schedule.uncapped(0)[0], *schedule.rates(0)[1:]]
            if all(abs(row[name]) < HUGE for row in result.rows for name in measured):
                result.value = scale_of(self.metric).mean([row["value"] for row in result.rows])
                if budget.keep == "best":
                    self._best.offer(member, result.value, self.packs[0], place)
        self.keep([member for member in self.members if results[member].value is not None])
        return results

    def _evaluate(self, results: dict[int, Evaluation]) -> None:
        """Measure each member at each shape, and add a row for that to its result."""
        for index, pack in enumerate(self.packs):
            readings = measure(pack, validate=self.metric != "objective", metric_only=self.run.budget.metric_only)
            for place, reading in enumerate(readings):
                results[self.members[place]].rows.append(self._row(index, place) | reading._asdict())

    def value(self, member: int, latest: Evaluation) -> float | None:
        """Return a member's value so far, which is that of its best evaluation or of its latest."""
        return self._best.held[member]["value"] if member in self._best.held else latest.value

    @contextmanager
    def _cpu_settings(self) -> Iterator[None]:
        """Use the run's threads, and flush denormal numbers to zero. Momenta decay into those, which are slow."""
        threads = torch.get_num_threads()
        torch.set_num_threads(self.run.threads or threads)
        torch.set_flush_denormal(True)
        try:
            with quiet_vmap():
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)

    def _steps(self, index: int, count: int, results: dict[int, Evaluation]) -> None:
        """Take `count` steps at one shape, and drop the members whose weights are no longer finite."""
        pack, began = self.packs[index], time.perf_counter()
        for _ in range(count):
            pack.step()
        finite = pack.weights.now.sum(1).isfinite().tolist()
        self._seconds[index] += (time.perf_counter() - began) / len(pack)
        for place, member in enumerate(self.members):
            if not finite[place]:
                lost = dict.fromkeys(("train_objective", "tracker_error", "value"), math.nan)
                results[member].rows.append(self._row(index, place) | lost | {"evaluation": self.done + 1})
        self.keep([member for member, sound in zip(self.members, finite, strict=True) if sound])

    def _row(self, index: int, place: int) -> dict[str, Any]:
        """Return the columns of steps.parquet that need no evaluation, for one shape and one member."""
        pack, budget = self.packs[index], self.run.budget
        schedule, last = pack.schedules[place], pack.t - 1
        rates = schedule.rates(last) if pack.t else warm_rates(schedule, pack.steps_done - 1)
        return {
            "shape": self.shapes[index].label,
            "seed": self.run.seed,
            "step": pack.steps_done,
            "evaluation": self.done,
            "stage": schedule.stage(last) if pack.t else WARM_STAGE,
            "samples": pack.samples,
            "batch": (schedule.timeline.at(last).costs if pack.t else schedule.costs).step,
            "passes": pack.passes,
            "seconds": self._seconds[index],
            **dict(zip(RATES, rates, strict=True)),
            "capped": ",".join(schedule.capped(last) if pack.t else ()),
            "compiled": pack.compiled is not None and pack.compiled.in_use,
            **({"bought_samples": self._lengths[index]} if budget.passes or budget.seconds else {}),
        }

    def _load(self, member: int) -> None:
        """Put the weights that a member keeps, at the first shape, into the problem."""
        pack, place = self.packs[0], self.members.index(member)
        kept = self._best.recall(member, pack) if member in self._best.held else pack.weights.now[place, None]
        for parameter, value in zip(pack.evaluator.parameters, pack.evaluator.split(kept), strict=True):
            parameter.detach().copy_(value.detach())

    def weights(self, member: int) -> bytes:
        """Return the state dict that a member keeps, as the bytes of a file."""
        self._load(member)
        return to_bytes({name: tensor.cpu() for name, tensor in kept_module(self.problem).state_dict().items()})

    def test(self, member: int) -> Assessment | None:
        """Score the weights that a member keeps on the test split."""
        self._load(member)
        with self._cpu_settings():
            return assess_test(self.problem, self._inputs)

    @property
    def state_bytes(self) -> int:
        """About how large a checkpoint would be."""
        packs = [each for pack in self.packs for each in (pack, pack.warm) if each is not None]
        best = sum(held["w"].nbytes for held in self._best.held.values())
        return int(best + sum(tensor.nbytes for pack in packs for tensor in vars(pack.state).values()))

    def checkpoint(self) -> bytes:
        packs = [pack.state_dict() for pack in self.packs]
        saved = {"members": self.members, "done": self.done, "seconds": self._seconds, "packs": packs}
        return to_bytes({"version": CHECKPOINT_VERSION, **saved, "best": self._best.held, "lengths": self._lengths})

    def restore(self, checkpoint: bytes) -> None:
        """Go on from a checkpoint. It may hold members that have been dropped since."""
        saved = upgrade.checkpoint(from_bytes(checkpoint, "the checkpoint"))
        if saved["version"] != CHECKPOINT_VERSION:
            raise InputError(f"the checkpoint has format {saved['version']}; install a newer msvr-tune")
        if self.run.budget.seconds:  # the run keeps the length that its first start measured
            self._plan(saved["lengths"])
        places = [saved["members"].index(member) for member in self.members]
        for pack, state in zip(self.packs, saved["packs"], strict=True):
            pack.load_state_dict(with_members(state, places))
        self._best.held = saved["best"]
        self._best.keep(self.members)
        self.done, self._seconds = saved["done"], saved["seconds"]

"""A rough count of a run's work. It plans a ladder before anything is timed, and is the same on every machine."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from msvr.algorithms.engine.evaluator import Evaluator
from msvr.algorithms.schedules.costs import Planner

from ...config import BATCH
from ...training.preflight import one_batch
from .space import SolverSpace

#: In floating-point operations that would take as long: what any step costs, and what it costs for each weight.
STEP, WEIGHT = 4e7, 100
#: The operations of a forward pass are counted on so many rows at most.
COUNTED_ROWS = 8


def _shape(space: SolverSpace) -> tuple[int, int]:
    reference = space.reference(next(space.heads()))
    return reference[BATCH[0]], reference[BATCH[1]]


def steps_of(space: SolverSpace) -> float:
    return space.samples / Planner(space.problem).costs(*_shape(space), False).step


def work_of(space: SolverSpace) -> float:
    """Count the work of a run in the middle of the space, with one forward and one backward pass a step."""
    problem, (b1, b2) = space.problem, _shape(space)
    few = min(b1, COUNTED_ROWS), min(b2, COUNTED_ROWS)
    with FlopCounterMode(display=False) as counter, torch.no_grad(), Evaluator(problem).own_randomness():
        problem.inner(*one_batch(problem, *few))
    a_sample = 3 * counter.get_total_flops() / Planner(problem).costs(*few, False).step
    weights = sum(each.numel() for each in problem.parameters() if each.requires_grad)
    return float(steps_of(space) * (STEP + WEIGHT * weights) + space.samples * a_sample)

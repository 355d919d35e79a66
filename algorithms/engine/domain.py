"""Finds the coordinates of g that need no guard, since f takes any value there."""

import torch
from torch import Tensor

from ..problem import Problem
from .evaluator import Draw, Evaluator

#: The blocks and the items for each with which f is tried.
BLOCKS, ITEMS = 16, 8
#: In a row of more coordinates, a negative one shows that f needs something else than positive numbers.
NARROW = 8


@torch.no_grad()
def free_coordinates(evaluator: Evaluator) -> Tensor | None:
    """Return (p,) flags for the coordinates that may fall to zero and below, or None if there are none.

    A coordinate must stay positive if `project` keeps it so. All must if f has no value at zero or below, as with a
    logarithm or a ratio, unless the row is wide and has negative numbers, as a covariance has.
    """
    problem = evaluator.problem
    if problem.guards_every_coordinate or problem.positive_inner:
        return None
    blocks = torch.arange(min(BLOCKS, problem.num_blocks), device=evaluator.device)
    with evaluator.own_randomness(), evaluator.still_statistics():
        (g,) = evaluator.value(evaluator.flatten(), Draw(blocks, problem.sample(blocks, ITEMS, torch.Generator())))
    below = problem.project(blocks, torch.full_like(g, -1))
    if (g.shape[1] <= NARROW or (g >= 0).all()) and not _has_values(problem, blocks, below, torch.zeros_like(g)):
        return None
    free = (below < 0).all(0)
    return free if free.any() else None


def _has_values(problem: Problem, blocks: Tensor, *points: Tensor) -> bool:
    try:
        return all(problem.outer(blocks, problem.project(blocks, u)).isfinite().all() for u in points)
    except (RuntimeError, ValueError):  # as from a Cholesky factorisation, or from torch.distributions
        return False

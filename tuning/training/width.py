"""Reads from the shapes of their parameters how much wider one network is than another."""

from statistics import geometric_mean, median
from typing import NamedTuple

from msvr.algorithms.problem import Problem

from .problems import kept_module

Shapes = dict[str, tuple[int, ...]]


class Widening(NamedTuple):
    ratio: float
    #: Whether the two have the same layers, and no change but that of the width.
    only_width: bool


def trained_shapes(problem: Problem) -> Shapes:
    """Return the shapes of the trained matrices and kernels. As in torch's layers, the second axis is the fan-in."""
    named = kept_module(problem).named_parameters()
    return {name: tuple(each.shape) for name, each in named if each.requires_grad and each.dim() > 1}


def widening(before: Shapes, after: Shapes) -> Widening:
    """Return the mean growth of the fan-ins that changed.

    If the two have different layers, it is the growth of the median fan-in after the first layer.
    """
    if before.keys() == after.keys():
        grown = [after[name][1] / shape[1] for name, shape in before.items() if after[name][1] != shape[1]]
        return Widening(round(geometric_mean(grown), 6) if grown else 1.0, bool(grown) or before == after)
    old, new = ([shape[1] for shape in shapes.values()][1:] for shapes in (before, after))
    return Widening(median(new) / median(old) if old and new else 1.0, False)

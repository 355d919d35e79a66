"""The first part of a run with `warm_start`: ordinary training of the same model."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ..parts.rules import Scales
from ..schedules.schedule import Schedule
from ..settings import Settings
from .evaluator import Evaluator

#: The name of the random stream from which a warm start's seed comes.
WARM_SEED = "warm start"
#: The settings that a warm start takes from its run.
INHERITED = (
    "update",
    "update_options",
    "weight_decay",
    "clip",
    "precision",
    "micro_batch",
    "warmup",
    "backbone_lr_scale",
    "compile",
    "cuda_graph",
)


def warm_members(schedules: Sequence[Schedule], tasks: int) -> list[Settings]:
    """Each begins at the run's own η, lets it fall along a cosine, and takes as many rows a step."""
    ordinary = Settings(method="bsgd", rule="cosine", beta=1, start="lazy", blocks_per_step=tasks)
    return [
        replace(
            ordinary,
            lr=schedule.uncapped(0)[0],
            samples_per_block=schedule.costs.step,
            **{name: getattr(schedule.settings, name) for name in INHERITED},
        )
        for schedule in schedules
    ]


def hand_over(source: Evaluator, values: Tensor, target: Evaluator, weights: Tensor) -> None:
    """Copy the parameters that two problems share, from a point of the one to a point of the other."""
    places = dict(zip(target.parameters, target.leaves(weights), strict=True))
    for parameter, value in zip(source.parameters, source.leaves(values), strict=True):
        if parameter in places:
            places[parameter].detach().copy_(value.detach())


def warm_rates(schedule: Schedule, t: int) -> Scales:
    """(η, α, β) of the warm start's step that follows `t` done steps."""
    (member,) = warm_members([schedule], 1)
    return Schedule(member, schedule.costs, schedule.costs, steps=schedule.warm_steps).rates(t)

"""`ladder: auto`. Each step down halves the model's width, and takes a quarter of the samples."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msvr.algorithms.models import MODELS

from ...config import BATCH, Study
from ...config.rungs import Changes
from .space import SolverSpace
from .work import steps_of

LEVELS = 3
NARROWEST, SMALLEST_BATCH = 8, 16
#: The batch shrinks until a stand-in takes so many steps, or until it is a quarter of the full one.
STEPS, MOST_SHRINKING = 400, 4
#: A stand-in with fewer steps says little about a long run.
FEWEST_STEPS = 200


class StandIn(NamedTuple):
    """How a rung differs from the full size."""

    changes: Changes
    #: All choices of the batch size are divided by this.
    shrinking: int = 1


def _narrowed(study: Study, times: int) -> Changes:
    """Divide the model's width. It stays if it is unknown, is searched, or is that of its starting weights."""
    model = study.network
    option = MODELS[model.name].width if study.supervised and model.name in MODELS else None
    if not option or not model.options[option] or model.options["weights"] or f"model.{option}" in study.space:
        return {}

    def narrow(width: Any) -> Any:
        return list(map(narrow, width)) if isinstance(width, list) else max(min(width, NARROWEST), width // times)

    return {f"model.{option}": narrow(model.options[option])}


def stand_ins_for(full: SolverSpace) -> Iterator[StandIn]:
    """Yield stand-ins from the largest down. There is always one."""
    blocks, rows = (full.reference(next(full.heads()))[key] for key in BATCH)
    batch = max(blocks, rows) if full.problem.blocks_are_items else rows
    for level in range(1, LEVELS + 1):
        steps, shrinking = steps_of(full) / 4**level, 1
        while steps * shrinking < STEPS and shrinking < MOST_SHRINKING and batch >= 2 * shrinking * SMALLEST_BATCH:
            shrinking *= 2
        # The second stand-in is made longer if it must be, since one alone shows no trend and gets no close search.
        longer = max(1, FEWEST_STEPS / (steps * shrinking)) if level > 1 else 1
        if level > 2 and longer > 1:
            return
        samples = int(longer * full.samples / 4**level)
        yield StandIn({"samples": samples} | _narrowed(full.study, 2**level), shrinking)

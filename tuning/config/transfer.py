"""Moves a run config to another batch shape or budget by its rule."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msvr.algorithms.schedules.schedule import RATES
from msvr.algorithms.settings import Settings

from . import config_file
from .run import BATCH, RunConfig

if TYPE_CHECKING:
    from msvr.algorithms.schedules.schedule import Schedule


def _shape(content: dict[str, Any]) -> dict[str, Any]:
    solver, budget = (each if isinstance(each, dict) else {} for each in map(content.get, ("solver", "budget")))
    shape = {key: solver.get(key, getattr(Settings, key)) for key in BATCH} | {"samples": budget.get("samples")}
    return {key: value for key, value in shape.items() if value is not None}


def move(content: dict[str, Any], assignments: Iterable[str]) -> tuple[dict[str, Any], RunConfig, bool]:
    """Apply `--set`. Returns the config as plain values and as an object, and whether its shape has changed.

    Its rates stay those of the reference shape, which is the config's own shape if it names none.
    """
    moved = config_file.override(content, assignments)
    before = _shape(content)
    changed = any(_shape(moved).get(key) != value for key, value in before.items())
    if changed and isinstance(solver := moved.get("solver"), dict):
        reference = solver.get("reference") or {}
        if isinstance(reference, dict):
            solver["reference"] = {
                k: v for k, v in before.items() if k != "samples" or "steps" not in reference
            } | reference
    _scale_changes(content, moved)
    return moved, config_file.validate(RunConfig, moved), changed


def _scale_changes(before: dict[str, Any], moved: dict[str, Any]) -> None:
    """Under another budget, each of the solver's `changes` comes at the same share of it."""
    budgets: list[Any] = [_shape(each).get("samples") for each in (before, moved)]
    solver = moved.get("solver")
    if budgets[0] == budgets[1] or not all(isinstance(budget, int | float) and budget > 0 for budget in budgets):
        return
    if isinstance(solver, dict) and solver.get("changes") and solver["changes"] == before["solver"].get("changes"):
        checked = config_file.validate(RunConfig, before).solver.changes or []
        solver["changes"] = [each | {"samples": round(each["samples"] * budgets[1] / budgets[0])} for each in checked]


def explain(schedule: "Schedule") -> list[str]:
    """The values that a run starts with, and a warning for each cap that binds at some point."""
    settings, steps = schedule.settings, schedule.steps or 1
    rates = ", ".join(f"{name} {value:.6g}" for name, value in zip(RATES, schedule.rates(0), strict=True))
    lines = [
        f"rule {settings.rule_name} at blocks_per_step {settings.blocks_per_step}, samples_per_block "
        f"{settings.samples_per_block} and {schedule.budget:,} samples: {rates} at the start of {steps:,} steps"
        + (f", after {schedule.warm_samples:,} samples of ordinary training" if schedule.warm_steps else "")
    ]
    for index, name in enumerate(RATES):
        for t in (0, steps - 1):
            if name in schedule.capped(t):
                asked, cap = schedule.uncapped(t)[index], schedule.place(t)[0].caps[index]
                lines.append(f"warning: the rule asks for {name} {asked:.4g}, which is capped at {cap:g}")
                break
    return lines

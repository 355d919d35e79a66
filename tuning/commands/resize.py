"""Applies `--set` to a run config, and moves its rates to the new size. It says what it did, and what it doubts.

A config's rule follows the batch and the budget as the run is planned. All else is done here, by rewriting the rates:
the width of any config, and every axis of one that holds a ladder's exponents.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from msvr.algorithms.models import COMMON
from msvr.algorithms.parts.rules import RULES
from msvr.algorithms.settings import Settings

from ..config import BATCH, Named, RunConfig, config_file, scaling
from ..config.scaling import AXES, Exponents, Size
from ..errors import InputError
from ..record import upgrade
from ..wording.ladders import short

#: A config that does not say what was measured is trusted at its own width, and within this factor on other axes.
TRUSTED = 4


class Resized(NamedTuple):
    """A run config after `--set`, as plain values and as an object."""

    content: dict[str, Any]
    run: RunConfig
    #: Whether its batch or its budget has changed.
    reshaped: bool
    #: What was done and what is in doubt, for the user.
    lines: list[str]
    #: Each axis of its size as a multiple of what it was, and the new values of the settings that have followed.
    growth: Size
    moved: dict[str, float]


def resize(config: dict[str, Any], assignments: Iterable[str]) -> Resized:
    """Apply `key.path=value` texts to a run config, and let its rates follow any change of size."""
    assignments, config = list(assignments), upgrade.run_config(config)
    content = config_file.override(config, assignments)
    reshaped = _keep_reference(config, content)
    _spread_changes(config, content)
    run = config_file.validate(RunConfig, content)
    try:
        before = config_file.validate(RunConfig, config)
    except InputError:  # `--set` completes it, so it had no size before
        return Resized(content, run, reshaped, [], {}, {})
    given = {assignment.partition("=")[0].strip() for assignment in assignments}
    width, only_width = _widening(before, run)
    samples = [each.budget.samples for each in (before, run)]
    if run.scaling and not all(samples):
        raise InputError("a ladder's exponents follow budget.samples; give the length in those")
    samples = samples if all(samples) else [1, 1]
    sizes = _size(before, 1, samples[0]), _size(run, width, samples[1])
    lines = [] if only_width else ["warning: no rule follows this change of the model, but for that of its width"]
    growth, moved = {axis: sizes[1][axis] / sizes[0][axis] for axis in AXES}, {}
    if sizes[0] != sizes[1] and "solver" not in given:
        if run.scaling:
            _move_reference(content, config)
            content["scaling"] = run.scaling.model_dump(mode="json") | {"measured": _measured(run, *sizes)}
        kept = given | ({f"solver.{key}" for key in BATCH} if growth["batch"] != 1 else set())
        exponents = {key: each for key, each in _exponents(run, width).items() if f"solver.{key}" not in kept}
        moved = _rescale(content, run, exponents, *sizes)
        lines = [*_moves(run, growth, moved), *lines, *_doubts(before, run, *sizes)]
    lines += _overruled(run, given)
    return Resized(content, config_file.validate(RunConfig, content), reshaped, lines, growth, moved)


def _shape(content: dict[str, Any]) -> dict[str, Any]:
    """Return the batch sizes and the samples of a config that has not been checked yet."""
    solver, budget = (each if isinstance(each, dict) else {} for each in map(content.get, ("solver", "budget")))
    shape = {key: solver.get(key, getattr(Settings, key)) for key in BATCH} | {"samples": budget.get("samples")}
    return {key: value for key, value in shape.items() if value is not None}


def _keep_reference(before: dict[str, Any], content: dict[str, Any]) -> bool:
    """Keep the old batch and budget as those at which the rates hold. Return whether either has changed."""
    old = _shape(before)
    if all(_shape(content).get(key) == value for key, value in old.items()):
        return False
    solver = content.get("solver")
    if isinstance(solver, dict) and isinstance(reference := solver.get("reference") or {}, dict):
        if "steps" in reference:
            old.pop("samples", None)
        solver["reference"] = old | reference
    return True


def _spread_changes(before: dict[str, Any], content: dict[str, Any]) -> None:
    """Under another budget, let each of the solver's `changes` come at the same share of it."""
    old, new = (_shape(each).get("samples", 0) for each in (before, content))
    solver = content.get("solver")
    if old == new or not all(isinstance(budget, int | float) and budget > 0 for budget in (old, new)):
        return
    if isinstance(solver, dict) and solver.get("changes") and solver["changes"] == before["solver"].get("changes"):
        checked = config_file.validate(RunConfig, before).solver.changes or []
        solver["changes"] = [each | {"samples": round(each["samples"] * new / old)} for each in checked]


def _overruled(run: RunConfig, given: set[str]) -> Iterator[str]:
    """Warn of each setting that was given, and that one of the config's `changes` replaces later."""
    firsts = {name: change["samples"] for change in reversed(run.solver.changes or ()) for name in change}
    for name, samples in firsts.items():
        if f"solver.{name}" in given and "solver.changes" not in given:
            yield f"warning: solver.{name} holds only for the first {samples:,} samples; then solver.changes sets it"


def _size(run: RunConfig, width: float, samples: int | None) -> Size:
    shape = {key: getattr(run.solver, key) for key in BATCH} | {"samples": samples}
    return scaling.size_of(width, shape, paired=run.paired)


def _architecture(run: RunConfig) -> dict[str, Any]:
    """Return the options that may decide the shapes of its parameters."""
    named = run.network if run.supervised else run.problem
    return {key: value for key, value in (named.model_dump() if named else {}).items() if key not in COMMON}


def _widening(before: RunConfig, after: RunConfig) -> tuple[float, bool]:
    """Return how much wider the model has become, and whether only its width has changed. This may read the data."""
    if _architecture(before) == _architecture(after):
        return 1, True
    from ..training import own_parts
    from ..training.inputs import Inputs
    from ..training.problems import outline_problem
    from ..training.width import trained_shapes, widening

    own_parts.load_for_run(after)
    inputs = Inputs(after)
    shapes = trained_shapes(outline_problem(after, inputs))
    earlier: dict[str, Named | None] = {"problem": before.problem, "model": before.model}
    if before.model:  # its starting weights may be gone, and decide no shape
        earlier["model"] = before.model.model_copy(update={"weights": None})
    try:
        return widening(trained_shapes(outline_problem(after.model_copy(update=earlier), inputs)), shapes)
    except Exception:  # the old model need not suit the new data
        return 1, False


def _exponents(run: RunConfig, width: float) -> Exponents:
    if run.scaling:
        return run.scaling.exponents
    if width == 1:  # asking for theory's would import the user's parts
        return {}
    theory = scaling.from_theory(run.solver.update, run.solver.method)
    return {rate: {"width": powers["width"]} for rate, powers in theory.items()}


def _rescale(
    content: dict[str, Any], run: RunConfig, exponents: Exponents, before: Size, after: Size
) -> dict[str, float]:
    """Rewrite the settings that have these exponents, and return the new values of those that change."""
    solver, moved = content.setdefault("solver", {}), {}
    for key, powers in exponents.items():
        resized = partial(scaling.resized, key, powers=powers, before=before, after=after)
        if (old := getattr(run.solver, key)) and scaling.factor(powers, before, after) != 1:
            solver[key] = moved[key] = resized(old)
            for change in (each for each in solver.get("changes") or () if key in each):
                change[key] = resized(change[key])
    return moved


def _moves(run: RunConfig, growth: Size, moved: Mapping[str, float]) -> Iterator[str]:
    grown = (
        f"{axis} x {short(times)}" for axis, times in growth.items() if times != 1 and (run.scaling or axis == "width")
    )
    if moves := [f"{key} from {getattr(run.solver, key):.4g} to {value:.4g}" for key, value in moved.items()]:
        source = "the exponents of its ladder" if run.scaling else "theory"
        yield f"{', '.join(grown)}: by {source}, that moves {', '.join(moves)}"


def _move_reference(content: dict[str, Any], before: dict[str, Any]) -> None:
    """Move the reference shape along with the rates, so that the rule does not move them a second time."""
    old, new, reference = _shape(before), _shape(content), content["solver"].get("reference") or {}
    for key in old.keys() & new.keys():
        if reference.get(key):
            reference[key] = max(1, round(reference[key] * new[key] / old[key]))


def _measured(run: RunConfig, before: Size, after: Size) -> Mapping[str, list[float]]:
    assert run.scaling
    ends = run.scaling.measured.items()
    return {axis: [float(f"{end * before[axis] / after[axis]:.4g}") for end in each] for axis, each in ends}


def _doubts(before: RunConfig, run: RunConfig, old: Size, new: Size) -> Iterator[str]:
    usual: dict[str, tuple[float, float]] = dict.fromkeys(AXES, (1 / TRUSTED, TRUSTED))
    usual["width"] = 1, 1
    for axis, (least, most) in (usual | (run.scaling.measured if run.scaling else {})).items():
        times = new[axis] / old[axis]
        if not least / 1.001 <= times <= most * 1.001:
            nearest = (most if times > most else least) if run.scaling else 1
            beyond = max(times / nearest, nearest / times)
            yield (
                f"warning: {axis} lies {short(beyond)} times beyond what was measured, so "
                "the rates are a forecast; a study with `ladder: auto` at the new size checks it"
            )
    rebatched = any(old[axis] != new[axis] for axis in ("blocks", "batch"))
    rule = RULES.get(run.solver.rule)
    if rebatched and not run.scaling and rule and rule.ignores_batch and run.solver.lr == before.solver.lr:
        yield f"warning: the rule {run.solver.rule} does not follow the batch, so the rates stay as they were tuned"

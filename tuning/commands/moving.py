"""Applies `--set` to a run config, and moves its rates to the new size. It says what it did, and what it doubts.

A config's rule follows the batch and the budget as the run is planned. All else is done here, by rewriting the rates:
the width of any config, and every axis of one that holds a ladder's exponents.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msvr.algorithms.models import COMMON
from msvr.algorithms.parts.rules import RULES

from ..config import BATCH, Named, RunConfig, config_file, scaling, transfer
from ..config.scaling import AXES, Axis, Exponents, Size
from ..errors import InputError

#: A config that does not say what was measured is trusted at its own width, and within this factor on other axes.
TRUSTED = 4


class Moved(NamedTuple):
    content: dict[str, Any]
    run: RunConfig
    #: Whether its batch or its budget has changed.
    reshaped: bool
    #: For the user.
    lines: list[str]


def move(config: dict[str, Any], assignments: Iterable[str]) -> Moved:
    assignments = list(assignments)
    content, run, reshaped = transfer.move(config, assignments)
    try:
        before = config_file.validate(RunConfig, config)
    except InputError:  # `--set` completes it, so it had no size before
        return Moved(content, run, reshaped, [])
    given = {assignment.partition("=")[0].strip() for assignment in assignments}
    width, only_width = _widening(before, run)
    sizes = _size(before, 1), _size(run, width)
    lines = [] if only_width else ["warning: no rule follows this change of the model, but for that of its width"]
    if sizes[0] != sizes[1] and "solver" not in given:
        exponents = {rate: each for rate, each in _exponents(run, width).items() if f"solver.{rate}" not in given}
        lines = [*_rescale(content, run, exponents, *sizes), *lines, *_doubts(before, run, *sizes)]
        if run.scaling:
            _move_reference(content, before, run)
            content["scaling"] = run.scaling.model_dump(mode="json") | {"measured": _measured(run, *sizes)}
    lines += _overruled(run, given)
    return Moved(content, config_file.validate(RunConfig, content), reshaped, lines)


def _overruled(run: RunConfig, given: set[str]) -> Iterator[str]:
    """A line for each setting that was given, and that one of the config's `changes` replaces later."""
    firsts = {name: change["samples"] for change in reversed(run.solver.changes or ()) for name in change}
    for name, samples in firsts.items():
        if f"solver.{name}" in given and "solver.changes" not in given:
            yield f"warning: solver.{name} holds only for the first {samples:,} samples; then solver.changes sets it"


def _size(run: RunConfig, width: float) -> Size:
    shape = {key: getattr(run.solver, key) for key in BATCH} | {"samples": run.budget.samples or 1}
    return scaling.size_of(width, shape, paired=run.paired)


def _architecture(run: RunConfig) -> dict[str, Any]:
    """The options that may decide the shapes of its parameters."""
    named = run.network if run.supervised else run.problem
    return {key: value for key, value in (named.model_dump() if named else {}).items() if key not in COMMON}


def _widening(before: RunConfig, after: RunConfig) -> tuple[float, bool]:
    """Both networks are built on the new config's data, and only if their options differ."""
    if _architecture(before) == _architecture(after):
        return 1, True
    import torch

    from ..training import own_parts
    from ..training.inputs import Inputs
    from ..training.problems import make_problem
    from ..training.width import trained_shapes, widening

    own_parts.load_for_run(after)
    inputs, cpu = Inputs(after), torch.device("cpu")
    inputs.defers_features = True
    shapes = trained_shapes(make_problem(after, inputs, cpu))
    earlier: dict[str, Named | None] = {"problem": before.problem, "model": before.model}
    if before.model:  # its starting weights may be gone, and decide no shape
        earlier["model"] = before.model.model_copy(update={"weights": None})
    try:
        return widening(trained_shapes(make_problem(after.model_copy(update=earlier), inputs, cpu)), shapes)
    except Exception:  # the old model need not suit the new data
        return 1, False


def _exponents(run: RunConfig, width: float) -> Exponents:
    if run.scaling:
        return run.scaling.exponents
    if width == 1:  # asking for theory's would import the user's parts
        return {}
    theory = scaling.from_theory(run.solver.update, run.solver.method)
    return {rate: {"width": powers["width"]} for rate, powers in theory.items()}


def _rescale(content: dict[str, Any], run: RunConfig, exponents: Exponents, before: Size, after: Size) -> list[str]:
    solver, moves = content.setdefault("solver", {}), []
    for rate, powers in exponents.items():
        times, old = scaling.factor(powers, before, after), getattr(run.solver, rate)
        if times != 1 and old:
            solver[rate] = scaling.within_bounds(rate, old * times)
            moves.append(f"{rate} from {old:.4g} to {solver[rate]:.4g}")
            for change in (each for each in solver.get("changes") or () if rate in each):
                change[rate] = scaling.within_bounds(rate, change[rate] * times)
    axes = [axis for axis in AXES if before[axis] != after[axis] and (run.scaling or axis == "width")]
    grown = ", ".join(f"{axis} x {after[axis] / before[axis]:.3g}" for axis in axes)
    source = "the exponents that its ladder fitted" if run.scaling else "theory"
    return [f"{grown}: by {source}, that moves {', '.join(moves)}"] if moves else []


def _move_reference(content: dict[str, Any], before: RunConfig, after: RunConfig) -> None:
    """The rates have been moved already, so the shape at which they hold goes along, and the rule adds nothing."""
    old, new = (
        {key: getattr(run.solver, key) for key in BATCH} | {"samples": run.budget.samples} for run in (before, after)
    )
    reference = content["solver"].get("reference") or {}
    for key in (each for each in old if reference.get(each) and old[each] and new[each]):
        reference[key] = max(1, round(reference[key] * new[key] / old[key]))


def _measured(run: RunConfig, before: Size, after: Size) -> Mapping[Axis, list[float]]:
    assert run.scaling
    ends = run.scaling.measured.items()
    return {axis: [float(f"{end * before[axis] / after[axis]:.4g}") for end in each] for axis, each in ends}


def _doubts(before: RunConfig, run: RunConfig, old: Size, new: Size) -> Iterator[str]:
    usual: dict[Axis, tuple[float, float]] = dict.fromkeys(AXES, (1 / TRUSTED, TRUSTED))
    usual["width"] = 1, 1
    for axis, (least, most) in (usual | (run.scaling.measured if run.scaling else {})).items():
        times = new[axis] / old[axis]
        if not least / 1.001 <= times <= most * 1.001:
            nearest = (most if times > most else least) if run.scaling else 1
            yield (
                f"warning: {axis} lies {max(times / nearest, nearest / times):.3g} times beyond what was measured, so "
                "the rates are a forecast; a study with `ladder: auto` at the new size checks it"
            )
    rebatched = any(old[axis] != new[axis] for axis in ("blocks", "batch"))
    rule = RULES.get(run.solver.rule)
    if rebatched and not run.scaling and rule and rule.ignores_batch and run.solver.lr == before.solver.lr:
        yield f"warning: the rule {run.solver.rule} does not follow the batch, so the rates stay as they were tuned"

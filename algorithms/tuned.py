"""Reads a run config for `MSVR.from_config`: its schedule, and what an optimiser cannot honour of it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .errors import SettingError, unknown
from .losses.tracked import TrackedLoss
from .objectives import objective_named, objective_options
from .options import with_plain_containers
from .own.names import find, is_own
from .schedules.costs import Planner
from .schedules.schedule import Costs, Schedule
from .settings import BOUNDS, LAZY_STARTS, Settings

#: Settings that only a `Solver` has: the value at which they ask for nothing, and what an optimiser does instead.
SOLVERS_ONLY: dict[str, tuple[Any, str]] = {
    "warm_start": (0, "it takes the whole budget itself, with no ordinary training first"),
    "iterate": ("last", "it ends on the last iterate"),
    "correction": ("two-point", "it evaluates each batch at two points"),
    "precision": ("full", "use torch.autocast in your loop"),
    "micro_batch": (None, "your loop decides how many rows go through the model"),
}
#: An optimiser follows `changes` to its rates, its rule and its batch, and not those to these settings.
FIXED = ("gamma", "gamma_scale", "weight_decay", "clip", "backbone_lr_scale", "method_options", "update_options")


def read_config(source: Mapping[str, Any] | str | Path) -> dict[str, Any]:
    """From a dict, a YAML or JSON file, or a study's folder. Modules that it names become importable."""
    content, folder = with_plain_containers(source), None
    if not isinstance(source, Mapping):
        import yaml  # all else in this package needs torch alone

        path = Path(source, "best.yaml") if Path(source).is_dir() else Path(source)
        try:
            content, folder = yaml.safe_load(path.read_bytes()), path.absolute().parent
        except (OSError, yaml.YAMLError) as error:
            raise SettingError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(content, Mapping) or not isinstance(content.get("solver"), Mapping):
        raise SettingError("from_config takes one run config with the key solver, as msvr export prints it")
    config = dict(content) | {key: _with_numbers(content.get(key) or {}) for key in ("solver", "budget", "objective")}
    if isinstance(config["objective"], str):
        config["objective"] = {"name": config["objective"]}
    if config.get("imports"):
        folder = Path(folder or "", config["imports"])
    for name in (*config["solver"].values(), config["objective"].get("name")):
        if is_own(name):
            find(name, folder and folder.resolve())
    return config


def _with_numbers(section: Any, name: str = "") -> Any:
    """PyYAML leaves 1e-3 as text, and a count may be written 2e6."""
    if isinstance(section, Mapping):
        return {key: _with_numbers(value, key) for key, value in section.items()}
    if isinstance(section, list):
        return [_with_numbers(each, name) for each in section]
    if isinstance(section, str | float):
        with suppress(ValueError):
            number = float(section)
            return int(number) if name in BOUNDS and BOUNDS[name].whole and number.is_integer() else number
    return section


def tuned_settings(config: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """The config's rates belong to its own batch and budget, so its rule moves them to any other."""
    solver = dict(config["solver"])
    for name in {*solver, *changes} - Settings.__dataclass_fields__.keys():
        raise SettingError(unknown("setting", name, Settings.__dataclass_fields__))
    shape = {name: solver.get(name, getattr(Settings, name)) for name in ("blocks_per_step", "samples_per_block")}
    reference = solver.get("reference") or {}
    length = {} if reference.get("steps") else {"samples": config["budget"].get("samples")}
    solver["reference"] = shape | length | reference
    return Settings(**solver | dict(changes))


def tuned_schedule(
    config: Mapping[str, Any], settings: Settings, loss: TrackedLoss | None, steps: int | None
) -> Schedule:
    """That of the study, unless `steps` are given."""
    settings = replace(settings, **{name: plain for name, (plain, _) in SOLVERS_ONLY.items()})
    bought = int(config["budget"].get("passes") or 0) // settings.passes_a_step
    samples = None if steps else config["budget"].get("samples") or bought or None
    if loss:
        blocks = min(settings.blocks_per_step, loss.objective.num_blocks)
        return Planner(loss.objective).schedule(replace(settings, blocks_per_step=blocks), samples=samples, steps=steps)
    on_pairs = config["objective"] and objective_named(config["objective"]["name"]).on_pairs

    def costs(b1: int, b2: int) -> Costs:
        rows = max(b1, b2) if on_pairs else b1 * b2 if config.get("problem") else b2
        return Costs(settings.blocks_per_step, 1, 0 if on_pairs or settings.start in LAZY_STARTS else rows, rows)

    own = costs(settings.blocks_per_step, settings.samples_per_block)
    return Schedule(settings, own, own, samples=samples, steps=steps, measure=costs)


def beyond_an_optimiser(settings: Settings) -> Iterator[str]:
    """A sentence for each setting that no optimiser can honour, whatever its loss."""
    for name, (plain, instead) in SOLVERS_ONLY.items():
        if getattr(settings, name) != plain:
            yield f"{name} {getattr(settings, name)}: {instead}"
    for name in FIXED:
        if any(name in change for change in settings.changes or ()):
            yield f"the changes to {name}: it keeps its first value"


def unhonoured(
    config: Mapping[str, Any], settings: Settings, loss: TrackedLoss | None, steps: int | None
) -> Iterator[str]:
    """A sentence for each way in which an optimiser with this loss differs from the config's run."""
    yield from beyond_an_optimiser(settings)
    if config.get("problem") and settings.blocks_per_step > 1 and not (loss or steps):
        yield "the run's length if the problem's blocks share their rows: it counts each block's apart, so give steps"
    knows_model = loss is not None and "backbone" in vars(loss)
    changed = {name for change in settings.changes or () for name in change}
    grows = settings.batch_growth != 1 and settings.coupling.staged
    if (grows or changed & {"blocks_per_step", "samples_per_block"}) and not knows_model:
        yield "a batch that changes: your loop draws it, so read optimizer.batch_size before each step"
    if (settings.start == "pass" and not knows_model) or (settings.start == "average" and loss):
        yield f"start {settings.start}: each block's tracker begins at its first batch"
    if settings.backbone_lr_scale != 1 and not knows_model:
        yield f"backbone_lr_scale {settings.backbone_lr_scale:g}: give the backbone a group with so many times the lr"
    if objective := config["objective"]:
        yield from _other_objective(objective, loss)


def _other_objective(objective: Mapping[str, Any], loss: TrackedLoss | None) -> Iterator[str]:
    name, entry = objective["name"], objective_named(objective["name"])
    if not (isinstance(loss.objective, entry.load()) if loss else entry.baseline):
        wanted = "a plain torch loss, and give MSVR none" if entry.baseline else entry.loss or "ObjectiveLoss"
        yield f"objective {name}: the settings were tuned for it, so use {wanted}"
    elif loss:
        given = {key: value for key, value in objective.items() if key != "name"}
        for option, value in objective_options(name, given).items():
            if option != "max_fpr" and getattr(loss.objective, option, value) != value:
                yield f"objective.{option} {value}: the loss has {getattr(loss.objective, option)}"

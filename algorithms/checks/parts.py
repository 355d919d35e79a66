"""The contract of each kind of part, tried on a tiny problem."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from ..engine.pack import Pack
from ..errors import SettingError
from ..objectives import OBJECTIVES, ObjectiveEntry, objective_named
from ..options import Option
from ..own.names import find, is_own, name_of
from ..parts import Method, Momentum, Rule, Tracker, TrackerRates, Update
from ..parts.kinds import PART_KINDS
from ..parts.part import Part
from ..parts.rules import checked_scales
from ..problem import Problem
from ..schedules.costs import Planner
from ..settings import Settings
from .problems import find_faults
from .toys import Bowl, on_toy_rows

STEPS = 6
UNBUILT = "building it on toy rows"
#: A part is tried among built-in ones, with these settings.
AMONG = Settings(method="sox", lr=0.01, beta=0.3, gamma_scale=0.2, blocks_per_step=2, samples_per_block=4, stages=2)
#: The attributes that parts have already, and no option may hide.
TAKEN = {"state", "outer", "order", "immediate", "lagged", "last_blocks", "in_pack", "decay", "clip"}
#: The parts that have passed in this process.
_sound: list[tuple[Any, bool]] = []
_doubts: dict[type, list[str]] = {}


def check_part(part: Any) -> list[str]:
    """What is wrong with a method, tracker, gradient estimate, update, rule or objective. An empty list if nothing.

    `part` is the object or its name. A method or an update must give finite values of the right shape, leave its
    arguments alone, step in a pack as it does alone, and go on exactly from a saved state. A rule must give three
    finite scales at every step. An objective must pass `check_problem` on a few rows.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            kind, name = _kind_and_name(find(part) if is_own(part) else part)
            if kind == "objective":
                return _objective_faults(objective_named(name))
        except SettingError as error:
            return [str(error)]
        return _part_faults(kind, name, None)


def refuse_faulty_parts(settings: Settings, *, by_parameter: bool = False) -> None:
    """Raise for the first fault of the user's own parts. `by_parameter` is for a torch optimiser."""
    for kind in PART_KINDS:
        if is_own(name := getattr(settings, kind)) and (part := find(name), by_parameter) not in _sound:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                faults = _part_faults(kind, name, getattr(settings, f"{kind}_options"))
                if by_parameter and kind == "update" and not faults:
                    faults = list(_mixes_weights(settings))
            if faults:
                raise SettingError(f"the {kind} {name}: {faults[0]}")
            _sound.append((part, by_parameter))
    settings.check_parts()


def _kind_and_name(part: Any) -> tuple[str, str]:
    if isinstance(part, str):
        tables = {kind: each.names for kind, each in PART_KINDS.items()} | {"objective": tuple(OBJECTIVES)}
        for kind in (kind for kind, names in tables.items() if part in names):
            return kind, part
    if isinstance(part, type) and issubclass(part, Tracker | Momentum):
        part = Method(part) if issubclass(part, Tracker) else Method(AMONG.parts.tracker, part)
    base = part if isinstance(part, type) else type(part)
    for kind, wanted in {"method": Method, "rule": Rule, "update": Update}.items():
        if issubclass(base, wanted):
            return kind, PART_KINDS[kind].name_of(part)
    if isinstance(part, ObjectiveEntry) or hasattr(part, "from_outputs"):
        return "objective", name_of(part)
    raise SettingError(f"{part!r} is no Method, Tracker, Momentum, Update, Rule or objective")


def doubts_about(problem: Problem) -> list[str]:
    """What the slower checks find on toy rows, if the objective takes those. It may be meant so, as a bias may."""
    if (kind := type(problem)) not in _doubts:
        _doubts[kind] = [fault for fault in check_part(kind) if not fault.startswith(UNBUILT)]
    return _doubts[kind]


def _objective_faults(entry: ObjectiveEntry) -> list[str]:
    if faults := list(option_faults(entry.options)):
        return faults
    try:
        problem = on_toy_rows(entry)
    except Exception as error:
        return [f"{UNBUILT} raised {type(error).__name__}: {error}"]
    within_batch = entry.baseline and entry.on_pairs  # its g is defined by the batch, so it depends on the size
    return [fault.text for fault in find_faults(problem, draws=0 if within_batch else 200)]


def option_faults(options: Mapping[str, Any]) -> Iterator[str]:
    for name, option in options.items():
        if not isinstance(option, Option):
            yield f"its option {name} must be an Option(default, low=..., high=...), not {option!r}"
        elif (option.low is None) != (option.high is None) or (option.low or 0) > (option.high or 0):
            yield f"its option {name} needs both low and high, in that order"
        elif option.log and (option.low or 0) <= 0:
            yield f"its option {name} has a log range, which needs a low above 0"


def _part_faults(kind: str, name: str, options: dict[str, Any] | None) -> list[str]:
    try:
        known = PART_KINDS[kind].options(name)
        if faults := list(option_faults(known)):
            return faults
        if kind != "rule" and (taken := TAKEN & known.keys()):
            return [f"its option {min(taken)} has the name of an attribute of every part; rename it"]
        given: dict[str, Any] = {kind: name, f"{kind}_options": options}
        return list(islice(CONTRACTS[kind](replace(AMONG, **given)), 1))  # later faults may only repeat the first
    except (SettingError, NotImplementedError) as error:
        return [str(error)]
    except Exception as error:
        return [" ".join(f"it raised {type(error).__name__}: {error}".split())]


def _rule_faults(settings: Settings) -> Iterator[str]:
    rule, planner = settings.coupling, Planner(Bowl())
    scales = checked_scales(settings.rule, rule)
    for b1, b2, steps in ((2, 4, 100), (5, 64, 1000)):
        schedule = planner.schedule(replace(settings, blocks_per_step=b1, samples_per_block=b2), steps=steps)
        found = {scales(schedule.shape, t, schedule.place(0)[0].knobs[0]) for t in range(steps)}
        if len(found) > 1 and not rule.varies:
            yield "its scales change with t, so write Rule(..., varies=True)"


def _members(settings: Settings) -> list[Settings]:
    return [replace(settings, lr=0.01 * k, alpha=0.2 * k, beta=0.15 * k, weight_decay=0.1 * k) for k in (1, 2, 3)]


def _pack(members: list[Settings]) -> Pack:
    return Pack(Bowl(), members, steps=STEPS)


def _stepped(pack: Pack, steps: int) -> Pack:
    for _ in range(steps):
        pack.step()
    return pack


def _returned_faults(call: Callable[..., Any], label: str, **arguments: Tensor) -> Iterator[str]:
    """`call` must return a tensor like its first argument, and change none of them."""
    copies, like = {name: tensor.clone() for name, tensor in arguments.items()}, next(iter(arguments.values()))
    result = call(*copies.values())
    if not isinstance(result, Tensor) or result.shape != like.shape:
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        yield f"{label} must return a tensor of shape {tuple(like.shape)}, as its arguments have, not {found}"
    elif result.dtype != like.dtype:
        yield f"{label} must return {like.dtype}, as its arguments are, not {result.dtype}"
    elif not result.isfinite().all():
        yield f"{label} returns NaN or an infinity for ordinary values"
    elif changed := [name for name, tensor in arguments.items() if not tensor.equal(copies[name])]:
        yield f"{label} changes {changed[0]} in place; return a new tensor"


def _method_faults(settings: Settings) -> Iterator[str]:
    pack = _pack(_members(settings))
    pack.start()
    tracker, u, z = pack.tracker, pack.tracked(torch.arange(2)), pack.estimate.z.clone()
    beta = u.new_tensor([0.1, 0.2, 0.3]).view(3, 1, 1)
    rates, fresh, change = TrackerRates(beta, beta / 2, (1 - beta).log(), 2.5), 0.9 * u.flip(1), 0.01 * u

    def move(u: Tensor, fresh: Tensor, change: Tensor) -> Tensor:
        torch.default_generator.manual_seed(0)
        return tracker.move(u, fresh, change, rates)

    yield from _returned_faults(move, "move()", u=u, fresh=fresh, change=change)
    if not tracker.corrects and not move(u, fresh, change).equal(move(u, fresh, 2 * change)):
        yield "move() reads change, which is only worked out if the tracker sets corrects = True"
    pack.estimate.move(z + 1, torch.zeros_like(z) if pack.estimate.corrects else None, beta[..., 0])
    if pack.estimate.z.shape != z.shape or pack.estimate.z.equal(z):
        yield "the estimate's move() must change self.z in place, and keep its shape"
    yield from _run_faults(settings)


def _update_faults(settings: Settings) -> Iterator[str]:
    pack = _pack(_members(settings))
    pack.start()
    w, z = pack.weights.now, pack.estimate.z
    yield from _returned_faults(pack.updater.direction, "direction()", w=w, z=z, target=z.flip(1))
    yield from _run_faults(settings)


def _draws_at_random(settings: Settings) -> bool:
    """Then a member's numbers depend on its place in the pack."""
    pack = _pack([settings])
    pack.start()
    before, w, u = torch.get_rng_state(), pack.weights.now, pack.tracked(torch.arange(2))
    pack.tracker.move(u, u, 0 * u, TrackerRates(0.5, u.new_zeros(()), 0.0, 1.0))
    pack.updater.apply(w, pack.estimate.z, w.clone(), w.new_full((1, 1), 0.01))
    return not before.equal(torch.get_rng_state())


def _state_faults(parts: list[Part], members: int) -> Iterator[str]:
    names = [name for part in parts for name in part.state]
    for part in parts:
        for name, value in part.state.items():
            if name not in part.keeps:
                yield f"state[{name!r}] would not be saved; list it in keeps"
            elif not isinstance(value, Tensor) or value.shape[:1] != (members,):
                yield f"state[{name!r}] must be a tensor whose first axis is that of its arguments"
            elif names.count(name) > 1:
                yield f"another part keeps a state named {name!r}; rename it"


def _run_faults(settings: Settings) -> Iterator[str]:
    members = _members(settings)
    pack = _stepped(_pack(members), STEPS // 2)
    yield from _state_faults([pack.weights, pack.tracker, pack.estimate, pack.updater], len(members))
    resumed = _pack(members)
    resumed.load_state_dict(pack.state_dict())
    w = _stepped(pack, STEPS // 2).weights.now
    if not w.isfinite().all():
        yield f"the weights are not finite after {STEPS} small steps"
    elif not _stepped(resumed, STEPS // 2).weights.now.equal(w):
        yield "it does not go on from a saved state; keep all that changes in self.state, and list it in keeps"
    elif not _draws_at_random(settings):
        alone = torch.cat([_stepped(_pack([member]), STEPS).weights.now for member in members])
        if not torch.allclose(alone, w, rtol=1e-7, atol=1e-9):
            yield "it mixes the trials of a pack, which lie along the first axis; reduce over the other axes alone"


def _mixes_weights(settings: Settings) -> Iterator[str]:
    """A torch optimiser gives an update one parameter at a time, so that must not change what it does."""

    def moved(w: Tensor, z: Tensor) -> Tensor:
        update, w = settings.updater().with_options(settings.update_options), w.clone()
        update.begin(w, z)
        for scale in (1, -2, 3):
            update.momentum(0.1)
            update.move(w, update.direction(w, z * scale, z.sin()), 0.01)
        return w

    w, z = torch.randn(2, 6, dtype=torch.float64)
    try:
        apart = torch.cat([moved(w[:2], z[:2]), moved(w[2:].view(2, 2), z[2:].view(2, 2)).flatten()])
        sound = _draws_at_random(replace(AMONG, update=settings.update)) or torch.allclose(apart, moved(w, z))
    except Exception:
        sound = False
    if not sound:
        yield "it needs all weights at once, and a torch optimiser has one parameter at a time; use a Solver"


CONTRACTS = {"method": _method_faults, "update": _update_faults, "rule": _rule_faults}

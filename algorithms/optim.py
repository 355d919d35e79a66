"""The MSVR methods as a torch optimiser, from the same trackers, estimates and updates as a `Pack`."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from . import tuned, upgrade
from .checks.parts import refuse_faulty_parts
from .correction import Means, all_parameters, looking_back, losses_in, with_correction
from .engine.replay import rehearsal
from .errors import SettingError, unknown
from .frameworks import asks_for_blank_state, refuse_skipped_closures, total_norm
from .losses.arguments import plain
from .losses.placement import follow_parameters
from .losses.tracked import TrackedLoss
from .losses.tracking import Tracking
from .options import Bounds
from .parts.estimates import Momentum
from .parts.guards import bounded_change
from .parts.methods import METHODS
from .parts.rules import RULE_SETTINGS
from .parts.together import Together, alike, hand_back, joined_state
from .parts.updates import DELTA, UPDATES, Update, clip_factor
from .schedules.schedule import Costs, Schedule
from .settings import Reference, Settings, check_setting

__all__ = ["MSVR", "with_correction"]

STATE_VERSION = 1
#: The settings that `MSVR` takes beside those that it names.
FURTHER = (
    *("beta", "gamma", "gamma_scale", "order", "clip", "warmup", "blocks_per_step", "samples_per_block", "reference"),
    *("guards", "method_options", "update_options", "rule_options"),
    *RULE_SETTINGS,
)


class _Portion(NamedTuple):
    """What the parts work on in one go: a parameter, or several `Together`."""

    state: dict[str, Any]
    w: Any
    gradient: Any
    gradient_before: Any


class MSVR(Optimizer):
    """Trains with one of `msvr.algorithms.losses`, whose own parameters must be among `params`.

    `loss` may also be a list of tracked means, or a module that holds some. The default `method` is `msvr-v1` for
    those, and otherwise `msvr-v2`.

    >>> optimizer = MSVR([*model.parameters(), *loss_fn.parameters()], loss_fn, method="msvr-v2", lr=1e-3)
    >>> optimizer.step(closure)

    `msvr-v1` and `-v2` call the closure twice, first at the weights of the step before. `sox` and `bsgd` need none.
    A group may have its own `lr`, `alpha` and `weight_decay`. A `rule` that changes over time needs `steps`, and
    multiplies whatever a torch scheduler sets. `beta`, `order` and `gamma_scale` default to the loss's. The
    corrections are bounded, and `guards=False` gives the paper's recursion. With no `loss`, any plain mean over rows
    can be trained. `method`, `update` and `rule` may be your own. docs/methods.md explains the settings.
    """

    def __init__(
        self,
        params: ParamsT,
        loss: Any = None,
        method: Any = None,
        *,
        lr: float = 1e-3,
        alpha: float = Settings.alpha,
        weight_decay: float = 0.0,
        update: Any = "adamw",
        rule: Any = "constant",
        steps: int | None = None,
        **further: Any,
    ) -> None:
        loss, means = losses_in(loss)
        rates = plain({"lr": float(lr), "alpha": alpha, "weight_decay": weight_decay})
        self.settings = _settings(loss, bool(means), method=method, update=update, rule=rule, **rates, **further)
        self.method, self.updater = self.settings.parts, self.settings.updater
        self.schedule = _schedule(self.settings, loss.objective.num_blocks if loss else 1, plain(steps))
        # `_alpha` fills `momentum`, and `state_dict` fills `msvr`.
        super().__init__(params, rates | {"momentum": None, "msvr": None})
        self.t, self.loss = 0, loss
        self.tracking: Tracking | None = None
        self.means = Means(means, self.settings, self)
        #: Whether β is the optimiser's. Otherwise each tracked mean keeps its own.
        self._sets_beta = further.get("beta") is not None
        #: The settings that nobody has chosen. A state that is loaded brings its own.
        self._unchosen = [name for name in ("order", "guards") if further.get(name) is None]
        if loss and not loss.order_is_default and "order" in self._unchosen:
            self._unchosen.remove("order")
        #: Whether the state only shows its form, for a checkpoint to be read into.
        self._blank = False
        if loss:
            given = {id(p) for group in self.param_groups for p in group["params"]}
            if any(p.requires_grad and id(p) not in given for p in loss.parameters()):
                raise SettingError(
                    f"{type(loss).__name__} has parameters to train; pass [*model.parameters(), *loss_fn.parameters()]"
                )
            self.tracking = loss.tracking = Tracking(loss.objective, self.settings, directed=True)
        self._set_beta()

    @classmethod
    def from_config(
        cls,
        config: Mapping[str, Any] | str | Path,
        params: ParamsT,
        loss: Any = None,
        *,
        steps: int | None = None,
        **changes: Any,
    ) -> Self:
        """The optimiser that a study tuned, from a run config such as its best.yaml.

        It follows the run's schedule over `optimizer.steps` steps of `optimizer.batch_size` rows. With other `steps`,
        or `changes` to the settings, the config's rule moves the rates. A warning names whatever it cannot honour.
        """
        content, steps = tuned.read_config(plain(config)), plain(steps)
        tracked, (loss, _) = loss, losses_in(loss)
        settings = tuned.tuned_settings(content, plain(changes))
        _refuse_snapshots(settings)
        if lacking := list(tuned.unhonoured(content, settings, loss, steps)):
            warnings.warn(f"MSVR cannot honour {'; nor '.join(lacking)}", stacklevel=2)
        schedule = tuned.tuned_schedule(content, settings, loss, steps)
        lr, alpha = schedule.uncapped(0)[0], schedule.rates(0)[1]
        given = {name: getattr(schedule.settings, name) for name in ("method", "update", "rule", *FURTHER)}
        given |= {"order": settings.order or (loss.objective.default_order if loss else None), "reference": None}
        if loss and loss.backbone and settings.backbone_lr_scale != 1:
            params = _in_groups(params, set(loss.backbone), lr * settings.backbone_lr_scale)
        optimizer = cls(params, tracked, lr=lr, alpha=alpha, weight_decay=settings.decay, steps=schedule.steps, **given)
        optimizer.schedule, optimizer.settings = schedule, replace(optimizer.settings, start=settings.start)
        optimizer._set_beta()
        return optimizer

    @property
    def steps(self) -> int | None:
        """The length of the run that the rule is planned for."""
        return self.schedule.steps

    @property
    def batch_size(self) -> int:
        """The rows that the next step's rates are meant for. `batch_growth` and `changes` make this vary."""
        return self.schedule.timeline.at(self.t).costs.step

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if shared := [
            name for name in param_group if name in Settings.__dataclass_fields__ and name not in self.defaults
        ]:
            raise SettingError(f"a group may set lr, alpha and weight_decay; give {shared[0]} to MSVR itself")
        if foreign := param_group.keys() & {"betas", "eps"}:
            raise SettingError(f"MSVR has no {min(foreign)}; its momentum is set by alpha, which is 1 − betas[0]")
        Bounds(closed=True).check("lr", float(param_group.get("lr", 0)))
        for name in ("alpha", "weight_decay"):
            param_group[name] = plain(param_group.get(name, self.defaults[name]))
            check_setting(name, param_group[name])
        for name in param_group.keys() & {"lr", "momentum"}:
            if not isinstance(param_group[name], Tensor):  # a scheduler changes a tensor in place
                param_group[name] = plain(param_group[name])
        super().add_param_group(param_group)
        _alpha(param_group)

    @torch.no_grad()
    def start(self, closure: Callable[[Any], Any], batches: Iterable[Any]) -> None:
        """Before the first step, fill the tracker and the gradient estimate from one batch of every block.

        `closure(batch)` calls the loss and `backward`. Without this, they begin at the first batches that they see.
        """
        if self.means.modules:
            raise SettingError("a tracked mean needs no start: it begins as the plain mean of its first batches")
        self._drop_blank_state()
        self.zero_grad()
        with rehearsal(all_parameters(self)), torch.enable_grad():
            for batch in batches:
                closure(batch)
        for group in self.param_groups:
            for w in (p for p in group["params"] if p.grad is not None):
                self.state[w].clear()
            self._begin(group)
        self.zero_grad()
        if self.tracking:
            self.tracking.restart()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Returns what the closure returns at the present weights."""
        if self.loss and self.loss.tracking is not self.tracking:
            raise SettingError("a later MSVR has taken over this loss; give all parameters to one, in groups")
        self.means.check_still_directed()
        if closure:
            refuse_skipped_closures()
        elif asks_for_blank_state(self) and (self.tracking is None or self.tracking.unused):
            self._make_blank_state()
            return None
        self._drop_blank_state()
        before: dict[Tensor, Tensor] = {}
        weights: dict[Tensor, Tensor] = {}
        if self.method.looks_back:
            before, weights = self._gradients_before(self._checked(closure))
        loss = self._call(closure, "now") if closure else None
        follow_parameters(self)
        self._move(before)
        for parameter, value in weights.items():
            self.state[parameter]["w_before"] = value
        torch.clear_autocast_cache()
        self.t += 1
        self._set_beta()
        return loss

    def _make_blank_state(self) -> None:
        for group in self.param_groups:
            for w in self._begin(group):
                if self.method.looks_back:
                    self.state[w]["w_before"] = w.detach().clone()
        self._blank = True

    def _drop_blank_state(self) -> None:
        if self._blank:
            self.state.clear()
            self._blank = False

    def _checked(self, closure: Callable[[], Any] | None) -> Callable[[], Any]:
        method = self.settings.method
        strayed = self.tracking is not None and self.tracking.strayed
        if self.tracking:
            self.tracking.strayed = False
        if closure is None:
            raise SettingError(
                f"{method} evaluates each batch twice, so it needs optimizer.step(closure); "
                "or use method sox, which needs no closure and works with a GradScaler"
            )
        if strayed or (self.means.accumulating and self.method.estimate.corrects):
            raise SettingError(
                f"backward() was called outside the closure, as when gradients are accumulated, and {method} cannot "
                "evaluate that batch again; use one larger batch, or method " + ("sox" if strayed else "msvr-v1")
            )
        return closure

    def _call(self, closure: Callable[[], Any], point: str) -> Any:
        if not self.method.looks_back:
            with torch.enable_grad():
                return closure()
        tracked = self.tracking.at(point, self.means.parameters) if self.tracking else nullcontext()
        with torch.enable_grad(), self.means.at(point), tracked:
            return closure()

    def _gradients_before(self, closure: Callable[[], Any]) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        """G(w_{t−1}, u_{t−2}), if the estimate needs it; and copies of w_t, for the next step."""
        for frozen in (p for p in all_parameters(self) if not p.requires_grad and p in self.state):
            self.state[frozen].pop("w_before", None)
        earlier = {p: state["w_before"] for p, state in self.state.items() if "w_before" in state}
        corrects = self.method.estimate.corrects
        with looking_back(self, earlier, self.means) as own:
            self._call(closure, "before")
            # Copied, since DistributedDataParallel may use the same memory for the next gradient.
            before = {p: p.grad.to_dense().clone() for p in own if corrects and p.grad is not None}
        return before, own

    def _parts(self, state: dict[str, Any], group: dict[str, Any]) -> tuple[Momentum, Update]:
        estimate = self.method.estimate(state).with_options(self.settings.method_options)
        update = self.updater(state).with_options(self.settings.update_options)
        update.decay = float(group["weight_decay"]) or None
        return estimate, update

    def _begin(self, group: dict[str, Any]) -> list[Tensor]:
        """The group's parameters that have a gradient. If one has no state yet, that begins from the gradient."""
        moving = [p for p in group["params"] if p.grad is not None]
        for w in (p for p in moving if "z" not in self.state[p]):
            estimate, update = self._parts(self.state[w], group)
            estimate.begin(w.grad.to_dense().clone())
            update.begin(w, update.decayed(w, estimate.z))
        return moving

    def _portions(self, parameters: list[Any], before: dict[Tensor, Tensor]) -> Iterator[_Portion]:
        """Built-in parts take all the parameters together. A part of the user's gets one at a time."""
        if self.settings.method not in METHODS or self.settings.update not in UPDATES:
            for w in parameters:
                yield _Portion(self.state[w], w, gradient := w.grad.to_dense(), before.get(w, gradient))
            return
        for ws in alike(parameters, self.state):
            states, gradients = [self.state[w] for w in ws], [cast(Tensor, w.grad).to_dense() for w in ws]
            joined = joined_state(states, (*self.method.estimate.keeps, *self.updater.keeps))
            yield _Portion(joined, Together(ws), Together(gradients), Together(list(map(before.get, ws, gradients))))
            hand_back(joined, states)

    def _move(self, before: dict[Tensor, Tensor]) -> None:
        """The estimate and the update. Norms run over all parameters."""
        settings, moves = self.settings, []
        lr_now, alpha_now, _ = self.schedule.rates(self.t)
        for group in self.param_groups:
            lr, alpha = float(group["lr"]) * lr_now / settings.lr, min(1.0, _alpha(group) * alpha_now / settings.alpha)
            for state, w, target, gradient_before in self._portions(self._begin(group), before):
                estimate, update = self._parts(state, group)
                change = target - gradient_before if estimate.corrects else None
                if settings.guards and change is not None:
                    bounded_change(change, target, alpha)
                estimate.move(target, change, update.momentum(alpha))
                moves.append((update, w, update.direction(w, update.decayed(w, estimate.z), target), lr))

        factor: Tensor | None = None
        if moves and (settings.clip or self.updater.normalises):
            norm = total_norm([each for _, _, d, _ in moves for each in getattr(d, "tensors", [d])])
            factor = clip_factor(settings.clip or torch.inf, norm)
            if self.updater.normalises:
                factor /= norm * factor + DELTA
        for update, w, d, lr in moves:
            update.shrink(w, lr)
            update.move(w, d if factor is None else d * factor.to(d.device), lr)

    def _set_beta(self) -> None:
        if self.tracking:
            self.tracking.beta = self.schedule.rates(self.t)[2]
        if self._sets_beta:
            self.means.set_beta(self.schedule.rates(self.t)[2])

    def _identity(self) -> dict[str, Any]:
        names = ("method", "update", "order")
        return {"version": STATE_VERSION, **{name: getattr(self.settings, name) for name in names}}

    def state_dict(self) -> dict[str, Any]:
        """Return all that a run needs beside the model's weights. That includes the loss's state, with its tracker."""
        state = super().state_dict()
        record = self._identity() | {
            "guards": self.settings.guards,
            "t": self.t,
            "blank": self._blank,
            "loss": self.loss.state_dict() if self.loss else None,
            "tracking": self.tracking.state_dict() if self.tracking else None,
            "means": self.means.state_dict(),
        }
        # torch.distributed.checkpoint keeps only the states and the groups. It stores a tuple whole, whereas each
        # tensor in a dict would need the same shape in the optimiser that loads it.
        state["param_groups"][0]["msvr"] = (record,)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = upgrade.optimizer_record(state_dict)
        for name, own in self._identity().items():
            if name not in self._unchosen and saved.get(name) != own:
                raise SettingError(f"this state was saved with {name} {saved.get(name)!r}, not {own!r}")
        self.means.load_state_dict(saved["means"])
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["msvr"] = None
            _alpha(group)
        self.t, self._blank = saved["t"], saved["blank"]
        self.settings = replace(self.settings, **{name: saved[name] for name in self._unchosen})
        self.means.direct(self.settings)
        if self.loss:
            if saved["loss"]:
                self.loss.load_state_dict(saved["loss"])
            self.tracking = self.loss.tracking = Tracking(self.loss.objective, self.settings, directed=True)
        if self.tracking and saved["tracking"]:
            self.tracking.load_state_dict(saved["tracking"])
        self._set_beta()

    def __getstate__(self) -> dict[str, Any]:
        """For `copy.deepcopy`. torch's own keeps only the groups and their state."""
        names = ("settings", "method", "updater", "schedule", "t", "loss", "tracking", "means")
        private = ("_sets_beta", "_unchosen", "_blank")
        return super().__getstate__() | {name: getattr(self, name) for name in (*names, *private)}


def _alpha(group: dict[str, Any]) -> float:
    """A group's α. Its `momentum` shows 1 − α to monitors, until a scheduler such as OneCycleLR sets that instead."""
    if group["momentum"] not in (None, group.get("momentum_shown")):
        group["momentum_shown"] = None
        return 1 - float(group["momentum"])
    alpha = float(group["alpha"])
    group["momentum"] = group["momentum_shown"] = 1 - alpha
    return alpha


def _settings(loss: TrackedLoss | None, has_means: bool, **given: Any) -> Settings:
    for name in given.keys() - {"method", "update", "rule", "lr", "alpha", "weight_decay", *FURTHER}:
        raise SettingError(unknown("setting of MSVR", name, FURTHER))
    defaults: dict[str, Any] = {"guards": True}
    if has_means:  # correcting the gradient estimate too costs a further pass, and gains nothing there
        defaults |= {"method": "msvr-v1", "order": "each"}
    if loss:
        defaults |= {"beta": loss.beta, "order": loss.order, "gamma_scale": loss.gamma_scale}
    if loss and given.get("gamma_scale") is None:
        defaults["gamma"] = loss.gamma
    settings = Settings(**defaults | {name: value for name, value in plain(given).items() if value is not None})
    _refuse_snapshots(settings)
    refuse_faulty_parts(settings, by_parameter=True)
    return settings


def _refuse_snapshots(settings: Settings) -> None:
    if settings.parts.snapshots:
        raise SettingError(
            f"{settings.method} needs exact passes over all the rows, which an optimiser cannot make; "
            "use method msvr-v2 here, or msvr.algorithms.Solver"
        )


def _in_groups(params: Any, backbone: set[Any], backbone_lr: float) -> list[dict[str, Any]]:
    """Groups that the caller has made stay as they are."""
    given = list(params)
    if not all(isinstance(each, Tensor) for each in given):
        return given
    slow, others = [p for p in given if p in backbone], [p for p in given if p not in backbone]
    return [{"params": others}, {"params": slow, "lr": backbone_lr}]


def _schedule(settings: Settings, m: int, steps: int | None) -> Schedule:
    """The shape matters only beside a `reference`, and to the rule theorem-v1."""
    b1, b2, reference = settings.blocks_per_step, settings.samples_per_block, settings.reference or Reference()
    there = (reference.blocks_per_step or b1) * (reference.samples_per_block or b2)
    return Schedule(settings, Costs(m, 1, 0, b1 * b2), Costs(m, 1, 0, there), steps=steps)

"""What an optimiser does to correct tracked means: it runs its closure at the weights of the step before, too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from .engine.replay import rehearsal, weights_replaced
from .errors import SettingError
from .frameworks import own_shard, refuse_skipped_closures
from .losses.means import TrackedStatistic
from .losses.tracked import TrackedLoss
from .settings import Settings

Stock = TypeVar("Stock", bound=Optimizer)
#: The key of a correction's state in a stock optimiser's first group, which torch saves whatever it holds.
STATE = "msvr_correction"


def losses_in(given: Any) -> tuple[TrackedLoss | None, list[TrackedStatistic]]:
    """Find our losses and tracked means in a module, or in a list or a dict of modules. There may be one loss."""
    listed = given.values() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    modules = dict.fromkeys(part for each in listed if isinstance(each, nn.Module) for part in each.modules())
    losses = [module for module in modules if isinstance(module, TrackedLoss)]
    means = [module for module in modules if isinstance(module, TrackedStatistic)]
    if given is not None and not (losses or means):
        raise SettingError(
            f"MSVR takes one of msvr.algorithms.losses, a list or a module that holds tracked means, or no loss, "
            f"not {type(given).__name__}"
        )
    if len(losses) > 1:
        raise SettingError(f"an optimiser can track one loss, beside any tracked means, and got {len(losses)}")
    return next(iter(losses), None), means


class Means:
    """The tracked means that one optimiser directs. There may be none."""

    def __init__(self, means: Sequence[TrackedStatistic], settings: Settings, optimizer: Optimizer) -> None:
        self.modules, self._running = means, [mean.running for mean in means]
        #: The optimiser's trained parameters, as of its latest step.
        self.parameters = trained_parameters(optimizer)
        self.direct(settings)

    def direct(self, settings: Settings) -> None:
        for running in self._running:
            running.direct(settings, self)

    def weights_sum(self) -> float:
        """Return a number that changes whenever the weights do."""
        return sum(float(own_shard(parameter.detach()).sum()) for parameter in self.parameters)

    def set_beta(self, beta: float) -> None:
        for running in self._running:
            running.beta = beta

    def check_still_directed(self) -> None:
        if any(running.director is not self for running in self._running):
            raise SettingError("another optimiser has taken over this tracked mean; give all parameters to one")

    @property
    def accumulating(self) -> bool:
        """Whether gradients have been taken since the last step, outside its closure."""
        return any(running.stale_rows for running in self._running)

    @contextmanager
    def at(self, point: str) -> Iterator[None]:
        """Surround the closure's call at the weights "before", or at those "now"."""
        with ExitStack() as stack:
            for running in self._running:
                stack.enter_context(running.at(point))
            yield
            if point == "before" and self._running and not any(running.has_heard for running in self._running):
                raise SettingError("the closure did not call the tracked mean in training mode; call .train() first")

    def state_dict(self) -> list[dict[str, Tensor]]:
        return [mean.state_dict() for mean in self.modules]

    def load_state_dict(self, saved: Sequence[Mapping[str, Tensor]]) -> None:
        if len(saved) != len(self.modules):
            raise SettingError(f"this state was saved with {len(saved)} tracked means, not {len(self.modules)}")
        for mean, state in zip(self.modules, saved, strict=True):
            mean.load_state_dict(state)


def all_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"]]


def trained_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [p for p in all_parameters(optimizer) if p.requires_grad and not nn.parameter.is_lazy(p)]


@contextmanager
def looking_back(optimizer: Optimizer, earlier: Mapping[Tensor, Tensor], means: Means) -> Iterator[dict[Tensor, Any]]:
    """Put the `earlier` weights in place for a call of the closure, and yield copies of the present ones.

    That call leaves no trace. Gradients that are being accumulated come back afterwards, and any others are cleared.
    """
    trained = means.parameters = trained_parameters(optimizer)
    # Copied, since DistributedDataParallel may use the same memory for the next gradient.
    kept = {p: p.grad.clone() for p in trained if p.grad is not None} if means.accumulating else {}
    optimizer.zero_grad()
    with weights_replaced(trained, [earlier.get(p, p) for p in trained]) as own, rehearsal(trained):
        yield dict(zip(trained, own, strict=True))
    optimizer.zero_grad()
    for parameter, gradient in kept.items():
        parameter.grad = gradient


def with_correction(optimizer: Stock, means: Any) -> Stock:
    """Give any torch optimiser the correction of `msvr-v1` for these tracked means, and return it.

    >>> optimizer = with_correction(torch.optim.AdamW(model.parameters()), mean)
    >>> optimizer.step(closure)

    `means` is a tracked mean, a list of them, or a module that holds some. `step` then calls its closure twice, first
    at the weights of the step before. The optimiser's `state_dict` includes those weights and the trackers.
    """
    loss, found = losses_in(means)
    if loss or not found:
        raise SettingError("with_correction is for tracked means and FrechetLoss; give any other loss to MSVR")
    if isinstance(optimizer, LBFGS) or hasattr(optimizer, "means"):
        raise SettingError(f"{type(optimizer).__name__} calls its closure more than once by itself")
    correction = _Correction(Means(found, Settings(method="msvr-v1", order="each", guards=True), optimizer))
    optimizer.register_step_pre_hook(correction.before_step)
    optimizer.register_state_dict_post_hook(correction.save)
    optimizer.register_load_state_dict_post_hook(correction.load)
    return optimizer


class _Correction:
    """The hooks that `with_correction` puts on an optimiser."""

    def __init__(self, means: Means) -> None:
        self._means = means
        self._earlier: dict[Tensor, Tensor] = {}

    @torch.no_grad()
    def before_step(self, optimizer: Optimizer, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, Any]:
        """Call the closure at both points, and give the step one that only returns the result."""
        closure: Callable[[], Any] | None = arguments[1] if arguments[1:] else keywords.get("closure")
        if closure is None:
            raise SettingError("the correction evaluates each batch twice, so it needs optimizer.step(closure)")
        self._means.check_still_directed()
        refuse_skipped_closures()
        with looking_back(optimizer, self._earlier, self._means) as own, torch.enable_grad(), self._means.at("before"):
            closure()
        with torch.enable_grad(), self._means.at("now"):
            loss = closure()
        self._earlier = own
        return (optimizer, lambda: loss, *arguments[2:]), {k: v for k, v in keywords.items() if k != "closure"}

    def save(self, optimizer: Optimizer, state: dict[str, Any]) -> None:
        earlier = [self._earlier.get(p) for p in all_parameters(optimizer)]
        state["param_groups"][0][STATE] = ({"weights": earlier, "means": self._means.state_dict()},)

    def load(self, optimizer: Optimizer) -> None:
        if STATE not in optimizer.param_groups[0]:  # it was saved with no correction
            self._earlier = {}
            return
        (saved,) = optimizer.param_groups[0].pop(STATE)
        pairs = zip(all_parameters(optimizer), saved["weights"], strict=True)
        self._earlier = {p: w for p, w in pairs if w is not None}
        self._means.load_state_dict(saved["means"])

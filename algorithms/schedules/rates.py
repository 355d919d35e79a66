"""The members' η, α, β and γ as tensors on the device, worked out a window of steps ahead."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..parts.trackers import TrackerRates
from ..problem import upload
from ..settings import Settings
from .schedule import Schedule

WINDOW = 128
#: Stands for log(1−β) at β = 1: its exponential is 0, and a sum of it stays finite.
LOG_ZERO = -800.0


class Rates(NamedTuple):
    lr: Tensor  # (members, 1), in the weights' dtype
    alpha: Tensor
    tracker: TrackerRates


def tracker_numbers(settings: Settings, beta: float, m: int, b1: int, *, anneals: bool) -> tuple[float, float, float]:
    """β, γ and log(1−β)."""
    gamma = settings.gamma
    if gamma is None and beta < 1:
        # The paper's γ has a pole at β = 1, where `anneal` begins. There it is taken no nearer than the lemmas' ½.
        keep = max(1 - beta, 0.5) if anneals else 1 - beta
        gamma = settings.gamma_scale * ((m - b1) / (b1 * keep) + 1 - beta)
    return beta, gamma or 0, LOG_ZERO if beta == 1 else math.log1p(-beta)


class RateTable:
    def __init__(self, schedules: Sequence[Schedule]) -> None:
        self._schedules, self._first = schedules, -1
        self._rates: list[Rates] = []

    def at(self, t: int, w: Tensor, u: Tensor) -> Rates:
        """The rates of the step that follows `t` done steps, in the dtypes of the weights and the tracker."""
        first = t - t % WINDOW
        if first != self._first:
            self._first, self._rates = first, _window(self._schedules, first, w, u)
        return self._rates[t - first]


def _window(schedules: Sequence[Schedule], first: int, w: Tensor, u: Tensor) -> list[Rates]:
    """The rates of the WINDOW steps from `first` on."""
    table = torch.stack([_member_window(schedule, first) for schedule in schedules], -1)
    lr, alpha, beta, gamma, log_keep = upload(table, w.device).unsqueeze(-1)
    visits = [schedules[0].shape.m / schedules[0].batch(t)[0] for t in range(first, first + WINDOW)]
    columns = (beta[..., None].to(u), gamma[..., None].to(u), log_keep[..., None], visits)
    trackers = (TrackerRates._make(row) for row in zip(*columns, strict=True))
    return [Rates(*row) for row in zip(lr.to(w), alpha.to(w), trackers, strict=True)]


def _member_window(schedule: Schedule, first: int) -> Tensor:
    rows, m = [], schedule.shape.m
    averages = schedule.settings.start == "average" and not schedule.settings.parts.snapshots
    for t in range(first, first + (1 if schedule.steady(first, first + WINDOW - 1) and not averages else WINDOW)):
        stages, place = schedule.place(t)
        lr, alpha, beta = stages.rates(place)
        b1 = stages.settings.blocks_per_step
        least = min(1, m / (b1 * (t + 1))) if averages else 0  # one over a block's visits so far, on average
        anneals = stages.rule.anneals or least > beta
        rows.append((lr, alpha, *tracker_numbers(stages.settings, max(beta, least), m, b1, anneals=anneals)))
    return torch.tensor(rows, dtype=torch.float64).T.expand(-1, WINDOW)

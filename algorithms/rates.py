"""The members' η, α, β and γ as tensors on the device, worked out a window of steps ahead."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .problem import upload
from .schedule import Schedule

WINDOW = 128
#: Stands for log(1−β) at β = 1: its exponential is 0, and a sum of it stays finite.
LOG_ZERO = -800.0


class Rates(NamedTuple):
    lr: Tensor  # (members, 1), in the weights' dtype
    alpha: Tensor
    beta: Tensor  # (members, 1, 1), in the tracker's dtype
    gamma: Tensor
    log_keep: Tensor  # log(1−β): (members, 1, 1) float64
    steps_per_visit: float  # m/B1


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
    columns = (lr.to(w), alpha.to(w), beta[..., None].to(u), gamma[..., None].to(u), log_keep[..., None])
    shape = schedules[0].shape
    return [Rates._make((*row, shape.m / shape.b1)) for row in zip(*columns, strict=True)]


def _member_window(schedule: Schedule, first: int) -> Tensor:
    settings, (m, _, b1, _, _) = schedule.settings, schedule.shape
    steady = not schedule.rule.varies and schedule.stage(first) == schedule.stage(first + WINDOW - 1)
    rows = []
    for t in range(first, first + (1 if steady else WINDOW)):
        lr, alpha, beta = schedule.rates(t)
        gamma = settings.gamma
        if gamma is None:
            gamma = 0 if beta == 1 else settings.gamma_scale * ((m - b1) / (b1 * (1 - beta)) + 1 - beta)
        rows.append((lr, alpha, beta, gamma, LOG_ZERO if beta == 1 else math.log1p(-beta)))
    return torch.tensor(rows, dtype=torch.float64).T.expand(-1, WINDOW)

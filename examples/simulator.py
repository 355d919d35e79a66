"""Calibrates a simulator to option prices, each of which is a mean over simulated paths. simulator.yaml tunes it."""

import torch
from torch import Tensor, nn

from msvr.algorithms.objectives.statistics import StatisticsProblem

QUARTERS, STRIKES = 4, torch.linspace(0.8, 1.2, 9)


def call_prices(volatility, noise: Tensor) -> Tensor:
    """Simulate a share that starts at 1, and return the calls' prices in per cent of that: (quarters, strikes)."""
    log_price, payoffs = noise.new_zeros(len(noise), 1), []
    for shock in noise.T[:, :, None]:
        spread = volatility(log_price) / QUARTERS**0.5
        log_price = log_price + spread * shock - spread**2 / 2
        payoffs.append((log_price.exp() - STRIKES.to(noise.device)).relu())
    return 100 * torch.stack(payoffs, 1).mean(0)


class Calibration(StatisticsProblem):
    """A small network gives the volatility at each price. It should reproduce a market where that rises in a fall."""

    rows_per_evaluation, rows_per_chunk = 100_000, 10_000

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1), nn.Softplus())
        paths = self.draw(400_000, torch.Generator().manual_seed(0))
        self.register_buffer("market", call_prices(lambda x: 0.1 + 0.2 * torch.sigmoid(-8 * x), paths))

    def draw(self, size: int, generator: torch.Generator) -> Tensor:
        return torch.randn(size, QUARTERS, generator=generator)

    def statistics(self, batch: Tensor) -> Tensor:
        return call_prices(lambda x: self.network(5 * x) / 3, batch)

    def loss(self, statistics: Tensor) -> Tensor:
        return (statistics - self.market).square().mean()

"""Runs a ladder of the user's own code on a made-up loss and clock, without starting a process for each trial."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from plans import ledger_in

from msvr.tuning.training.orders import Evaluation, Outcome

STUDY = {
    "command": "true {lr} {batch}",
    "metric": {"name": "loss", "mode": "min"},
    "space": {
        "lr": {"low": 1e-5, "high": 0.1, "log": True},
        "batch": [8, 16, 32, 64, 128, 256, 512, 1024],
        "width": 256,
        "tokens": 8_000_000,
    },
    "ladder": {"shrink": {"width": 2, "tokens": 4}},
    "budget": {"full_runs": 3, "cost": {"width": 2, "tokens": 1}},
}


def growth(config):
    return {"width": config["width"] / 256, "tokens": config["tokens"] / 8e6}


@dataclass
class Bowl:
    """A loss whose best `lr` and `batch` are powers of the sizes. It is steeper above the best `lr` than below."""

    powers: dict = field(
        default_factory=lambda: {"lr": {"width": -0.8, "tokens": 0.2}, "batch": {"width": 0.0, "tokens": 0.5}}
    )
    at_full_size: dict = field(default_factory=lambda: {"lr": 0.001, "batch": 256})
    noise: float = 0.002
    steeper: float = 2.0
    #: Above so many times the best `lr`, the loss is this.
    cliff: float = math.inf
    beyond_cliff: float = math.nan

    def best(self, key, config):
        return self.at_full_size[key] * math.prod(x ** self.powers[key][axis] for axis, x in growth(config).items())

    def regret(self, config):
        lr, batch = (math.log(config[key] / self.best(key, config)) for key in ("lr", "batch"))
        tilted = lr - 0.3 * batch
        return 0.02 * tilted**2 * (self.steeper if tilted > 0 else 1) + 0.015 * batch**2

    def __call__(self, config):
        if config["lr"] > self.cliff * self.best("lr", config):
            return self.beyond_cliff
        level = 2 + 0.3 * growth(config)["width"] ** -0.3 + 0.3 * growth(config)["tokens"] ** -0.2
        return level + self.regret(config) + self.noise * random.Random(repr(config)).gauss(0, 1)


def usual_seconds(config):
    """Return the seconds by the clock, and those of the processor."""
    return (0.2 + 100 * growth(config)["width"] ** 2 * growth(config)["tokens"],) * 2


@dataclass
class Climb:
    """Each trial has one result. A NaN fails it, as it does in a real study."""

    loss: Callable
    seconds: Callable = usual_seconds
    workers: int = 1
    error: str = "the command printed nan as loss"
    #: How many trials were running, each time that the workers had taken all that they could.
    at_once: list = field(default_factory=list)

    def __call__(self, out, study=STUDY, *sets, trials=math.inf):
        """Return the strategy at the end, or as a kill would leave it while the trial after so many is running."""
        out.mkdir(exist_ok=True)
        ledger = ledger_in(out, study, *sets)
        while not ledger.finished:
            while len(ledger.packs) < self.workers and ledger.new_pack(1, self.workers) is not None:
                pass
            assert ledger.packs, "it has not finished, and has nothing to train"
            self.at_once.append(len(ledger.packs))
            if (trials := trials - 1) < 0:
                break
            self._end(ledger, next(iter(ledger.packs)))
        return ledger.strategy

    def _end(self, ledger, pack):
        (trial,) = ledger.packs[pack]
        if math.isnan(value := self.loss(trial.exported)):
            ledger.fail(pack, self.error)
            return
        busy, cpu_seconds = self.seconds(trial.exported)
        members = {trial.id: Evaluation(value, [{"evaluation": 1, "seconds": busy}])}
        outcome = Outcome("here", "", busy=busy, cpu_seconds=cpu_seconds, evaluation=1, members=members, finished=True)
        ledger.record(pack, outcome)


def findings(strategy):
    return strategy.findings(None, final=True, finished=True)

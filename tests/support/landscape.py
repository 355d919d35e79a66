"""Runs a ladder's decisions on a made-up landscape, with a made-up clock. Nothing is trained, so all is exact."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from plans import ledger_in, strategy_of

from msvr.tuning.storage.tensors import to_bytes
from msvr.tuning.training.orders import Evaluation, Outcome

#: Its rungs differ in width alone.
STUDY = {
    "data": {"name": "digits"},
    "objective": "auc",
    "model": {"name": "mlp", "hidden": [2048, 2048], "dropout": 0},
    "methods": "sox",
    "rules": "cosine",
    "budget": {"samples": 100_000},
    "space": {
        "lr": {"low": 1e-5, "high": 0.03, "log": True},
        **{"weight_decay": 0, "alpha": 0.1, "beta": 0.3, "samples_per_block": 64, "warm_start": 0},
    },
    "ladder": [{"model.hidden": [32, 32]}, {"model.hidden": [256, 256]}],
}
RUN_SECONDS = 100


def rungs_of(content):
    return strategy_of(content).rungs


def width_of(rung):
    return rung.size(next(rung.space.heads()))["width"]


@dataclass
class Landscape:
    """The AUC falls with the distance from the best step size, which is `best` times the width to the `power`."""

    best: float = 0.001
    power: float = -0.5
    curvature: float = 0.004
    noise: float = 0.0
    #: A run of the full size ends at chance above this step size.
    cliff: float = math.inf
    #: It has so many fair evaluations first.
    grace: int = 0
    #: Whether a trial fails, instead of training.
    fails: Callable = lambda trial: False
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def value(self, rung, lr, done):
        if rung.is_full and lr > self.cliff:
            return 0.5 if done > self.grace else 0.8
        distance = math.log2(lr / (self.best * width_of(rung) ** self.power))
        return max(0.5, 0.97 - self.curvature * distance**2 + self.noise * self.rng.normal())

    def outcome(self, state, members):
        first = members[0]
        rung, budget = state.arms[first.arm], first.config["budget"]
        done, seconds = len(first.evaluations) + 1, RUN_SECONDS * rung.work / budget["evaluations"]
        row = {"samples": budget["samples"] * done // budget["evaluations"], "seconds": seconds * done, "stage": 0}
        busy = seconds * len(members)
        outcome = Outcome("here", "", busy=busy, cpu_seconds=busy, evaluation=done)
        outcome.finished = done == budget["evaluations"]
        for trial in members:
            outcome.members[trial.id] = Evaluation(
                self.value(rung, trial.point["lr"], done), [row | {"evaluation": done}]
            )
            outcome.weights[trial.id] = to_bytes({"weight": torch.zeros(1)})
        return outcome

    def climb(self, content, out, *, workers=1, outcomes=math.inf):
        """Return the strategy at the end, or after so many outcomes. `most_at_once` counts parallel full-size runs."""
        ledger, self.most_at_once = ledger_in(out, content), 0
        state = ledger.strategy
        while not ledger.finished and outcomes > 0:
            while len(ledger.packs) < workers and ledger.new_pack(32, workers) is not None:
                pass
            assert ledger.packs, "it has not finished, and has nothing to train"
            self.most_at_once = max(self.most_at_once, len(state.full.running))
            for pack in list(ledger.packs):
                if self.fails(ledger.packs[pack][0]):
                    ledger.fail(pack, "out of memory")
                else:
                    ledger.record(pack, self.outcome(state, ledger.packs[pack]))
                outcomes -= 1
        return state

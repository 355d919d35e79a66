"""Runs a ladder's decisions on a made-up landscape, with a made-up clock. Nothing is trained, so all is exact."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from msvr.tuning.commands.driver import open_folder
from msvr.tuning.config import config_file
from msvr.tuning.ladder.rungs import make_rungs, with_ladder_defaults
from msvr.tuning.ladder.state import LadderState
from msvr.tuning.search.points import with_numbers
from msvr.tuning.search.space import Space
from msvr.tuning.storage.tensors import to_bytes
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.loop import Evaluation
from msvr.tuning.training.worker import Outcome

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
    study = with_ladder_defaults(with_numbers(config_file.read_study(content)))
    return make_rungs(Space(study, Inputs(study)))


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
        distance = math.log2(lr / (self.best * rung.width**self.power))
        return max(0.5, 0.97 - self.curvature * distance**2 + self.noise * self.rng.normal())

    def outcome(self, state, members):
        first = members[0]
        rung, budget = state.arms[first.arm], first.config["budget"]
        done, seconds = len(first.evaluations) + 1, RUN_SECONDS * rung.work / budget["evaluations"]
        row = {"samples": budget["samples"] * done // budget["evaluations"], "seconds": seconds * done, "stage": 0}
        outcome = Outcome("here", "", busy=seconds * len(members), evaluation=done)
        outcome.finished = done == budget["evaluations"]
        for trial in members:
            outcome.members[trial.id] = Evaluation(self.value(rung, trial.point["lr"], done), [row])
            outcome.weights[trial.id] = to_bytes({"weight": torch.zeros(1)})
        return outcome

    def climb(self, content, out, *, workers=1, outcomes=math.inf):
        """The state at the end, or after so many outcomes. `most_at_once` counts parallel runs of the full size."""
        with open_folder(out) as folder:
            folder.write("study.yaml", config_file.dump(content))
            state, self.most_at_once = LadderState(rungs_of(content), folder), 0
            while not state.finished and outcomes > 0:
                while len(state.packs) < workers and state.new_pack(32, workers) is not None:
                    pass
                assert state.packs, "it has not finished, and has nothing to train"
                running = sum(trial.state == "running" for trial in state.full.trials)
                self.most_at_once = max(self.most_at_once, running)
                for pack in list(state.packs):
                    if self.fails(state.packs[pack][0]):
                        state.fail(pack, "out of memory")
                    else:
                        state.record(pack, self.outcome(state, state.packs[pack]))
                    outcomes -= 1
        return state

"""A problem that can be made slow, so that a study takes checkpoints and can be stopped half-way."""

import os
import time

from msvr.algorithms.objectives.planted import Planted


class Slow(Planted):
    def evaluate(self, split="val"):
        time.sleep(float(os.environ.get("PAUSE", "0")))
        return super().evaluate(split)


def make_problem():
    return Slow(20, 8, 4)

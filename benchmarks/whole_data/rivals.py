"""The rivals that are not built in: a queue of batches, and a batch that grows under a cosine."""

import math

import torch

from msvr.algorithms.parts import Method, Momentum, Option, Rule, Tracker

STAGES = 4


class Queue(Tracker):
    """u is the mean of a block's latest `length` batches. The newest stands first."""

    length = Option(8, choices=(2, 4, 8, 16, 32))
    keeps, reads = (*Tracker.keeps, "queue", "filled"), ("order",)

    def begin(self, u, visited=None):
        super().begin(u, visited)
        self.state["queue"] = u[:, :, None].repeat(1, 1, self.length, 1) * 0
        self.state["filled"] = u.new_zeros(*u.shape[:2], 1)

    def read(self, blocks, *, before=False):
        self._blocks = blocks
        return super().read(blocks, before=before)

    def move(self, u, fresh, change, rates):
        older, filled = self.state["queue"][:, self._blocks, :-1], self.state["filled"][:, self._blocks]
        self._next = torch.cat([fresh[:, :, None], older], 2), (filled + 1).clamp(max=self.length)
        return self._next[0].sum(2) / self._next[1]

    def write(self, blocks, rows, rates):
        self.state["queue"][:, blocks], self.state["filled"][:, blocks] = self._next
        super().write(blocks, rows, rates)


def cosine_by_samples(shape, t, knobs):
    """Follow a cosine over a run whose batch doubles after each quarter of its samples, and so has fewer steps."""
    stage, left = 0, t / shape.steps * STAGES  # in units of the first stage's steps
    while stage < STAGES - 1 and left >= 1:
        stage, left = stage + 1, 2 * (left - 1)
    share = min(1, (stage + left) / STAGES)
    return (1 + math.cos(math.pi * share)) / 2 * math.sqrt(shape.b1 * shape.b2 / 2**stage), 1, 1


queue = Method(Queue, Momentum)
growing = Rule(cosine_by_samples, ("stages", "growth", "batch_growth"), varies=True, beta_cap=1.0)

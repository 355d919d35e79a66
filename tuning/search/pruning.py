"""Successive halving: at some fractions of their length, the trials that are behind are ended."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from ..record.trial import Trial
from .lengths import Lengths

#: No trial is pruned at a point where fewer have reported.
MIN_PEERS = 4
#: Trials are cut at these parts of their length.
PARTS = (2, 4, 8)


class Bracket(NamedTuple):
    """Says which trials are ranked together."""

    #: Trials are ranked only against those with the same schedule, since one that decays is behind early.
    schedule: Hashable = None
    #: The best trial of each family, such as a method, always goes on.
    family: Hashable = None
    #: Under a schedule that decays, the runs with the higher rates are the noisier ones at first, and often win.
    decays: bool = False


def _kept(peers: int, *, keeps_best: bool, lenient: bool = False) -> float:
    """Return how many of so many trials go on at a cut."""
    share = peers / (3 if keeps_best else 2)
    return share if lenient else min(share, 2 * math.sqrt(peers))


class Halving:
    """Cuts at an eighth, a quarter and a half of a trial's length. Of n trials it keeps half, and at most 2√n.

    Under a schedule that decays it skips the first cut, and keeps a full half at the second. But where a trial's best
    evaluation counts (`keeps_best`), noisy runs are not behind, so it keeps only a third at every cut.
    """

    def __init__(self, evaluations: int, *, keeps_best: bool = False) -> None:
        self._evaluations, self._keeps_best = evaluations, keeps_best
        self._losses: dict[Hashable, list[float]] = defaultdict(list)

    def _cuts(self, bracket: Bracket) -> dict[int, bool]:
        """Map each evaluation at which the bracket's trials are cut to whether a full half is kept there."""
        is_patient = bracket.decays and not self._keeps_best
        parts = {2: False, 4: True} if is_patient else dict.fromkeys(PARTS, False)
        cuts = {math.ceil(self._evaluations / part): lenient for part, lenient in parts.items()}
        return {evaluation: lenient for evaluation, lenient in cuts.items() if evaluation < self._evaluations}

    def report(self, bracket: Bracket, evaluation: int, loss: float) -> None:
        """Note a trial's loss so far. A smaller one is better."""
        if evaluation in self._cuts(bracket):
            insort(self._losses[bracket.schedule, evaluation], loss)
            insort(self._losses[bracket.schedule, evaluation, bracket.family], loss)

    def prunes(self, bracket: Bracket, evaluation: int, loss: float) -> bool:
        """Tell whether a trial ends here. Ask once its whole pack has reported, so that their order does not matter."""
        peers = self._losses.get((bracket.schedule, evaluation), [])
        if len(peers) < MIN_PEERS or loss <= self._losses[bracket.schedule, evaluation, bracket.family][0]:
            return False
        kept = _kept(len(peers), keeps_best=self._keeps_best, lenient=self._cuts(bracket)[evaluation])
        return bisect_left(peers, loss) >= kept


class _Curve(NamedTuple):
    trial: Trial
    #: For each recorded evaluation: its number, which skips in a thinned record, and the trial's loss by then.
    numbers: list[int]
    losses: list[float]


class HalvingByShare:
    """The same cuts, for trials whose lengths may differ and are not known beforehand.

    A trial is ranked against what the others had reached by the same share of their own lengths. One whose length
    cannot be foretold is neither cut, nor counted against others.
    """

    def __init__(self, *, keeps_best: bool) -> None:
        self._keeps_best, self._lengths = keeps_best, Lengths()
        self._curves: dict[int, _Curve] = {}
        self._foretold: dict[int, int | None] = {}

    def report(self, trial: Trial, done: int, loss: float) -> None:
        """Note the loss of a trial's evaluation, counted from 1. It replaces those from an earlier attempt."""
        _, numbers, losses = self._curves.setdefault(trial.id, _Curve(trial, [], []))
        del numbers[done - 1 :], losses[done - 1 :]
        numbers.append(trial.evaluations[done - 1]["rows"][0]["evaluation"])
        losses.append(min(loss, losses[-1]) if self._keeps_best and losses else loss)

    def completed(self, trial: Trial) -> None:
        if self._lengths.learn(trial.point, trial.evaluations[-1]["rows"][0]["evaluation"]):
            self._foretold.clear()

    def _length(self, curve: _Curve) -> int | None:
        trial = curve.trial
        if trial.state == "complete":
            return curve.numbers[-1]
        if trial.id not in self._foretold:
            self._foretold[trial.id] = self._lengths.of(trial.point)
        return self._foretold[trial.id]

    def prunes(self, trial: Trial) -> bool:
        """Tell whether a trial ends at its latest evaluation."""
        curve = self._curves[trial.id]
        before, now = [0, *curve.numbers[-2:]][-2:]
        length = self._length(curve)
        if not length or now >= length or not any(before < length / part <= now for part in PARTS):
            return False
        peers = []
        for other in self._curves.values():
            due = now * (self._length(other) or 0) // length
            if other.numbers[0] <= due <= other.numbers[-1]:
                peers.append(other.losses[bisect_right(other.numbers, due) - 1])
        ahead = sum(loss < curve.losses[-1] for loss in peers)
        return len(peers) >= MIN_PEERS and ahead >= _kept(len(peers), keeps_best=self._keeps_best)

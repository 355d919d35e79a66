"""Successive halving: at some fractions of their length, the trials that are behind are ended."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

#: No trial is pruned at a point where fewer have reported.
MIN_PEERS = 4


class Bracket(NamedTuple):
    """Says which trials are ranked together."""

    #: Trials are ranked only against those with the same schedule, since one that decays is behind early.
    schedule: Hashable = None
    #: The best trial of each family, such as a method, always goes on.
    family: Hashable = None
    #: Under a schedule that decays, the runs with the higher rates are the noisier ones at first, and often win.
    decays: bool = False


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
        parts = {2: False, 4: True} if is_patient else dict.fromkeys((2, 4, 8), False)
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
        share = len(peers) / (3 if self._keeps_best else 2)
        kept = share if self._cuts(bracket)[evaluation] else min(share, 2 * math.sqrt(len(peers)))
        return bisect_left(peers, loss) >= kept

"""Successive halving at equal fractions of the budget."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable

from msvr.algorithms.parts.rules import rule_named

#: No trial is pruned at a point where fewer have reported.
PEERS = 4


class Halving:
    """Cuts at an eighth, a quarter and a half of the budget. Of n trials it keeps the better half, and at most 2√n.

    A schedule that decays is behind early and ahead late. So trials are ranked only within their rule, and the
    best trial of each method always goes on. Under a rule that decays, the runs with the higher rates are the
    noisier ones at first and often win: it skips the first cut, and keeps a full half at the second.

    A `brisk` one is for a held-out metric, on which such runs are not behind. It keeps a third at every cut.
    """

    def __init__(self, evaluations: int, *, brisk: bool = False) -> None:
        self._evaluations, self._brisk = evaluations, brisk
        self._losses: dict[Hashable, list[float]] = defaultdict(list)

    def _cuts(self, rule: str) -> dict[int, bool]:
        """The evaluations at which the rule's trials are cut, and whether a full half is kept there."""
        schedule = rule_named(rule, "sox")  # its name is already that for its method
        slow = (schedule.varies or schedule.staged) and not self._brisk
        parts = {2: False, 4: True} if slow else dict.fromkeys((2, 4, 8), False)
        cuts = {math.ceil(self._evaluations / part): lenient for part, lenient in parts.items()}
        return {evaluation: lenient for evaluation, lenient in cuts.items() if evaluation < self._evaluations}

    def report(self, rule: str, method: Hashable, evaluation: int, loss: float) -> None:
        """A smaller loss is better."""
        if evaluation in self._cuts(rule):
            insort(self._losses[rule, evaluation], loss)
            insort(self._losses[rule, evaluation, method], loss)

    def prunes(self, rule: str, method: Hashable, evaluation: int, loss: float) -> bool:
        """Call this once a whole pack has reported, so that the order within it does not matter."""
        peers = self._losses.get((rule, evaluation), [])
        if len(peers) < PEERS or loss <= self._losses[rule, evaluation, method][0]:
            return False
        share = len(peers) / (3 if self._brisk else 2)
        kept = share if self._cuts(rule)[evaluation] else min(share, 2 * math.sqrt(len(peers)))
        return bisect_left(peers, loss) >= kept

"""Successive halving at equal fractions of the budget."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable

from msvr.algorithms.rules import RULES

#: No trial is pruned at a point where fewer have reported.
PEERS = 4


class Halving:
    """Keeps the better half at an eighth, a quarter and a half of the budget. Losses: smaller is better.

    A schedule that decays is behind early and ahead late. So trials are ranked only within their rule, a rule
    that decays skips the first cut, and the best trial of each method always goes on.
    """

    def __init__(self, evaluations: int) -> None:
        self._evaluations = evaluations
        self._losses: dict[Hashable, list[float]] = defaultdict(list)

    def _cuts(self, rule: str) -> set[int]:
        parts = (4, 2) if RULES[rule].varies or RULES[rule].staged else (8, 4, 2)
        return {-(-self._evaluations // part) for part in parts} - {self._evaluations}

    def report(self, rule: str, method: Hashable, evaluation: int, loss: float) -> None:
        if evaluation in self._cuts(rule):
            insort(self._losses[rule, evaluation], loss)
            insort(self._losses[rule, evaluation, method], loss)

    def prunes(self, rule: str, method: Hashable, evaluation: int, loss: float) -> bool:
        """Call this once a whole pack has reported, so that the order within it does not matter."""
        peers = self._losses.get((rule, evaluation), [])
        if len(peers) < PEERS or loss <= self._losses[rule, evaluation, method][0]:
            return False
        return bisect_left(peers, loss) >= len(peers) / 2

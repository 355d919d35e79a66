"""`msvr compare`: every rival gets a search of the same size, and its winner is then rerun on fresh seeds."""

import itertools
from collections.abc import Sequence
from typing import Any

from msvr.algorithms.errors import unknown

from ..config import Compare, Study, as_list
from ..errors import InputError
from ..record import verdict
from ..search.arm import Arm, Sampling
from ..search.results import Results
from .reruns import WithReruns


class Comparison(WithReruns):
    name = "compare"

    @staticmethod
    def takes(study: Study) -> bool:
        return study.compare is not None

    @property
    def _compare(self) -> Compare:
        assert self.study.compare
        return self.study.compare

    def make_arms(self, sampling: Sampling) -> Sequence[Arm]:
        """Make an arm for each combination of the values of the settings in `compare.by`."""
        keys, lists = self._compare.by, self.space.lists()
        for key in keys:
            if key not in lists:
                raise InputError(f"compare.by: {unknown('key', key, lists)}")
        combinations = itertools.product(*(as_list(lists[key]) for key in keys))
        arms = [Arm(self.space, sampling, dict(zip(keys, values, strict=True))) for values in combinations]
        for arm in arms:
            self.space.check_given("compare.by", arm.pinned)
        if len(arms) < 2:
            raise InputError(f"there is nothing to compare: the study has only one {' and one '.join(keys)}")
        return arms

    @property
    def fresh_seeds(self) -> list[int]:
        return self.seeds_after_own(self._compare.seeds)

    def findings(self, results: Results, *, final: bool, finished: bool) -> dict[str, Any]:
        """Judge the rivals, on the test split, if there is one."""
        if not self.winner():
            return {}
        if not finished:
            return {"no_verdict": "not every rerun has ended; run the same command again"} if final else {}
        best = {trial.arm: trial.number for trial in self.leaders}
        on_test = results.has_test and self.goal.metric != "objective"
        contest = self.contest({name: best.get(name) for name in self.arms}, "test" if on_test else "value")
        rarest = results.rarest_in_test() if on_test else None
        return {"comparison": verdict.comparison(contest, self._compare.by, rarest)}

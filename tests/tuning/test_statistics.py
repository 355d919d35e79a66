import numpy as np
import pytest
from scipy import stats

from msvr.tuning.search.statistics import interval, verdict


def test_the_interval_is_students():
    values = [0.91, 0.93, 0.92, 0.95, 0.9]
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert (interval(values)["low"], interval(values)["high"]) == pytest.approx(tuple(expected))


def share_of_wins(advantages, repeats=3000):
    random, wins = np.random.default_rng(0), 0
    for _ in range(repeats):
        values = 10 * random.normal(size=5) + random.normal(size=(len(advantages), 5)) + np.c_[advantages]
        wins += (
            verdict({str(k): dict(enumerate(row.tolist())) for k, row in enumerate(values)}, "max")["winner"]
            is not None
        )
    return wins / repeats


def test_two_copies_of_one_method_get_a_winner_one_time_in_twenty():
    assert share_of_wins([0, 0]) == pytest.approx(0.05, abs=0.012)


def test_more_rivals_do_not_raise_the_rate_of_false_wins():
    assert share_of_wins([0, 0, 0, 0], 1000) < 0.05


def test_pairing_finds_a_difference_far_below_the_spread_between_seeds():
    assert share_of_wins([4, 0], 200) > 0.95


def test_a_rival_that_diverged_on_some_seeds_cannot_lead():
    result = verdict({"steady": {1: 2.0, 2: 2.1, 3: 2.2}, "wild": {1: 1.0, 2: 1.2}, "lost": {}}, "min")
    assert (result["leader"], result["winner"]) == ("steady", None)

"""Intervals over seeds, and how often a verdict on them is wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from msvr.tuning.record.statistics import gaps_behind_best, interval
from msvr.tuning.record.verdict import Entrant, judge
from msvr.tuning.search.pruning import Bracket, Halving
from msvr.tuning.search.samplers import STARTUP


def test_the_interval_is_students():
    values = [0.91, 0.93, 0.92, 0.95, 0.9]
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert (interval(values)["low"], interval(values)["high"]) == pytest.approx(tuple(expected))


def entrants(scores, resamples=None):
    """Make a rival of each row of scores, with a column for each seed."""
    return [
        Entrant(str(k), dict(enumerate(row)), {} if resamples is None else dict(enumerate(resamples[k])))
        for k, row in enumerate(np.asarray(scores).tolist())
    ]


def share_of_wins(advantages, repeats=2000):
    random, wins = np.random.default_rng(0), 0
    for _ in range(repeats):
        values = 10 * random.normal(size=5) + random.normal(size=(len(advantages), 5)) + np.c_[advantages]
        wins += judge(entrants(values), -1)["winner"] is not None
    return wins / repeats


def test_two_copies_of_one_method_get_a_winner_one_time_in_twenty():
    assert share_of_wins([0, 0]) == pytest.approx(0.05, abs=0.012)


def test_more_rivals_do_not_raise_the_rate_of_false_wins():
    assert share_of_wins([0, 0, 0, 0], 500) < 0.05


def test_pairing_finds_a_difference_far_below_the_spread_between_seeds():
    assert share_of_wins([4, 0], 200) > 0.95


def test_a_rival_that_diverged_on_some_seeds_cannot_lead():
    scores = {"steady": {1: 2.0, 2: 2.1, 3: 2.2}, "wild": {1: 1.0, 2: 2.2}, "lost": {}}
    result = judge([Entrant(name, own) for name, own in scores.items()], 1)
    assert (result["leader"], result["winner"]) == ("steady", None)


def false_wins_on_rows(rows, repeats=500):
    """Two equal rivals on a mean over few rows. Each suits some rows better, on every seed."""
    random, wins = np.random.default_rng(0), np.zeros(2)
    for _ in range(repeats):
        scores = random.normal(size=(2, 1, rows)) + 0.5 * random.normal(size=(2, 5, rows)) + random.normal(size=rows)
        resampled = scores @ random.multinomial(rows, np.full(rows, 1 / rows), 200).T / rows
        wins += [judge(entrants(scores.mean(2), given), -1)["winner"] is not None for given in (resampled, None)]
    return wins / repeats


@pytest.mark.parametrize("rows", [39, 400])
def test_pairing_over_rows_keeps_the_stated_error_rate_where_seeds_alone_do_not(rows):
    with_rows, seeds_alone = false_wins_on_rows(rows)
    assert 0.01 < with_rows <= 0.06
    assert seeds_alone > 0.4


def test_the_intervals_that_are_shown_are_students_over_the_seeds_alone():
    random = np.random.default_rng(0)
    scores = random.normal(size=(2, 5, 40)) + 3 * random.normal(size=(2, 1, 40)) + np.c_[[4, 0]][..., None]
    resampled = scores @ random.multinomial(40, np.full(40, 1 / 40), 200).T / 40
    by_seed = scores.mean(2)
    rivals = [replace(each, gaps=[0.3, 0.4]) for each in entrants(by_seed, resampled)]
    first, second = judge(rivals, -1, rarest=12)["arms"]

    def ends(values):
        return pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval(0.95)))

    assert (first["low"], first["high"]) == ends(by_seed[0])
    assert (second["low"], second["high"]) == ends(by_seed[1])
    assert (second["difference"]["low"], second["difference"]["high"]) == ends(by_seed[0] - by_seed[1])
    assert second["rows"] ** 2 == pytest.approx((resampled[0] - resampled[1]).mean(0).var(ddof=1) * 12 / 11)
    assert second["tuning"] ** 2 == pytest.approx(0.3**2 + 0.4**2 / 2)


def test_a_bad_trial_that_was_never_a_contender_widens_nothing():
    scores = [[0.951, 0.953, 0.950, 0.952, 0.954], [0.931, 0.934, 0.929, 0.930, 0.935]]

    def second(*searches):
        gaps = [gaps_behind_best(values, [], "max") for values in searches]
        rivals = [replace(each, gaps=own) for each, own in zip(entrants(scores), gaps, strict=True)]
        return judge(rivals, -1, (0, 1))["arms"][1]

    clean = second([0.95, 0.949], [0.93, 0.928])
    assert clean["clearly_behind"]
    assert second([0.95, 0.949, 0.1], [0.93, 0.928, 0.1, 0.5]) == clean
    assert second([0.95, 0.949], [0.93, 0.1])["clearly_behind"]


def test_no_interval_leaves_the_range_of_the_metric():
    random = np.random.default_rng(0)
    for _ in range(200):
        scores = random.choice([0, 0.5, 0.99, 1], size=(3, random.integers(2, 5)))
        for arm in judge(entrants(scores), -1, (0, 1))["arms"]:
            assert 0 <= arm["low"] <= arm["mean"] <= arm["high"] <= 1
            assert -1 <= arm["difference"]["low"] <= arm["difference"]["high"] <= 1


#: So many first draws of two searches are the same. After that each learns from its own results.
SHARED_DRAWS = STARTUP
#: How far each setting falls short of the best one, in standard deviations of the seeds.
LANDSCAPES = {
    "flat": lambda random, trials: np.zeros(trials),
    "shallow bowl": lambda random, trials: 6 * random.uniform(size=trials) ** 2,
    "deep bowl": lambda random, trials: 30 * random.uniform(size=trials) ** 2,
    "cliff": lambda random, trials: np.r_[0, np.where(random.uniform(size=trials - 1) < 0.3, 200, 0)],
}


def tuned_rivals(random, landscape, trials, behind, *, alike):
    """Tune two rivals on one seed, and rerun each one's best on five. The second is worse by `behind` everywhere.

    Both searches draw the same settings, as `msvr compare` does. If the rivals are `alike`, a setting suits both
    equally well. Otherwise each has a landscape of its own.
    """
    shortfalls = [LANDSCAPES[landscape](random, trials) for _ in range(2)]
    rivals = []
    for k in range(2):
        losses = shortfalls[0 if alike else k] + k * behind
        seen = losses + 0.5 * random.normal() + 0.85 * random.normal(size=trials)
        reruns = losses[seen.argmin()] + random.normal(size=5)
        tried = {str(setting): [value] for setting, value in enumerate(seen.tolist()[:SHARED_DRAWS])}
        gaps = gaps_behind_best(seen.tolist(), [], "min")
        rivals.append(Entrant(str(k), dict(enumerate(reruns.tolist())), gaps=gaps, tried=tried))
    return rivals


def share_with_winner(landscape, trials, behind, *, alike, repeats=200):
    random = np.random.default_rng(trials)
    found = [judge(tuned_rivals(random, landscape, trials, behind, alike=alike), 1) for _ in range(repeats)]
    return np.mean([each["winner"] == "0" if behind else each["winner"] is not None for each in found])


@pytest.mark.parametrize("alike", [True, False])
@pytest.mark.parametrize("landscape", LANDSCAPES)
def test_of_equal_rivals_that_were_tuned_one_in_twenty_at_most_wins(landscape, alike):
    assert np.mean([share_with_winner(landscape, trials, 0, alike=alike) for trials in (4, 12, 48)]) <= 0.05


@pytest.mark.parametrize("trials", [4, 12, 48])
@pytest.mark.parametrize("landscape", LANDSCAPES)
def test_a_rival_five_standard_deviations_behind_is_called_so_nine_times_in_ten(landscape, trials):
    assert share_with_winner(landscape, trials, 5, alike=True) >= 0.9


def test_halving_keeps_a_third_if_the_best_evaluation_counts_and_otherwise_a_half():
    for keeps_best, kept in ((True, 4), (False, 6)):
        halving = Halving(8, keeps_best=keeps_best)
        for loss in range(12):
            halving.report(Bracket(), 2, loss)
        assert [halving.prunes(Bracket(), 2, loss) for loss in range(12)] == [False] * kept + [True] * (12 - kept)

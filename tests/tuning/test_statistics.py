import numpy as np
import pytest
from scipy import stats

from msvr.tuning.record.statistics import Variance, interval, verdict
from msvr.tuning.search.pruning import Bracket, Halving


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


def false_wins_on_rows(rows, repeats=500):
    """Two equal rivals on a mean over few rows. Each suits some rows better, on every seed."""
    random, wins = np.random.default_rng(0), np.zeros(2)
    for _ in range(repeats):
        scores = random.normal(size=(2, 1, rows)) + 0.5 * random.normal(size=(2, 5, rows)) + random.normal(size=rows)
        resampled = scores @ random.multinomial(rows, np.full(rows, 1 / rows), 200).T / rows
        results = {str(k): dict(enumerate(scores[k].mean(1).tolist())) for k in range(2)}
        resamples = {str(k): dict(enumerate(resampled[k])) for k in range(2)}
        wins += [verdict(results, "max", given)["winner"] is not None for given in (resamples, None)]
    return wins / repeats


@pytest.mark.parametrize("rows", [39, 400])
def test_pairing_over_rows_keeps_the_stated_error_rate_where_seeds_alone_do_not(rows):
    with_rows, seeds_alone = false_wins_on_rows(rows)
    assert 0.01 < with_rows <= 0.06
    assert seeds_alone > 0.4


def test_a_comparisons_intervals_are_those_worked_out_apart():
    """Seeds, rows and searches, as variances that add up, with the Welch–Satterthwaite degrees of freedom."""
    random = np.random.default_rng(0)
    scores = random.normal(size=(2, 5, 40)) + 3 * random.normal(size=(2, 1, 40)) + np.c_[[4, 0]][..., None]
    resampled = scores @ random.multinomial(40, np.full(40, 1 / 40), 200).T / 40
    results = {name: dict(enumerate(scores[k].mean(1).tolist())) for k, name in enumerate("ab")}
    resamples = {name: dict(enumerate(resampled[k])) for k, name in enumerate("ab")}
    first, second = verdict(results, "max", resamples, {"a": Variance(0.04, 2), "b": Variance(0.09, 3)}, rarest=12)[
        "arms"
    ]

    def ends(by_seed, by_resample, searches=()):
        parts = [(stats.sem(by_seed) ** 2, 4), (by_resample.mean(0).var(ddof=1) * 12 / 11, 11), *searches]
        total = sum(variance for variance, _ in parts)
        freedom = total**2 / sum(variance**2 / own for variance, own in parts)
        return pytest.approx(stats.t.interval(0.95, freedom, by_seed.mean(), total**0.5))

    assert (first["low"], first["high"]) == ends(scores[0].mean(1), resampled[0])
    assert (second["low"], second["high"]) == ends(scores[1].mean(1), resampled[1])
    gap = ends((scores[0] - scores[1]).mean(1), resampled[0] - resampled[1], [(0.04, 2), (0.09, 3)])
    assert (second["difference"]["low"], second["difference"]["high"]) == gap


def test_halving_keeps_a_third_if_the_best_evaluation_counts_and_otherwise_a_half():
    for keeps_best, kept in ((True, 4), (False, 6)):
        halving = Halving(8, keeps_best=keeps_best)
        for loss in range(12):
            halving.report(Bracket(), 2, loss)
        assert [halving.prunes(Bracket(), 2, loss) for loss in range(12)] == [False] * kept + [True] * (12 - kept)

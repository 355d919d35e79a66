"""Whether the objective paid, and which rival wins: said where it is plain, and seldom where rivals are equal."""

from itertools import product

import numpy as np
import pytest

from msvr.algorithms.scoring.held_out import Assessment, Rarest
from msvr.tuning.record.statistics import Variance, gaps_behind_best, search_variance
from msvr.tuning.record.trial import Trial
from msvr.tuning.record.verdict import Entrant, judge
from msvr.tuning.workloads.solver.baseline import Question, Side, finding

QUESTION = Question("objective", ["--by", "objective"])
LITTLE_LUCK = (Variance(1e-5, 3),) * 2
ENOUGH = Rarest(200, "positives")
#: How far a trial falls short of the best that its side can do: bounded as near an optimum, or with a tail.
SHORTFALLS = (
    lambda random, trials: random.uniform(size=trials) ** 2 * 3,
    lambda random, trials: random.normal(size=trials),
    lambda random, trials: np.log(random.uniform(size=trials)) * -1,
)


def trial(number, objective, method):
    evaluations = [{"value": 0.5, "rows": [{"stage": 0}]}]
    point = {"objective": objective, "method": method}
    return Trial(number, number, "", 0, point, {"budget": {}}, "max", evaluations=evaluations, state="complete")


def found(ours, plain, *, mode="max", trials=(20, 20), lucks=LITTLE_LUCK, rarest=ENOUGH, kept=1):
    first = Side("ap", trial(1, "ap", "sox"), ours, trials[0], lucks[0], (trials[0], "ap"))
    second = Side(
        "cross-entropy", trial(2, "cross-entropy", "bsgd"), plain, trials[1], lucks[1], (trials[1], "cross-entropy")
    )
    return finding(first, second, QUESTION, rarest, kept=kept, metric="ap", mode=mode)


def scored(score, seed):
    return Assessment(score, (score + np.random.default_rng(seed).normal(0, 0.005, 200)).tolist(), [])


@pytest.mark.parametrize(
    ("mode", "score", "paid", "words"),
    [
        ("max", 0.6, True, "the objective ap paid:"),
        ("max", 0.4, False, "the objective ap did not pay:"),
        ("max", 0.505, None, "the objective ap made no clear difference:"),
        ("min", 0.4, True, "the objective ap paid:"),
        ("min", 0.6, False, "the objective ap did not pay:"),
        ("min", 0.495, None, "the objective ap made no clear difference:"),
    ],
)
def test_each_verdict(mode, score, paid, words):
    result = found(scored(score, 0), scored(0.5, 1), mode=mode)
    assert (result["paid"], result["lacking"]) == (paid, [])
    assert words in result["sentence"]


def test_the_sentence_is_about_two_models():
    sentence = found(scored(0.6, 0), scored(0.5, 1), trials=(30, 9), kept=2)["sentence"]
    assert sentence.startswith(
        "The kept model is that of trial 2, trained by cross-entropy with bsgd. "
        "Its test ap is 0.5000, against 0.6000 for trial 1, trained by ap with sox. "
        "The search gave 30 trials to ap, and 9 trials to cross-entropy."
    )
    assert "`msvr compare --by objective` on this study" in sentence


@pytest.mark.parametrize(
    ("short", "words"),
    [
        ({"trials": (4, 40)}, "ap had fewer than"),
        ({"trials": (40, 4)}, "cross-entropy had fewer than"),
        ({"lucks": (None, Variance(0, 1))}, "only one trial of ap"),
        ({"rarest": Rarest(9, "events")}, "too few events (9,"),
    ],
)
def test_a_large_difference_gets_no_verdict_if_something_is_lacking(short, words):
    result = found(scored(0.9, 0), scored(0.5, 1), **short)
    assert result["paid"] is None
    assert [words in each for each in result["lacking"]] == [True]
    assert words in result["sentence"]


def test_a_difference_that_the_rows_bear_and_training_does_not_is_no_verdict():
    result = found(scored(0.55, 0), scored(0.5, 1), lucks=[search_variance([0.56, 0.53, 0.52, 0.51], [], "max")] * 2)
    assert result["interval"][0] > 0 > result["full_interval"][0]
    assert result["paid"] is None


def test_the_luck_of_a_search_is_how_far_the_runners_up_are_behind():
    assert search_variance([5, 9, 8, 7, 0], [8.5], "max") == ((0.25 + 1) / 2, 2)
    assert search_variance([5, 9, 8, 7, 0, 6], [0] * 14, "max") == ((1 + 4 + 9 + 16) / 4, 3)
    assert search_variance([5], [9, 7], "min") == ((4 + 16) / 2, 2)
    assert search_variance([5], [], "min") is None


class World:
    """Rivals that are judged by the share of positive rows that they get right, so that ties and bounds are real.

    A model's skill is its config's, plus the luck of its seed. Half of that luck's variance is shared by all trials
    of a search, which have one seed. A row is hard for all, for one rival, and for one model.
    """

    def __init__(self, random, positives, noise):
        self.random, self.noise, self.shortfall = random, noise, SHORTFALLS[random.integers(len(SHORTFALLS))]
        self.hard = random.normal(size=(2, positives))
        self.weights = random.multinomial(positives, np.full(positives, 1 / positives), 200).T / positives

    def rival(self, trials, advantage=0.0):
        """Search. Return the complete and pruned values, and a function that tests the winner or a rerun of it."""
        random, noise = self.random, self.noise / 2**0.5
        configs = advantage - 2 * self.noise * self.shortfall(random, trials)
        skills = configs + noise * (random.normal() + random.normal(size=trials))
        hard = self.hard + 0.2 * random.normal(size=self.hard.shape)

        def right(skill, split):
            own = 0.2 * random.normal(size=(len(skill), hard.shape[1]))
            return 1 / (1 + np.exp(-2 * (np.c_[skill] + 1 - hard[split] - own)))

        values = right(skills, 0).mean(1)
        best, ranked = values.argmax(), sorted(values, reverse=True)
        complete = max(1, trials // random.integers(1, 4))

        def test(*, fresh=False):
            rows = right([configs[best] + self.noise * random.normal() if fresh else skills[best]], 1)[0]
            return Assessment(rows.mean(), rows @ self.weights, [])

        return (ranked[:complete], ranked[complete:]), test


def study_claims(seed, trials, positives, noise, advantage=0.0):
    world = World(np.random.default_rng(seed), positives, noise)
    (our_search, ours), (plain_search, plain) = world.rival(trials[0], advantage), world.rival(trials[1])
    rarest = Rarest(positives, "positives")
    lucks = [search_variance(*search, "max") for search in (our_search, plain_search)]
    return found(ours(), plain(), trials=trials, lucks=lucks, rarest=rarest)


def comparison_claims(seed, trials, positives, noise, advantage=0.0, *, doubts=True):
    world = World(np.random.default_rng(seed), positives, noise)
    rivals = {"first": world.rival(trials, advantage), "second": world.rival(trials)}
    entrants = []
    for name, (search, test) in rivals.items():
        runs = {seed: test(fresh=True) for seed in range(5)}
        scores = {seed: float(run.score) for seed, run in runs.items()}
        resamples = {seed: run.resamples for seed, run in runs.items()}
        entrants.append(Entrant(name, scores, resamples, gaps_behind_best(*search, "max") if doubts else ()))
    return judge(entrants, -1, (0, 1), positives)["winner"]


NOISES = (0.03, 0.1, 0.3)


@pytest.mark.parametrize("trials", [(2, 2), (4, 4), (6, 6), (6, 42), (42, 6), (24, 24), (48, 48)], ids=str)
def test_of_equal_sides_one_in_twenty_at_most_is_said_to_pay_or_not(trials):
    cases = product(range(17), (2, 10, 40, 200), NOISES)
    claims = [study_claims(seed, trials, *case[1:])["paid"] is not None for seed, case in enumerate(cases)]
    assert len(claims) >= 200
    assert np.mean(claims) <= 0.05


def test_the_rows_alone_would_claim_too_much_in_those_simulations():
    ends = np.array([study_claims(seed, (24, 24), 200, 0.1)["interval"] for seed in range(60)])
    assert np.mean(ends.prod(1) > 0) > 0.3


def test_of_equal_rivals_one_in_twenty_at_most_wins_a_comparison():
    cases = list(product(range(4), (2, 4, 8, 24, 48), (2, 10, 40, 200), NOISES))
    assert np.mean([comparison_claims(seed, *case[1:]) is not None for seed, case in enumerate(cases)]) <= 0.05
    assert np.mean([comparison_claims(seed, 2, 200, 0.3, doubts=False) is not None for seed in range(40)]) > 0.15


@pytest.mark.parametrize(("advantage", "paid", "winner"), [(0.6, True, "first"), (-0.6, False, "second")])
def test_a_plain_difference_is_found(advantage, paid, winner):
    assert np.mean([study_claims(seed, (12, 12), 200, 0.03, advantage)["paid"] is paid for seed in range(30)]) >= 0.9
    assert np.mean([comparison_claims(seed, 12, 200, 0.03, advantage) == winner for seed in range(30)]) >= 0.9

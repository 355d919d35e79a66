"""The numbers behind the figures."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from msvr.tuning.record.reader import open_record
from msvr.tuning.report import curves, expected, fates, importance, overview, rates, shapes
from msvr.tuning.report.plots import Palette
from msvr.tuning.report.view import View


def view_of(folder):
    return View(open_record(folder), Palette())


def run(values, cost=10):
    costs = cost * np.arange(1, len(values) + 1)
    return pd.DataFrame({"value": values, "samples": costs, "passes": 2 * costs, "seconds": costs / 10, "stage": 0})


@pytest.mark.parametrize("losses", [[3.0], [0.4, -1, 7, 2, 2, 0.1, 5], [1, 1, 1]])
def test_expected_lowest_is_the_mean_over_all_subsets(losses):
    sizes = range(1, len(losses) + 1)
    brute = [np.mean([min(subset) for subset in itertools.combinations(losses, size)]) for size in sizes]
    assert expected.expected_lowest(np.array(losses), sizes) == pytest.approx(brute)


def test_expected_lowest_holds_where_binomials_overflow():
    n, sizes = 100_000, np.array([1, 7, 50_000, 100_000])
    assert expected.expected_lowest(np.arange(1.0, n + 1), sizes) == pytest.approx((n + 1) / (sizes + 1))


def test_starts_are_not_random_trials(studies):
    view = view_of(studies("compare"))
    trials = expected.random_trials(view)
    assert trials["group"].value_counts().to_dict() == {"sox": 1, "msvr-v1": 2}
    assert not trials["lr"].isin([0.01, 0.02]).any()


def test_a_diverged_trial_counts_as_the_worst_and_a_failed_one_not_at_all(made_up):
    view = view_of(made_up(100, methods=["sox"]))
    (line,) = expected.expected_section(view)[0].tabs[""][0].plot["data"]
    gaps, diverged = list(view.complete["value"]), (view.trials["state"] == "diverged").sum()
    assert line["x"][-1] == len(gaps) + diverged < 100
    assert line["y"][0] == pytest.approx(stats.gmean(gaps + [max(gaps)] * diverged), rel=1e-5)
    assert line["y"][-1] == pytest.approx(min(gaps), rel=1e-5)


def test_a_band_over_seeds_is_students_interval(studies):
    view = view_of(studies("compare"))
    for curve in curves.find_curves(view):
        gaps = np.log10(view.seeds["value"][view.seeds["arm"] == curve.name])
        _, mean, low, high = (each[-1] for each in curve.line_and_band("samples", "value"))
        assert (low, high) == pytest.approx(stats.t.interval(0.95, 2, gaps.mean(), stats.sem(gaps)))
        assert mean == pytest.approx(gaps.mean())


def test_a_band_over_top_trials_compares_them_at_equal_cost():
    curve = curves.Curve("sox", "", [run([4.0, 3, 2, 1]), run([8.0, 0], cost=20)], fresh=False)
    _, line, low, high = curve.line_and_band("samples", "value")
    assert [list(line), list(low), list(high)] == [[4, 3, 2, 1], [4, 3, 2, 0], [4, 8, 4, 1]]


def test_confirmed_trials_get_curves_of_their_own(studies):
    view = view_of(studies("random"))
    fresh = [curve for curve in curves.find_curves(view) if curve.fresh]
    assert [curve.name.split()[1] for curve in fresh] == [str(trial) for trial in view.complete["trial"][:2]]
    assert len({curve.colour for curve in fresh}) == 2


def test_a_curve_over_shapes_ends_at_the_trials_value_and_cost(studies):
    view = view_of(studies("shapes"))
    samples, line, *_ = curves.find_curves(view)[0].line_and_band("samples", "value")
    assert (samples[-1], 10 ** line[-1]) == pytest.approx((view.winner["samples"], view.winner["value"]))


def test_shapes_are_plotted_at_the_reference_lr(studies):
    view = view_of(studies("shapes"))
    rows = shapes.kept_values(view)
    for trial in view.complete.itertuples():
        own = rows[rows["trial"] == trial.trial]
        assert dict(zip(own["shape"], own["lr"], strict=True)) == {"2x4": trial.lr, "8x4": trial.lr}
        assert stats.gmean(own["value"]) == pytest.approx(trial.value)


def test_cost_to_reach_counts_the_first_crossing_and_the_misses():
    runs = [run([0.5, 0.9, 0.7]), run([0.5, 0.6, 0.8]), run([0.1, 0.2, 0.3])]
    reached, costs = curves.cost_to_reach(runs, 0.8, sign=-1)
    assert (reached, list(costs)) == (2, [30, 60, 3])
    reached, costs = curves.cost_to_reach(runs, 0.2, sign=1)
    assert (reached, costs[0]) == (1, math.inf)


@pytest.mark.parametrize("name", ["plain", "compare", "<script>window.hacked=1"])
def test_half_of_the_curves_reach_the_default_target(studies, name):
    view = view_of(studies(name))
    found = curves.find_curves(view)
    target = view.scaled(curves.default_target(view, found))
    reach = [curves.cost_to_reach(curve.judged, target, view.sign)[0] == len(curve.judged) for curve in found]
    assert sum(reach) >= len(found) / 2


def test_importance_and_divergence_find_the_planted_causes(made_up):
    view = view_of(made_up(200))
    shares = importance.importances(view)
    assert shares["lr"] > 0.8
    assert set(shares) == {"method", "rule", "lr", "alpha", "beta", "stages"}
    assert sum(shares.values()) == pytest.approx(1)
    assert fates.setting_to_draw(view) == "alpha"


def test_a_stage_without_an_evaluation_is_a_gap_in_the_stairs():
    x, y = rates.stairs(pd.DataFrame({"stage": [1, 2, 2], "lr": [0.2, 0.1, 0.1]}), "lr", [10, 30, 70])
    assert x == [0, 10, 10, 30, 30, 70]
    np.testing.assert_equal(y, [math.nan, math.nan, 0.2, 0.2, 0.1, 0.1])


def test_best_so_far_pays_for_every_trial(made_up):
    view = view_of(made_up(60))
    spent, best = overview.best_so_far(view)
    assert spent[-1] == view.trials["samples"].sum()
    assert spent[best.argmin()] == view.trials["samples"][view.trials["trial"] <= view.winner["trial"]].sum()
    assert list(best) == sorted(best, reverse=True)

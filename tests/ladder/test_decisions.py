"""What a ladder of our solver tries and spends, on landscapes whose answer is known."""

import math

import pytest
from landscape import RUN_SECONDS, STUDY, Landscape

from msvr.tuning.wording import ladders


def with_runs(full_runs):
    return STUDY | {"budget": STUDY["budget"] | {"full_runs": full_runs}}


def spent(state):
    return sum(trial.busy for trial in state.journal.trials) / RUN_SECONDS


def is_unfinished(state):
    return state.has_more() or any(trial.state == "running" for trial in state.journal.trials)


def findings(state):
    return state.findings(None, final=True, finished=True)


def width_exponent(state):
    return findings(state)["ladder"]["exponents"]["lr"]["width"]


@pytest.mark.parametrize("power", [-0.25, -0.5, -0.9])
def test_the_rungs_correct_the_exponent_and_the_winner_is_near_the_best(tmp_path, power):
    state = Landscape(power=power).climb(STUDY, tmp_path)
    assert width_exponent(state) == pytest.approx(power, abs=0.15)
    assert state.winner().rung == 2
    assert abs(math.log2(state.winner().point["lr"] / 0.001)) < 1
    assert state.config_of(state.winner())["scaling"]["exponents"]["lr"]["width"] == width_exponent(state)


@pytest.mark.parametrize("noise", [0, 0.002])
def test_a_flat_landscape_leaves_the_exponent_near_theory(tmp_path, noise):
    assert width_exponent(Landscape(curvature=0, noise=noise).climb(STUDY, tmp_path)) == pytest.approx(-0.5, abs=0.15)


@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("full_runs", [1.5, 3, 10])
def test_the_cost_stays_within_the_budget(tmp_path, full_runs, workers):
    landscape = Landscape(noise=0.002)
    state = landscape.climb(with_runs(full_runs), tmp_path, workers=workers)
    assert 1 < spent(state) <= full_runs
    assert findings(state)["ladder"]["cost"] == pytest.approx(spent(state))
    # Runs of the full size go side by side only where the budget could still pay for backing off after them.
    assert landscape.most_at_once == (min(workers, 3) if full_runs == 10 else 1)


def test_after_a_collapse_at_the_full_size_it_backs_off_within_the_budget(tmp_path):
    state = Landscape(cliff=0.0005).climb(STUDY, tmp_path)
    assert (state.full.trials[0].state, state.full.trials[0].value) == ("pruned", 0.5)
    assert 0.0001 < min(run.point["lr"] for run in state.full.trials) <= state.winner().point["lr"] <= 0.0005
    assert spent(state) <= 3
    assert "the forecast proved wrong at the full size" in findings(state)["warnings"][0]
    assert findings(state)["warnings"][0].endswith(f"to {state.winner().point['lr']:.3g}")


def test_a_full_size_that_always_collapses_is_no_silent_success(tmp_path):
    state = Landscape(cliff=0).climb(STUDY, tmp_path)
    assert spent(state) <= 3
    assert "the forecast proved wrong" in findings(state)["warnings"][0]


def test_it_resumes_at_any_point_and_changes_no_earlier_trial(tmp_path):
    earlier = []
    while is_unfinished(state := Landscape().climb(STUDY, tmp_path, outcomes=7)):
        ended = [(t.number, t.point, t.value) for t in state.trials if t.state != "running"]
        assert [each for each in earlier if each not in ended] == []
        earlier = ended
    assert len(earlier) > 10
    assert state.winner().rung == 2
    assert spent(state) <= 3


def test_a_larger_budget_extends_a_finished_ladder(tmp_path):
    first = Landscape(power=-0.9).climb(with_runs(1.5), tmp_path)
    second = Landscape(power=-0.9).climb(with_runs(5), tmp_path)
    assert [t.point for t in second.trials[: len(first.trials)]] == [t.point for t in first.trials]
    assert len(second.full.trials) > len(first.full.trials) == 1
    assert second.winner().value >= first.winner().value
    assert spent(second) <= 5


def test_a_run_that_begins_well_and_stays_collapsed_is_ended(tmp_path):
    state = Landscape(cliff=0.0005, grace=1).climb(with_runs(3.9), tmp_path)
    assert (state.full.trials[0].state, len(state.full.trials[0].evaluations)) == ("pruned", 3)  # of 8
    assert state.winner().value > 0.9


def test_with_a_fixed_step_size_the_only_run_is_kept_and_the_advice_names_the_cause(tmp_path):
    state = Landscape(cliff=0).climb(with_runs(10) | {"space": STUDY["space"] | {"lr": 0.004}}, tmp_path)
    assert state.winner().value == 0.5
    assert "space has no lower lr" in findings(state)["warnings"][0]


@pytest.mark.parametrize(
    ("fails", "cause"),
    [
        (lambda trial: trial.role == "probe", "the full size cannot run: out of memory"),
        (lambda trial: trial.rung == 2, "the same command tries again; the last error: out of memory"),
    ],
)
def test_a_full_size_that_failed_is_tried_again_at_the_next_start(tmp_path, fails, cause):
    state = Landscape(fails=fails).climb(STUDY, tmp_path)
    assert state.winner() is None
    assert state.why_no_result().endswith(cause)
    assert abs(math.log2(Landscape().climb(STUDY, tmp_path).winner().point["lr"] / 0.001)) < 1


def test_it_says_when_its_trials_and_not_its_budget_held_it_back(tmp_path):
    state = Landscape().climb(STUDY | {"budget": STUDY["budget"] | {"full_runs": 20, "trials": 12}}, tmp_path)
    assert "raise budget.trials" in findings(state)["warnings"][-1]


@pytest.mark.parametrize(
    ("landscape", "held", "words"),
    [(Landscape(), True, "The forecast held"), (Landscape(cliff=0.0005), False, "The forecast did not hold")],
)
def test_it_says_whether_the_forecast_held_and_which_powers_were_fitted(tmp_path, landscape, held, words):
    ladder = findings(landscape.climb(with_runs(10), tmp_path))["ladder"]
    assert ladder["held"] is held
    assert ladders.forecast_sentence(ladder, "auc").startswith(words)
    assert ladders.rungs_table(ladder, "auc")[1][-1][0] == "2 (full size)"
    assert "prior" not in ladders.exponents_table(ladder)[1][0][1]

"""What a ladder of the user's code learns, on made-up losses whose powers are known."""

import math
import random
from functools import partial
from statistics import fmean, median

import pytest
from made_up import STUDY, Bowl, Climb, findings

from msvr.tuning.record.laws import uncertainty
from msvr.tuning.wording import ladders


def random_bowl(seed):
    draw = random.Random(seed)
    lr = {"width": draw.uniform(-1, 0), "tokens": draw.uniform(-0.4, 0.4)}
    batch = {"width": draw.uniform(-0.2, 0.2), "tokens": draw.uniform(0, 0.6)}
    return Bowl(
        {"lr": lr, "batch": batch},
        {"lr": 10 ** draw.uniform(-3.5, -2.8), "batch": draw.choice([128, 256])},
        noise=draw.choice([0.0005, 0.002, 0.006]),
        steeper=draw.choice([1, 2, 5]),
        cliff=draw.choice([math.inf, 4, 8]),
    )


def with_space(**settings):
    return STUDY | {"space": STUDY["space"] | settings}


def test_the_intervals_hold_the_true_powers_and_are_narrow_enough_to_tell_something(tmp_path):
    holds, widths, forecasts_hold, regrets = [], [], [], []
    for seed in range(10):
        state = Climb(bowl := random_bowl(seed))(tmp_path / str(seed), STUDY, f"seed={seed}")
        ladder = findings(state)["ladder"]
        regrets.append(bowl.regret(state.winner().exported))
        for key, powers in bowl.powers.items():
            low, high = ladder["forecast"]["intervals"][key]
            forecasts_hold.append(low <= bowl.at_full_size[key] <= high)
            for size, power in powers.items():
                low, high = ladder["intervals"][key][size]
                holds.append(low <= power <= high)
                widths.append(high - low)
    assert min(fmean(holds), fmean(forecasts_hold)) >= 0.8
    assert median(widths) < 0.3  # the prior's is 2.8
    assert median(regrets) < 0.005  # twice the best step size loses 0.01 or more


def test_noisier_trials_give_wider_intervals_and_a_further_size_a_wider_one_still(tmp_path):
    quiet, noisy = (findings(Climb(Bowl(noise=x))(tmp_path / str(x)))["ladder"] for x in (0.0005, 0.03))
    assert uncertainty(quiet, "lr", {"width": 16}) < uncertainty(noisy, "lr", {"width": 16})
    assert uncertainty(noisy, "lr", {"width": 1}) < uncertainty(noisy, "lr", {"width": 16})


@pytest.mark.parametrize("beyond", [math.nan, 11.0, 1e30], ids=["fails", "chance", "penalty"])
def test_a_cliff_beside_the_best_step_size_is_kept_clear_of(tmp_path, beyond):
    state = Climb(bowl := Bowl(cliff=2, beyond_cliff=beyond))(tmp_path)
    assert state.full.trials[0].value < 3
    assert bowl.regret(state.winner().exported) < 0.02
    assert findings(state)["ladder"]["exponents"]["lr"]["width"] == pytest.approx(-0.8, abs=0.2)


@pytest.mark.parametrize("beyond", [math.nan, 11.0], ids=["fails", "chance"])
def test_the_budget_keeps_enough_to_back_off_from_a_cliff_that_only_the_full_size_has(tmp_path, beyond):
    def loss(config):
        return beyond if (config["width"], config["tokens"]) == (256, 8e6) and config["lr"] > 4e-4 else Bowl()(config)

    state = Climb(loss)(tmp_path)
    assert state.winner().value < 3
    assert findings(state)["ladder"]["held"] is False
    assert findings(state)["ladder"]["cost"] <= 3
    assert "the study backed off from lr" in findings(state)["warnings"][0]


def test_a_lack_of_memory_at_the_full_size_lowers_the_batch_and_not_the_step_size(tmp_path):
    def loss(config):
        return math.nan if config["width"] * config["tokens"] * config["batch"] > 256 * 8e6 * 128 else Bowl()(config)

    first, second = Climb(loss, error="CUDA out of memory")(tmp_path).full.trials
    assert (first.state, first.point["batch"], second.point["batch"]) == ("failed", 256, 128)
    assert second.point["lr"] > first.point["lr"] / 2


def test_a_full_size_that_lacks_memory_again_and_again_halves_its_batch_each_time(tmp_path):
    def loss(config):
        is_full = (config["width"], config["tokens"]) == (256, 8e6)
        return math.nan if is_full and config["batch"] > 32 else Bowl()(config)

    state = Climb(loss, error="CUDA out of memory")(tmp_path)
    assert [run.point["batch"] for run in state.full.trials] == [256, 128, 64, 32]
    assert state.winner()


@pytest.mark.parametrize(
    "seen",
    [
        lambda bowl, config: 11.0 if (config["width"], config["tokens"]) == (32, 125_000) else bowl(config),
        lambda bowl, config: round(max(0.0, bowl.regret(config) / 2 - 0.1), 2),
    ],
    ids=["the smallest rung learns nothing", "the metric is saturated"],
)
def test_trials_that_tie_for_the_best_of_a_rung_do_not_mislead_it(tmp_path, seen):
    states = [Climb(partial(seen, Bowl()))(tmp_path / str(seed), STUDY, f"seed={seed}") for seed in range(2)]
    assert max(Bowl().regret(state.full.trials[0].exported) for state in states) < 0.06


def test_a_list_whose_values_lie_far_apart_is_still_learnt_from(tmp_path):
    state = Climb(Bowl())(tmp_path, with_space(lr=[1e-5, 1e-4, 1e-3, 1e-2, 1e-1], batch=[16, 256, 4096]))
    assert state.full.trials[0].point["lr"] == 1e-3
    assert findings(state)["ladder"]["exponents"]["lr"]["width"] == pytest.approx(-0.8, abs=0.25)


def test_a_flat_stretch_is_not_taken_for_the_bottom(tmp_path):
    bowl = Bowl(noise=0)

    def clamped(config):
        return bowl(config | {"lr": max(config["lr"], bowl.best("lr", config) / 3)})

    winners = [Climb(clamped)(tmp_path / str(seed), STUDY, f"seed={seed}").winner() for seed in range(3)]
    assert max(bowl.regret(winner.exported) for winner in winners) < 0.01


def test_each_choice_has_a_best_step_size_of_its_own(tmp_path):
    def loss(config):
        if config["optimizer"] == "sgd":
            return Bowl()(config | {"lr": config["lr"] / 5}) - 0.05
        return Bowl()(config) + {"adam": 0, "lion": 0.1}[config["optimizer"]]

    winner = Climb(loss)(tmp_path, with_space(optimizer=["adam", "sgd", "lion"])).winner()
    assert winner.point["optimizer"] == "sgd"
    assert 0.0025 < winner.point["lr"] < 0.01


def test_a_metric_to_maximise_and_in_other_units_gives_the_same_trials(tmp_path):
    ours = Climb(Bowl())(tmp_path / "loss")
    study = STUDY | {"metric": {"name": "score", "mode": "max"}}
    theirs = Climb(lambda config: -1024 * Bowl()(config))(tmp_path / "score", study)
    assert [trial.point for trial in ours.trials] == [trial.point for trial in theirs.trials]


def test_a_power_that_no_trial_bears_on_is_marked_as_the_prior(tmp_path):
    rungs = [{"width": 32, "tokens": 8_000_000}, {"width": 64}]
    ladder = findings(Climb(Bowl())(tmp_path, STUDY | {"ladder": rungs}))["ladder"]
    assert ladder["at_prior"] == {"lr": ["tokens"], "batch": ["tokens"]}
    assert ladder["exponents"]["lr"] == pytest.approx({"width": -0.8, "tokens": 0}, abs=0.25)


def test_it_says_when_its_rungs_cannot_tell_two_sizes_apart(tmp_path):
    rungs = [{"width": 32, "tokens": 125_000}, {"width": 64, "tokens": 500_000}, {"width": 128, "tokens": 2_000_000}]
    together = findings(Climb(Bowl())(tmp_path / "together", STUDY | {"ladder": rungs}))["ladder"]
    assert "cannot tell width from tokens" in ladders.confounded_sentence(together)
    assert ladders.confounded_sentence(findings(Climb(Bowl())(tmp_path / "alone"))["ladder"]) is None


def test_it_says_when_the_best_setting_lies_at_the_end_of_its_range(tmp_path):
    study = with_space(lr={"low": 0.003, "high": 0.1, "log": True})
    (warning,) = findings(Climb(Bowl())(tmp_path, study, "budget.forecast_only=true"))["warnings"]
    assert warning.startswith("the forecast's lr")


def test_the_forecast_is_on_record_before_the_full_size_runs(tmp_path):
    whole = Climb(Bowl())(tmp_path / "whole")
    killed = Climb(Bowl())(tmp_path / "killed", trials=whole.full.trials[0].number)
    (run,) = killed.full.trials
    assert (run.state, run.forecast["settings"]) == ("running", run.point)
    assert findings(whole)["ladder"]["forecast"] == run.forecast

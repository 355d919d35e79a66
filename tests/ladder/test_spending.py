"""What a ladder of the user's code spends, by `budget.cost` and by the clock, on a made-up loss."""

import itertools
import math

import pytest
from made_up import STUDY, Bowl, Climb, findings, usual_seconds

from msvr.tuning import InputError
from msvr.tuning.commands.tune import run_here

TIMED = STUDY | {"budget": {"full_runs": 3}}
FULL = {"width": 256, "tokens": 8e6}


def history(state):
    return [(trial.rung, trial.point, trial.value) for trial in state.trials]


def true_cost(state):
    return sum(usual_seconds(trial.exported)[0] for trial in state.trials) / usual_seconds(FULL)[0]


@pytest.mark.parametrize("full_runs", [1.5, 3, 6])
def test_the_stated_cost_is_what_it_counts_and_it_spends_most_of_its_budget(tmp_path, full_runs):
    state = Climb(Bowl(noise=0.01))(tmp_path, STUDY, f"budget.full_runs={full_runs}")
    stated = sum((trial.point["width"] / 256) ** 2 * trial.point["tokens"] / 8e6 for trial in state.trials)
    assert findings(state)["ladder"]["cost"] == pytest.approx(stated)
    assert 0.8 * full_runs < stated <= full_runs + 1e-9


def test_with_a_stated_cost_it_repeats_whatever_the_clock_and_after_any_kill(tmp_path):
    whole = Climb(Bowl(cliff=4))(tmp_path / "whole")
    ticks = itertools.count(1)
    climb = Climb(Bowl(cliff=4), seconds=lambda config: (next(ticks) ** 2,) * 2)
    for trials in itertools.cycle([1, 5, 2]):
        if not (killed := climb(tmp_path / "killed", trials=trials)).has_more():
            break
    assert history(killed) == history(whole)
    assert history(Climb(Bowl(cliff=4))(tmp_path / "other", STUDY, "seed=1")) != history(whole)


def test_a_kill_before_any_result_changes_nothing_either(tmp_path):
    first = Climb(Bowl())(tmp_path / "first", trials=0).trials[0].exported
    climb = Climb(lambda config: math.nan if config == first else Bowl()(config))
    whole, _ = climb(tmp_path / "whole", trials=20), climb(tmp_path / "killed", trials=1)
    assert history(climb(tmp_path / "killed", trials=19)) == history(whole)


@pytest.mark.parametrize("waits", [False, True], ids=["computes", "waits"])
@pytest.mark.parametrize("slow", [[0], [5], [25], [35], range(12)], ids=str)
def test_a_pause_or_a_busy_spell_hardly_changes_the_true_cost(tmp_path, slow, waits):
    def clock(slowed):
        numbers = itertools.count()

        def seconds(config):
            usual = usual_seconds(config)[0]
            delay = 0 if next(numbers) not in slowed else 500 if len(slowed) == 1 else 2 * usual
            return usual + delay, 0.001 if waits else usual

        return seconds

    calm, disturbed = (Climb(Bowl(), clock(x))(tmp_path / str(len(x)), TIMED) for x in ([], slow))
    assert 2 < true_cost(calm) <= 3
    assert true_cost(disturbed) == pytest.approx(true_cost(calm), rel=0.1)


@pytest.mark.parametrize(("start_up", "width_power"), [(0.01, 1), (0.01, 2), (3, 2), (10, 1.3)])
def test_by_the_clock_it_learns_what_a_full_run_will_cost(tmp_path, start_up, width_power):
    def seconds(config):
        return start_up + 100 * (config["width"] / 256) ** width_power * config["tokens"] / 8e6

    state = Climb(Bowl(), lambda config: (seconds(config),) * 2)(tmp_path, TIMED)
    cost = sum(seconds(trial.exported) for trial in state.trials) / seconds(FULL)
    assert findings(state)["ladder"]["cost"] == pytest.approx(cost)
    assert 2 < cost <= 3


def test_code_that_computes_only_while_it_starts_is_timed_by_the_clock(tmp_path):
    state = Climb(Bowl(), lambda config: (usual_seconds(config)[0], 0.2))(tmp_path, TIMED)
    assert findings(state)["ladder"]["seconds_per_run"] == pytest.approx(usual_seconds(FULL)[0])
    assert 2 < true_cost(state) <= 3


def test_many_workers_do_not_spend_the_budget_before_its_unit_is_known(tmp_path):
    def seconds(config):
        return usual_seconds(config)[0] + 5

    state = Climb(Bowl(), lambda config: (seconds(config),) * 2, workers=32)(tmp_path, TIMED)
    assert sum(seconds(trial.exported) for trial in state.trials) <= 3 * seconds(FULL)


def test_the_progress_allows_for_a_start_up_that_the_stated_cost_leaves_out(tmp_path):
    climb = Climb(Bowl(), lambda config: (10 + usual_seconds(config)[0],) * 2)
    whole = climb(tmp_path / "whole")
    late = climb(tmp_path / "late", trials=whole.full.trials[0].number)
    passed = sum(trial.busy for trial in late.trials) / sum(trial.busy for trial in whole.trials)
    assert late.progress(late.full.trials)[0] == pytest.approx(passed, abs=0.2)
    assert passed > 0.7  # of the stated cost, only a third is spent


def test_it_keeps_many_workers_busy_with_different_trials(tmp_path):
    state = (climb := Climb(bowl := Bowl(), workers=8))(tmp_path)
    assert sum(count == 8 for count in climb.at_once) > 0.7 * len(climb.at_once)
    assert len({repr(trial.point) for trial in state.trials}) == len(state.trials)
    assert bowl.regret(state.winner().exported) < 0.01
    assert findings(state)["ladder"]["cost"] <= 3 + 1e-9


def test_a_rung_whose_trials_all_fail_is_left_out_and_named(tmp_path):
    study = STUDY | {"ladder": [{"width": 8}, {"width": 32}, {"width": 64}]}
    state = Climb(lambda config: math.nan if config["width"] == 8 else Bowl()(config))(tmp_path, study)
    assert Bowl().regret(state.winner().exported) < 0.01
    assert "every trial of rung 0 (width 8) failed" in findings(state)["warnings"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ladder": [{"widht": 32}]}, "widht: a size is a positive number that is fixed in space, and those are width"),
        ({"ladder": [{"lr": 0.01}]}, "lr: a size is a positive number that is fixed in space"),
        ({"ladder": [{"width": 32}, {}]}, "rung 1 of the ladder names no setting"),
        ({"ladder": [{"width": 0}]}, "a size is a positive number, and not 0"),
        ({"ladder": [{"width": 256}]}, "is no cheaper than the full size"),
        ({"ladder": [{"width": 128, "tokens": 4e7}]}, "is no cheaper than the full size"),
        ({"ladder": [{"width": 224}], "budget": {"full_runs": 1.5}}, "cannot pay for its rung width 224"),
        ({"ladder": {"shrink": {"depth": 2}}}, "ladder.shrink, depth: a size is"),
        ({"budget": {"cost": {"depth": 1}}}, "budget.cost, depth: a size is"),
        ({"budget": {"cost": {"width": 2}}}, "budget.cost must name a size that it lowers"),
        ({"budget": {"full_runs": 0.5}}, "at least 1.5.*forecast_only"),
        ({"ladder": None}, "is for a ladder"),
    ],
)
def test_a_ladder_that_cannot_work_is_refused_before_anything_is_written(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        run_here(STUDY | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()

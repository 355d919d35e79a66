import json
import math
from collections import deque
from statistics import median

import numpy as np
import optuna
import pytest
import torch
from commands import TINY
from plans import arms_of, notes_of, space_of

from msvr.algorithms import SettingError
from msvr.tuning import InputError, Study, load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.config.scales import scale_of
from msvr.tuning.record.goal import Goal
from msvr.tuning.search.edges import edge_warnings
from msvr.tuning.search.pruning import Bracket, Halving
from msvr.tuning.search.samplers import LEARNERS, Sampler

GOAL = Goal("gap", "min", scale_of("gap"))
DIGITS = {"data": {"name": "digits"}}

pytestmark = pytest.mark.usefixtures("without_reports")


def draws(space, count=60, **pinned):
    sampler = Sampler(None, space.goal, 0)
    return [sampler.propose(space, pinned, ()) for _ in range(count)]


def test_settings_are_drawn_only_for_the_method_and_rule_that_use_them():
    space = space_of(TINY, "methods=[bsgd, sox, msvr-v2]", "rules=[constant, theorem, stagewise, power]")
    for point, params, _ in draws(space):
        method, rule = point["method"], point["rule"]
        assert ("beta" in point) == (method != "bsgd")
        assert ("gamma_scale" in point) == (method == "msvr-v2")
        assert ("offset" in point) == (rule in ("theorem", "power"))
        assert ("stages" in point) == (rule == "stagewise")
        assert ("lr_a" in point) == (rule == "power")
        assert params[f"{method}/lr"] == point["lr"]


def test_a_stage_too_short_for_a_snapshot_is_never_proposed():
    space = space_of(
        TINY, "methods=msvr-v3", "rules=stagewise", "budget.samples=1300", "space.stages={low: 1, high: 9}"
    )
    assert {point["stages"] for point, _, _ in draws(space)} == {1, 2, 3, 4}
    with pytest.raises(SettingError, match="too short"):
        space_of(TINY, "methods=msvr-v3", "rules=stagewise", "budget.samples=1300", "space.stages=5")


def test_defaults_bend_to_a_small_budget_and_say_so():
    space = space_of(DIGITS, "budget.samples=1000")
    assert space.methods == ["sox", "bsgd", "msvr-v1", "msvr-v2"]
    assert space.domain("samples_per_block", {"objective": "auc"}) == [64]
    assert "msvr-v3 is left out" in notes_of(DIGITS, "budget.samples=1000")[-1]
    with pytest.raises(SettingError, match="the start costs"):
        space_of(DIGITS, "budget.samples=50")


def test_the_default_lr_fits_the_update_and_all_trials_share_a_reference():
    space = space_of(DIGITS, "space.update=[plain, adam]", "space.samples_per_block={low: 16, high: 256, log: true}")
    assert space.domain("lr", {"update": "plain"}).high > 100 * space.domain("lr", {"update": "adam"}).high
    references = [space.run_config(point)["solver"]["reference"] for point, _, _ in draws(space)]
    assert all(reference == references[0] for reference in references)
    assert references[0]["samples_per_block"] == 64


def test_tpe_learns_the_lr_of_a_method_that_is_behind():
    space, sampler, history = space_of(TINY, "rules=constant"), Sampler(LEARNERS["tpe"], GOAL, 0), []
    misses = []
    for number in range(120):
        method, best, floor = [("sox", 0.2, 0), ("msvr-v1", 0.005, 100)][number % 2]
        point, params, distributions = sampler.propose(space, {"method": method}, history)
        misses.append(abs(math.log(point["lr"] / best)))
        history.append(optuna.trial.create_trial(params=params, distributions=distributions, value=floor + misses[-1]))
        history[-1].number = number
    assert median(misses[81::2]) < 0.6  # random draws miss by 1.8


def test_tpe_steers_away_from_settings_that_fail():
    space, sampler, history = (
        space_of(TINY, "methods=[sox, bsgd]", "rules=constant"),
        Sampler(LEARNERS["tpe"], GOAL, 0),
        [],
    )
    for number in range(60):
        point, params, distributions = sampler.propose(space, {}, history)
        result = {"value": point["lr"]} if point["method"] == "sox" else {"state": optuna.trial.TrialState.FAIL}
        history.append(optuna.trial.create_trial(params=params, distributions=distributions, **result))
        history[-1].number = number
    assert sum(trial.params["method"] == "bsgd" for trial in history[20:]) < 10


def test_the_papers_grid_has_80_points_and_each_runs_once(tmp_path):
    momenta = [0.1, 0.5, 0.9, 1]
    grid = {"lr": [1e-4, 1e-3, 2e-3, 5e-3, 1e-2], "alpha": momenta, "beta": momenta} | TINY["space"]
    study = TINY | {"methods": "sox", "rules": "constant", "space": grid, "search": {"sampler": "grid"}}
    assert sum(run_here(study | {"budget": {"samples": 400, "trials": 30}}, tmp_path)["trials"].values()) == 30
    run_here(study | {"budget": {"samples": 400}}, tmp_path)
    trials = load(tmp_path).trials
    assert len(trials) == len(trials.drop_duplicates(["lr", "alpha", "beta"])) == 80


def test_a_huge_grid_is_refused():
    values = [k / 100 for k in range(1, 100)]
    study = TINY | {"search": {"sampler": "grid"}, "space": dict.fromkeys(("lr", "alpha", "beta"), values)}
    with pytest.raises(InputError, match="more than 100,000 points"):
        space_of(study)


def test_starts_come_first_and_must_fit_the_study(tmp_path):
    start = {"method": "msvr-v1", "rule": "constant", "lr": 0.5}
    run_here(TINY | {"search": {"start": [start]}}, tmp_path)
    assert load(tmp_path).trials.iloc[0][list(start)].to_dict() == start
    with pytest.raises(InputError, match="outside the study's methods"):
        space_of(TINY | {"search": {"start": [{"method": "variant-v1"}]}})


def test_a_start_runs_under_a_method_and_rule_that_use_its_settings(tmp_path):
    start = {"gamma_scale": 0.01, "offset": 0.05}
    run_here(TINY | {"search": {"start": [start]}}, tmp_path)
    assert load(tmp_path).trials.iloc[0][list(start)].to_dict() == start


def test_a_rival_that_the_budget_cannot_run_is_refused():
    sets = "methods=msvr-v3", "rules=stagewise", "space.stages=[2, 20]"
    assert "at most 2 of the stages" in notes_of(TINY, *sets)[0]
    with pytest.raises(InputError, match=r"compare\.by has stages 20"):
        arms_of(TINY, *sets, "compare.by=stages")


def test_auto_packs_leave_four_rounds_and_fall_to_one_for_batch_norm():
    space = space_of(DIGITS, "budget.trials=96")
    assert space.feasible.largest_pack(None) > 12
    assert [arms_of(DIGITS, "budget.trials=96")[0].pack_size(32, workers) for workers in (2, 8, 100)] == [12, 3, 1]
    assert space_of(DIGITS, "model={name: cnn, batch_norm: true}").feasible.largest_pack(2**36) == 1
    convolutional = space_of(DIGITS, "model=cnn")
    assert (
        convolutional.feasible.largest_pack(None)
        == 1
        < convolutional.feasible.largest_pack(2**30)
        < convolutional.feasible.largest_pack(2**36)
    )


def test_each_method_opens_with_a_small_pack(tmp_path):
    run_here(TINY | {"methods": ["sox", "bsgd"], "budget": {"trials": 40, "samples": 400}}, tmp_path, workers=1)
    packs = load(tmp_path).trials.groupby("pack").method.agg(["first", "size"])
    assert packs["first"].tolist()[:2] == ["sox", "bsgd"]
    assert packs["size"].tolist()[:3] == [6, 6, 10]


def test_a_winner_at_the_edge_of_a_range_is_flagged():
    space = space_of(TINY, "space.lr={low: 0.01, high: 1, log: true}")
    point = {"method": "sox", "rule": "constant", "update": "plain", "alpha": 0.999}
    assert edge_warnings(space, point | {"lr": 0.1}) == []
    assert "lr = 0.95, at the reference batch, lies at the high end" in edge_warnings(space, point | {"lr": 0.95})[0]


def test_nobody_is_advised_to_try_a_single_stage():
    space = space_of(TINY, "rules=stagewise", "space.stages={low: 2, high: 4}")
    point = {"method": "sox", "rule": "stagewise", "update": "plain"}
    assert [len(edge_warnings(space, point | {"stages": stages})) for stages in (2, 3, 4)] == [0, 0, 1]


def test_halving_ranks_within_a_rule_and_spares_each_methods_best():
    halving = Halving(8)
    for loss in range(8):
        halving.report(Bracket("constant", "sox"), 2, loss)
        halving.report(Bracket("pl", "sox" if loss < 7 else "msvr-v3", decays=True), 2, 100 + loss)
    assert [halving.prunes(Bracket("pl", "sox", decays=True), 2, 100 + loss) for loss in range(7)] == [False] * 4 + [
        True
    ] * 3
    assert not halving.prunes(Bracket("pl", "msvr-v3", decays=True), 2, 107)
    assert halving.prunes(Bracket("constant", "sox"), 2, 4)
    assert not halving.prunes(Bracket("constant", "sox"), 3, 7)


def test_pruning_keeps_the_slow_starter_that_wins_in_the_end(tmp_path):
    rates = {"lr": [0.016, 0.024, 0.032, 0.048, 0.064, 0.12], "alpha": 0.5, "beta": 0.4, "gamma_scale": 0.003}
    study = {
        "data": {"name": "planted"},
        "methods": "msvr-v2",
        "rules": ["constant", "stagewise"],
        "budget": {"samples": 400_000},
        "space": rates | {"stages": 6, "growth": 1.41, "blocks_per_step": 20, "samples_per_block": 4},
    }
    results = {
        pruner: run_here(study | {"search": {"sampler": "grid", "pruner": pruner, "pack": 12}}, tmp_path / pruner)
        for pruner in ("none", "halving")
    }
    winner = results["none"]["best_trial"]
    early = load(tmp_path / "none").steps.query("evaluation == 2").set_index("trial").value
    assert early[winner] > early.quantile(0.25)  # plain halving, which is down to a quarter here, would drop it
    assert results["halving"]["best_trial"] == winner
    assert results["halving"]["trials"]["pruned"] >= 6


def test_a_sequence_that_is_no_list_is_read_as_one():
    study = {"data": {"name": "digits"}, "model": {"name": "mlp", "hidden": [8]}, "space": {"lr": [0.1, 0.2]}}
    like_hydras = study | {"model": {"name": "mlp", "hidden": deque([8])}, "space": {"lr": deque([0.1, 0.2])}}
    assert read_study(like_hydras).model_dump(mode="json") == read_study(study).model_dump(mode="json")


def test_values_from_numpy_and_torch_are_plain_values():
    space = {"lr": np.logspace(-3, -1, 3), "samples_per_block": list(2 ** np.arange(4, 6)), "alpha": torch.tensor(0.5)}
    space |= {"model.hidden": [np.array([8, 8])], "beta": {"low": np.float32(0.25), "high": np.float64(0.5)}}
    keys = {"data": {"name": "digits"}, "methods": np.array(["sox"]), "seed": np.int64(3), "space": space}
    for study in (read_study(keys), Study(**keys)):
        assert (study.methods, study.seed, study.space["beta"].low) == (["sox"], 3, 0.25)
        assert (
            json.dumps([study.space[key] for key in list(space)[:4]]) == "[[0.001, 0.01, 0.1], [16, 32], 0.5, [[8, 8]]]"
        )

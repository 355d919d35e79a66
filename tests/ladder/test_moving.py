"""`--set` on a run config, with and without a ladder's exponents."""

import pytest

from msvr.tuning import train
from msvr.tuning.commands.resize import resize
from msvr.tuning.training.width import widening

CONFIG = {
    "data": {"name": "digits"},
    "model": {"name": "mlp", "hidden": [32, 32]},
    "solver": {"method": "sox", "update": "adamw", "rule": "cosine-sqrt", "lr": 0.02, "weight_decay": 0.1}
    | {"blocks_per_step": 10, "samples_per_block": 64},
    "budget": {"samples": 6400},
}
FITTED = CONFIG | {
    "scaling": {
        "exponents": {"lr": {"width": -1, "batch": 1, "samples": -0.5}, "weight_decay": {"samples": -1}},
        "measured": {"width": [0.25, 1], "batch": [0.5, 1], "samples": [0.1, 1]},
    }
}


def test_any_config_follows_its_width_and_says_that_this_is_a_forecast():
    moved = resize(CONFIG, ["model.hidden=[512, 512]"])
    assert moved.run.solver.lr == 0.005
    assert moved.lines[0] == "width x 16: by theory, that moves lr from 0.02 to 0.005"
    assert "width lies 16 times beyond what was measured" in moved.lines[1]


def test_the_plain_update_follows_the_width_in_proportion():
    plain = CONFIG | {"solver": CONFIG["solver"] | {"update": "plain"}}
    assert resize(plain, ["model.hidden=[128, 128]"]).run.solver.lr == 0.005


def test_a_rate_that_is_set_too_stays_as_it_is_given():
    assert resize(CONFIG, ["model.hidden=[512, 512]", "solver.lr=0.03"]).run.solver.lr == 0.03


def test_a_change_with_no_rule_gets_a_warning():
    deeper = resize(CONFIG, ["model.hidden=[32, 32, 32]"])
    assert deeper.run.solver.lr == 0.02
    assert "no rule follows this change of the model" in deeper.lines[0]
    cosine = CONFIG | {"solver": CONFIG["solver"] | {"rule": "cosine"}}
    assert "does not follow the batch" in resize(cosine, ["solver.samples_per_block=128"]).lines[0]
    assert resize(CONFIG, ["seed=3", "model.dropout=0.1"]).lines == []


def test_a_ladders_config_follows_its_own_exponents_and_warns_only_beyond_its_rungs():
    within = resize(FITTED, ["model.hidden=[16, 16]", "budget.samples=1600"])
    assert (within.run.solver.lr, within.run.solver.weight_decay) == (0.08, 0.4)
    assert len(within.lines) == 1
    assert "samples lies 4 times beyond" in resize(FITTED, ["budget.samples=25600"]).lines[1]


def test_two_moves_are_one_and_a_move_back_undoes_it():
    twice = resize(resize(FITTED, ["model.hidden=[64, 64]"]).content, ["solver.samples_per_block=256"])
    assert twice.run == resize(FITTED, ["model.hidden=[64, 64]", "solver.samples_per_block=256"]).run
    back = resize(twice.content, ["model.hidden=[32, 32]", "solver.samples_per_block=64"]).run
    assert (back.solver.lr, back.scaling) == (0.02, resize(FITTED, []).run.scaling)


def test_the_rule_adds_nothing_to_a_ladders_move(tmp_path, capsys):
    summary = train(FITTED, tmp_path, overrides=["solver.samples_per_block=128"], device="cpu")
    assert summary["first_lr"] == pytest.approx(0.04)
    assert "batch x 2: by the exponents of its ladder" in capsys.readouterr().err


def test_a_setting_that_a_change_replaces_later_gets_a_warning():
    changing = CONFIG | {"solver": CONFIG["solver"] | {"changes": [{"samples": 3200, "lr": 0.01}]}}
    assert "solver.lr holds only for the first 3,200 samples" in resize(changing, ["solver.lr=0.1"]).lines[0]
    assert resize(changing, ["solver.alpha=0.5"]).lines == []


def test_a_vocabulary_is_not_taken_for_a_width():
    def encoder(width, layers):
        return {"words": (30_000, width)} | {f"layer{number}": (width, width) for number in range(layers)}

    assert widening(encoder(128, 2), encoder(512, 6)) == (4, False)

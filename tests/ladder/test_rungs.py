"""The rungs that a study gets, and those that it is refused."""

from itertools import pairwise
from pathlib import Path

import pytest
from commands import write_yaml
from landscape import STUDY, rungs_of, width_of

from msvr.tuning import InputError
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import config_file

TEXTS = str(Path(__file__).parents[1] / "released/format-2/texts.csv")
WIDE = {"data": {"name": "digits"}, "model": {"name": "mlp", "hidden": [512, 512]}, "budget": {"samples": 2e6}}
OWN = """
from torch import nn

def make(input_shape, outputs, units=256):
    if units < 16:
        raise ValueError("too few units")
    return nn.Sequential(nn.Flatten(), nn.Linear(64, units), nn.ReLU(), nn.Linear(units, outputs))
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "ladder_nets.py").write_text(OWN)
    return WIDE | {"model": {"name": "ladder_nets:make", "units": 256}, "imports": str(tmp_path)}


@pytest.mark.parametrize(
    "model",
    [WIDE["model"], {"name": "cnn", "channels": [32, 64]}, {"name": "resnet18", "width": 32}],
    ids=lambda model: model["name"],
)
def test_auto_narrows_a_built_in_model_and_shortens_its_run(model):
    *stand_ins, full = rungs_of(WIDE | {"model": model, "methods": "sox", "ladder": "auto"})
    assert (width_of(full), full.work, full.space.samples) == (1, 1, 2_000_000)
    assert width_of(stand_ins[0]) <= 0.25
    assert all(rung.work < 0.2 and rung.space.samples <= 500_000 for rung in stand_ins)


def test_a_short_run_still_gets_two_stand_ins_and_the_smaller_takes_enough_steps():
    short = {"methods": "sox", "budget": {"samples": 64_000}, "space": {"samples_per_block": 128}, "ladder": "auto"}
    assert [rung.space.samples for rung in rungs_of(WIDE | short)] == [200 * 32, 16_000, 64_000]


def test_the_width_of_a_users_model_is_read_from_its_parameters(own):
    assert [width_of(rung) for rung in rungs_of(own | {"ladder": [{"model.units": 32}]})] == [0.125, 1]
    assert {width_of(rung) for rung in rungs_of(own | {"ladder": "auto"})} == {1}


def test_listed_rungs_may_come_in_any_order():
    rungs = rungs_of(WIDE | {"methods": "sox", "ladder": [{"samples": 1e5}, {"samples": 1e4}]})
    assert [rung.space.samples for rung in rungs] == [10_000, 100_000, 2_000_000]


def test_shrink_varies_each_size_of_our_solver_alone():
    rungs = rungs_of(WIDE | {"methods": "sox", "ladder": {"shrink": {"model.hidden": 4, "samples": 10}}})
    sizes = {(width_of(rung), rung.space.samples) for rung in rungs}
    assert sizes == {(width, samples) for width in (1 / 16, 1 / 4, 1) for samples in (20_000, 200_000, 2_000_000)}


def test_a_stand_in_searches_the_range_that_theory_maps_to_the_studys():
    smallest = rungs_of(STUDY)[0].space
    domain = smallest.domain("lr", next(smallest.heads()))
    assert (domain.low, domain.high) == pytest.approx((8e-5, 0.24))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ladder": [{"samples": 3e6}]}, "rung 0 .* is no cheaper than the full size"),
        ({"ladder": [{"samples": 1.5e6}], "budget": {"samples": 2e6, "full_runs": 1.5}}, "cannot pay for its rung"),
        ({"ladder": {"shrink": {"model.hiden": 2}}}, "hiden.*model.hidden"),
        ({"ladder": {"shrink": {"samples": 1}}}, "a number above 1"),
        ({"ladder": "auto", "budget": {"cost": {"widht": 2}}}, "widht.*width"),
        ({"ladder": [{"samples_per_block": 8}]}, "a smaller batch alone takes more steps"),
        ({"ladder": [{"samples": 5}]}, "rung 0 of the ladder cannot run"),
        ({"ladder": [{"model.hiden": [8]}]}, "hiden.*hidden"),
        ({"ladder": [{"sample": 8}]}, "sample.*samples"),
        ({"ladder": [{"samples": -1}]}, "samples"),
        ({"ladder": []}, "write auto, a list of rungs"),
        ({"ladder": [{"samples": 1000 + n} for n in range(65)]}, "at most 64 rungs"),
        ({"budget": {"full_runs": 3}}, "add ladder: auto"),
        ({"ladder": "auto", "budget": {"full_runs": 1}}, "full_runs"),
        ({"ladder": "auto", "compare": {"by": "method"}}, "compare needs many runs of the full size"),
    ],
)
def test_a_ladder_that_cannot_work_is_refused_before_anything_is_written(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        run_here(WIDE | {"methods": "sox", "rules": "cosine"} | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_rung_at_which_a_users_model_fails_is_refused_with_its_error(own, tmp_path):
    with pytest.raises(InputError, match=r"rung 0 of the ladder cannot run.*too few units"):
        run_here(own | {"ladder": [{"model.units": 8}]}, tmp_path / "out")


@pytest.mark.parametrize("samples", [30_000, 100_000, 400_000, 1_600_000])
def test_auto_finds_rungs_where_the_steps_are_all_the_work(samples):
    content = WIDE | {"model": "linear", "methods": "sox", "budget": {"samples": samples}, "ladder": "auto"}
    works = [rung.work for rung in rungs_of(content | {"space": {"samples_per_block": 256}})]
    assert len(works) > 1
    assert all(smaller < 0.75 * larger for smaller, larger in pairwise(works))


@pytest.mark.parametrize("key", ["blocks_per_step", "samples_per_block"])
def test_on_pairs_either_key_sets_a_rungs_batch(key):
    content = {"data": {"path": TEXTS, "pairs": ["question", "topic"]}, "methods": "sox", "space": {key: 32}}
    content |= {"model": "bag-of-words", "budget": {"samples": 20_000}, "ladder": [{"samples": 1000, key: 8}]}
    shapes = [rung.space.reference(next(rung.space.heads())) for rung in rungs_of(content)]
    assert [max(shape["blocks_per_step"], shape["samples_per_block"]) for shape in shapes] == [8, 32]


def test_paths_in_rungs_start_at_the_study_file(tmp_path):
    (tmp_path / "small").mkdir()
    rungs = [{"model.id": "small", "model.weights": "a.pt"}, {"model": {"id": "a/hub-model", "weights": "b.pt"}}]
    file = write_yaml(tmp_path / "study.yaml", {"model": {"name": "pretrained", "id": "a/large"}, "ladder": rungs})
    assert config_file.read(file)["ladder"] == [
        {"model.id": str(tmp_path / "small"), "model.weights": str(tmp_path / "a.pt")},
        {"model": {"id": "a/hub-model", "weights": str(tmp_path / "b.pt")}},
    ]

from dataclasses import replace

import pytest
import torch
from toys import EVERY_FORM, FORMS, Toy, in_turn, make_objective, make_rows, run

from msvr.algorithms import Pack, SettingError, Settings
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.models.images import Augment
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.parts.methods import METHODS


def members(method, **shared):
    base = Settings(method=method, blocks_per_step=2, samples_per_block=4, snapshot_every=4, gamma_scale=0.1, **shared)
    return [
        replace(base, lr=0.01, rule="pl", stages=2, clip=0.1),
        replace(base, lr=0.02, alpha=0.5, rule="theorem", weight_decay=0.01),
        replace(base, lr=0.005, beta=0.4, gamma=0.3, rule="cosine"),
    ]


def assert_pack_equals_lone_runs(make, settings):
    pack = run(Pack(make(), settings, steps=9), 9)
    readings = measure(pack)
    for index, member in enumerate(settings):
        lone = run(Pack(make(), [member], steps=9), 9)
        torch.testing.assert_close(pack.state.w[index], lone.state.w[0], rtol=1e-7, atol=1e-9)
        assert readings[index] == pytest.approx(measure(lone)[0], rel=1e-6)
    assert not torch.equal(pack.state.w[0], pack.state.w[1])


@pytest.mark.parametrize(("form", "method"), in_turn(EVERY_FORM * 2, METHODS))
def test_every_objective_and_method_runs_packed_as_it_does_alone(form, method):
    def model(shape, outputs):
        return mlp(shape, outputs, hidden=[6], dropout=0.2)

    assert_pack_equals_lone_runs(lambda: make_objective(form, model), members(method))


@pytest.mark.parametrize("form", [form for form, (name, _) in FORMS.items() if form == name])
def test_other_models_are_packed_through_vmap(form):
    def make():
        rows = make_rows(shape=(1, 8, 8))
        return make_objective(form, lambda *size: cnn(*size, channels=[2], dropout=0.2), rows, augment=Augment())

    assert_pack_equals_lone_runs(make, members("msvr-v3"))


@pytest.mark.parametrize("make", [Toy, lambda: Planted(10, 4, 3)], ids=["vmap", "broadcast"])
@pytest.mark.parametrize(
    "shared",
    [
        {"correction": "single-point"},
        {"iterate": "random"},
        {"update": "normalised"},
        {"update": "amsgrad"},
        {"update": "adamw", "warmup": 0.5},
        {"start": "lazy", "order": "after"},
    ],
)
def test_options_hold_for_each_member(make, shared):
    assert_pack_equals_lone_runs(make, members("variant-v2", **shared))


def test_a_diverged_member_leaves_the_others_untouched():
    settings = members("msvr-v3", update="plain")
    calm = run(Pack(Planted(10, 4, 3), settings, steps=60), 60)
    wild = run(Pack(Planted(10, 4, 3), [*settings[:2], replace(settings[2], lr=1e30)], steps=60), 60)
    assert not wild.state.w[2].isfinite().any()
    assert torch.equal(wild.state.w[:2], calm.state.w[:2])
    assert measure(wild)[:2] == measure(calm)[:2]


@pytest.mark.parametrize("kept", [[2, 0], [1]])
def test_dropping_members_shrinks_the_pack_and_changes_no_survivor(kept):
    settings = members("variant-v3", update="adam")
    whole, shrunk = (run(Pack(make_objective("auc"), settings, steps=10), 5) for _ in range(2))
    shrunk.keep(kept)
    torch.testing.assert_close(run(shrunk, 5).state.w, run(whole, 5).state.w[kept])
    assert {len(tensor) for tensor in vars(shrunk.state).values()} == {len(kept)}


def test_members_that_cannot_share_a_pass_are_refused():
    with pytest.raises(SettingError, match="must share method"):
        Pack(Toy(), [Settings(method="sox"), Settings(method="bsgd")])
    with pytest.raises(SettingError, match="steps, batches and snapshots"):
        Pack(Toy(), [Settings(method="msvr-v3", rule="stagewise", stages=s) for s in (2, 3)], samples=9000)
    normed = make_objective("auc", lambda *size: cnn(*size, batch_norm=True), make_rows(shape=(1, 8, 8)))
    with pytest.raises(SettingError, match="BatchNorm"):
        Pack(normed, [Settings(), Settings()])

"""The CUDA path, on a pretended GPU. It shows where tensors are, and nothing of what CUDA computes."""

import pytest
import torch
from pretend_gpu import GPU, is_on_gpu, pretend_gpu
from toys import EVERY_FORM, in_turn, make_objective, make_rows, run

from msvr.algorithms import Pack, Settings
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.models.images import Augment
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.parts.trackers import Tracker

SMALL = {"alpha": 0.3, "beta": 0.2, "gamma_scale": 0.01, "blocks_per_step": 2, "samples_per_block": 4, "clip": 1.0}
KINDS = [
    {"method": "msvr-v3", "update": "amsgrad", "snapshot_every": 4},
    {"method": "variant-v2", "update": "adamw", "start": "lazy", "micro_batch": 3},
    {"method": "sox", "rule": "stagewise", "stages": 2, "iterate": "random"},
]


def pack_on(problem, members=2, **settings):
    return Pack(problem, [Settings(lr=0.01 * (1 + k), **SMALL | settings) for k in range(members)], steps=8)


def problem_of(form):
    return Planted(5, 4, 3) if form == "planted" else make_objective(form)


def reads_in_steps(problem, **settings):
    """Also starts, measures, saves and restores the pack, all of which may read."""
    with pretend_gpu() as gpu:
        pack = run(pack_on(problem.to(GPU), **settings), 1)
        gpu.reads.clear()
        run(pack, 2)
        reads, saved = list(gpu.reads), pack.state_dict()
        pack.load_state_dict(saved | {"tensors": {name: tensor.cpu() for name, tensor in saved["tensors"].items()}})
        measure(run(pack, 5))
        assert all(map(is_on_gpu, vars(pack.state).values()))
        return reads, pack.state.w.cpu()


# Every objective makes exact passes, which mix the most kinds of tensor.
@pytest.mark.parametrize(
    ("form", "settings"),
    [*in_turn([*EVERY_FORM, "planted"], KINDS[:1]), *in_turn(["ap", "cox", "contrastive"], KINDS[1:])],
)
def test_a_run_mixes_no_devices_and_its_steps_read_nothing(form, settings):
    reads, weights = reads_in_steps(problem_of(form), **settings)
    assert reads == []
    torch.testing.assert_close(weights, run(pack_on(problem_of(form), **settings), 8).state.w)


@pytest.mark.parametrize("members", [1, 2])
def test_images_with_a_warm_start(members):
    def network(shape, outputs):
        return cnn(shape, outputs, channels=[2], dropout=0.2, batch_norm=members == 1)

    problem = make_objective("auc", network, make_rows(shape=(1, 4, 4)), augment=Augment())
    assert reads_in_steps(problem, members=members, warm_start=0.5, backbone_lr_scale=0.5)[0] == []


@pytest.mark.parametrize("form", ["auc", "cox", "group-dro", "contrastive"])
def test_a_test_score_and_its_resamples(form, monkeypatch):
    monkeypatch.setattr("msvr.algorithms.scoring.held_out.RESAMPLES", 3)
    expected = make_objective(form).assess("val")
    with pretend_gpu():
        assert make_objective(form).to(GPU).assess("val").resamples == pytest.approx(expected.resamples)


def plant(monkeypatch, fault):
    write = Tracker.write
    monkeypatch.setattr(Tracker, "write", lambda tracker, *rest: (fault(tracker.state["u"]), write(tracker, *rest)))


@pytest.mark.parametrize(
    "fault",
    [
        lambda u: u + torch.ones(u.shape[-1]),
        lambda u: u.index_select(1, torch.tensor([0])),
        lambda u: torch.arange(9)[u.long().flatten().clamp(0, 1)],
        lambda u: u.cpu() * u,
    ],
)
def test_a_planted_mix_of_devices_is_caught(monkeypatch, fault):
    plant(monkeypatch, fault)
    with pytest.raises(RuntimeError, match="mixes tensors"):
        reads_in_steps(make_objective("auc"))


@pytest.mark.parametrize("read", ["tolist", "cpu", "item", "__bool__", "nonzero"])
def test_a_planted_read_is_caught(monkeypatch, read):
    plant(monkeypatch, lambda u: getattr(u.sum(), read)())
    assert reads_in_steps(make_objective("auc"))[0]

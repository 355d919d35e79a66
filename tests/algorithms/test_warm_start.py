import io

import pytest
import torch
from toys import make_objective, run

from msvr.algorithms import Pack, SettingError, Settings, Solver
from msvr.algorithms.engine.draws import stream_seed
from msvr.algorithms.engine.pack import with_members
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.cross_entropy import CrossEntropy

SHAPE = {"blocks_per_step": 2, "samples_per_block": 8, "update": "adamw", "warm_start": 0.5}


def test_it_is_cross_entropy_and_then_the_objective_from_those_weights():
    whole, parts = make_objective("ap"), make_objective("ap")
    solver = run(Solver(whole, "sox", lr=0.01, steps=20, **SHAPE), 20)
    plain = CrossEntropy(parts.model, parts.data)
    ordinary = {"rule": "cosine", "start": "lazy", "update": "adamw", "blocks_per_step": plain.tasks}
    run(
        Solver(plain, "bsgd", lr=0.01, steps=10, seed=stream_seed(0, "warm start"), samples_per_block=10, **ordinary),
        10,
    )
    run(Solver(parts, "sox", lr=0.01, steps=10, **SHAPE | {"warm_start": 0}), 10)
    torch.testing.assert_close(whole.state_dict(), parts.state_dict(), rtol=0, atol=1e-12)
    assert solver.steps == solver.steps_done == 20


@pytest.mark.parametrize("method", ["bsgd", "msvr-v2", "msvr-v3"])
@pytest.mark.parametrize("stop", [3, 31])
def test_a_member_keeps_its_budget_and_its_path_through_a_checkpoint(method, stop):
    members = [Settings(method=method, lr=lr, **SHAPE) for lr in (0.003, 0.02)]
    pack = run(Pack(make_objective("auc"), members, samples=480), stop)
    torch.save(with_members(pack.state_dict(), [1]), file := io.BytesIO())
    resumed, lone = (Pack(make_objective("auc"), members[1:], samples=480) for _ in range(2))
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    steps = lone.schedules[0].total_steps
    run(lone, steps), run(resumed, steps - stop)
    torch.testing.assert_close(resumed.state.w, lone.state.w, rtol=0, atol=1e-9)
    assert resumed.samples == lone.samples == lone.schedules[0].total_samples_after(steps) <= 480


def test_evaluations_fall_at_equal_shares_of_the_whole_budget():
    pack = Pack(make_objective("auc"), [Settings(method="sox", **SHAPE)], samples=1600)
    spent = []
    for mark in pack.schedules[0].marks(4):
        spent.append(run(pack, mark - pack.steps_done).samples)
        assert measure(pack, validate=False)[0].train_objective > 0
    assert spent == [400, 800, 1200, 1600]


def test_it_needs_labels_and_a_length():
    with pytest.raises(SettingError, match="has no labels"):
        Solver(make_objective("contrastive"), steps=10, **SHAPE)
    with pytest.raises(SettingError, match="needs the run's length"):
        Solver(make_objective("auc"), **SHAPE)

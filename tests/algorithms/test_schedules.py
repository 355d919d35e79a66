"""A batch that grows, settings that change, and where evaluations fall."""

from dataclasses import replace

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from toys import flat, make_objective, run

from msvr.algorithms import Pack, SettingError, Settings, Solver
from msvr.algorithms.objectives.planted import Planted

RATES = {"lr": 0.02, "alpha": 0.3, "beta": 0.3, "gamma_scale": 0.1, "blocks_per_step": 5, "samples_per_block": 4}
PROBLEM = Planted(20, 8, 4)


def solver_of(method="msvr-v2", samples=4080, **more):
    return Solver(Planted(20, 8, 4), method, samples=samples, **RATES | more)


def test_a_growing_batch_keeps_the_rates_and_the_steps_of_each_stage():
    solver = solver_of(samples=80 + 7 * 1000, rule="pl", stages=3, batch_growth=2)
    schedule = solver.schedule
    assert schedule.ends == [50, 100, 150]
    assert [schedule.batch(t) for t in (49, 50, 100)] == [(5, 4), (5, 8), (5, 16)]
    assert [schedule.rates(t) for t in (50, 149)] == [pytest.approx((0.02, 0.3, 0.3))] * 2
    assert run(solver, 150).samples == 7080
    assert Solver(PROBLEM, steps=90, rule="pl", stages=3, batch_growth=2).schedule.ends == [30, 60, 90]
    assert solver_of(rule="cosine", batch_growth=2).schedule.batch(199) == (5, 4)


def test_after_a_change_the_rule_goes_on_at_the_same_share_of_the_samples():
    schedule = solver_of(rule="cosine", changes=[{"samples": 2080, "lr": 0.1, "samples_per_block": 8}]).schedule
    assert schedule.steps == 150
    assert [schedule.batch(t) for t in (99, 100)] == [(5, 4), (5, 8)]
    assert schedule.rates(99)[0] == pytest.approx(0.01, rel=0.02)
    assert schedule.rates(100)[0] == pytest.approx(0.05, rel=0.04)
    assert schedule.rates(149)[0] < 1e-4


CHANGE = st.fixed_dictionaries(
    {},
    optional={
        "lr": st.floats(1e-3, 0.03),
        "weight_decay": st.sampled_from([0, 0.5]),
        "clip": st.sampled_from([None, 0.1]),
        "blocks_per_step": st.integers(2, 9),
        "samples_per_block": st.integers(2, 12),
        "rule": st.sampled_from(["cosine", "stagewise"]),
    },
)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.sampled_from(["sox", "msvr-v2", "msvr-v3", "variant-v2"]),
    st.sampled_from(["constant", "cosine", "stagewise"]),
    st.sampled_from([1, 2]),
    st.dictionaries(st.integers(0, 3), CHANGE, max_size=3),
)
def test_a_run_that_is_changed_as_it_goes_equals_one_that_knew_its_changes(method, rule, batch_growth, later):
    def planned(changes):
        try:
            solver = solver_of(method, 2400, rule=rule, stages=2, batch_growth=batch_growth, changes=changes)
            return solver, solver.schedule.marks(5)
        except SettingError:
            assume(False)

    changes, visited = [], []
    solver, marks = planned([])
    for evaluation in range(5):
        visited.append(run(solver, marks[evaluation] - solver.t).t)
        assert solver.samples == solver.schedule.samples_after(solver.t)
        if evaluation in later:
            changes, state = [*changes, {"samples": solver.samples, **later[evaluation]}], solver.state_dict()
            solver, marks = planned(changes)
            solver.load_state_dict(state)
    assert solver.t == solver.steps
    assert 0 <= 2400 - solver.samples < solver.schedule.largest_step + 160 * (method == "msvr-v3")
    again, marks = planned(changes)
    assert marks == visited
    assert torch.equal(flat(run(again, again.steps).problem), flat(solver.problem))


@pytest.mark.parametrize(
    "change", [{"lr": 0.05}, {"weight_decay": 1.0}, {"clip": 0.01}, {"gamma": 0.5}, {"backbone_lr_scale": 0.1}]
)
def test_a_change_holds_from_its_step_on(change):
    def solver(**more):
        return Solver(make_objective("auc"), **RATES | {"blocks_per_step": 2} | more)

    before, after = run(solver(), 10), solver(**change)
    after.load_state_dict(before.state_dict())
    changed = solver(changes=[{"samples": before.samples, **change}])
    assert torch.equal(flat(run(changed, 10).problem), flat(before.problem))
    assert torch.equal(flat(run(changed, 5).problem), flat(run(after, 5).problem))
    assert not torch.equal(flat(changed.problem), flat(run(before, 5).problem))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"changes": [{"samples": 100, "method": "sox"}]}, "method cannot change during a run"),
        ({"changes": [{"samples": 100, "lrr": 1}]}, "did you mean 'lr'"),
        ({"changes": [{"lr": 1}]}, "each has samples"),
        ({"changes": [{"samples": 200}, {"samples": 100}]}, "in the order of their samples"),
        ({"changes": [{"samples": 100, "alpha": 1.2}]}, "alpha must be"),
        ({"changes": [{"samples": 100, "blocks_per_step": 4}]}, "only 3 blocks"),
        ({"changes": [{"samples": 4e3, "lr": 1}]}, "beyond the budget"),
        ({"changes": [{"samples": 100, "lr": 1}], "warm_start": 0.5}, "falls in the warm start"),
        ({"changes": [{"samples": 100, "lr": 1}], "iterate": "random"}, "random iterate"),
        ({"rule": "pl", "stages": 9, "batch_growth": 100}, "lower it, or stages"),
    ],
)
def test_what_cannot_be_honoured_is_refused(more, message):
    with pytest.raises(SettingError, match=message):
        Solver(make_objective("auc"), samples=4000, **more)


def test_members_of_a_pack_may_change_their_rates_but_must_share_their_batches():
    first = Settings(**RATES)
    second = replace(first, changes=[{"samples": 300, "lr": 0.05, "weight_decay": 0.1}])
    pack = run(Pack(PROBLEM, [first, second], samples=1000), 30)
    torch.testing.assert_close(pack.state.w[1], run(Pack(PROBLEM, [second], samples=1000), 30).state.w[0])
    staged = replace(first, rule="pl")
    with pytest.raises(SettingError, match="must share steps, batches"):
        Pack(PROBLEM, [staged, replace(staged, batch_growth=2)], steps=70)


def test_evaluations_can_be_spread_over_what_a_costly_start_leaves():
    schedule = Solver(Planted(500, 2, 2), samples=2000 + 40 * 20, **RATES).schedule
    assert schedule.marks(4) == [1, 2, 5, 40]
    assert schedule.marks(4, over_steps=True) == [10, 20, 30, 40]


def test_a_new_batch_moves_the_rates_by_the_rule():
    schedule = solver_of(rule="sqrt", changes=[{"samples": 2080, "samples_per_block": 16}]).schedule
    assert [schedule.rates(t)[0] for t in (99, 100)] == pytest.approx([0.02, 0.04])


def test_a_change_may_leave_fewer_steps_than_evaluations():
    before = solver_of().schedule.marks(8)
    change = {"samples": solver_of().schedule.samples_after(before[4]), "samples_per_block": 128}
    assert solver_of(changes=[change]).schedule.marks(8) == [*before[:5], before[4] + 1, *[before[4] + 2] * 2]

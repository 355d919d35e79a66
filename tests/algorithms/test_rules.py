import math

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from toys import run

from msvr.algorithms import Reference, SettingError, Settings, Solver, Target
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.rules import RULE_NAMES, RULES, Knobs, RunShape, resolve
from msvr.algorithms.schedules.schedule import Costs, Schedule

SMALL_RATES = {"lr": 1e-3, "alpha": 1e-3, "beta": 1e-3}


def plan(b1=5, b2=4, samples=64_000, start=0, reference=(5, 4), **given):
    def costs(b1, b2):
        return Costs(m=200, n=64, start=start, step=b1 * b2)

    there = Reference(blocks_per_step=reference[0], samples_per_block=reference[1], samples=samples and 64_000)
    member = Settings(**SMALL_RATES | given, blocks_per_step=b1, samples_per_block=b2, reference=there)
    return Schedule(member, costs(b1, b2), costs(*reference), samples=samples)


def factors(schedule, t=0):
    return [rate / 1e-3 for rate in schedule.rates(t)]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("constant", (1, 1, 1)),
        ("cosine", (1, 1, 1)),
        ("sqrt", (4, 1, 1)),
        ("linear", (16, 16, 8)),
        ("theorem-v1", (8, 8, 16)),
        ("theorem-v2", (8, 32, 16)),
        ("theorem-v3", (2 * 8**0.5, 16, 8)),
        ("pl", (2 * 8**0.5, 16, 8)),
        ("pl-v3", (2 * 8**0.5, 16, 8)),
        ("power", (2, 8, 2 * 8**0.5)),
    ],
)
def test_moving_from_5_by_4_to_10_by_32(rule, expected):
    assert factors(plan(10, 32, rule=rule, lr_a=1, alpha_b=1, beta_a=1, beta_b=0.5)) == pytest.approx(expected)


def test_decay_over_a_run():
    assert factors(plan(rule="theorem-v2", offset=1 / 7), 3200) == pytest.approx([1 / 2, 1 / 4, 1 / 4])
    assert factors(plan(rule="cosine"), 1600) == pytest.approx([1 / 2, 1, 1])
    assert factors(plan(rule="power", offset=1, lr_c=1, beta_c=2), 3200) == pytest.approx([1 / 2, 1, 1 / 4])


def test_theorem_v1_takes_the_smaller_of_its_two_step_sizes():
    assert RULES["theorem-v1"].scales(RunShape(2, 64, 2, 16, 10**6), 0, Knobs(offset=1))[0] == pytest.approx(
        2**0.5 / 1000
    )


def test_a_larger_budget_lowers_the_rates_of_pl():
    assert factors(plan(samples=256_000, rule="pl")) == pytest.approx([1 / 2, 1 / 4, 1 / 4])


def test_names_that_depend_on_the_method():
    assert [resolve("theorem", m) for m in ("sox", "msvr-v2", "variant-v3")] == [f"theorem-v{v}" for v in (1, 2, 3)]
    assert [resolve("stagewise", m) for m in ("msvr-v2", "msvr-v3")] == ["pl", "pl-v3"]


def test_caps_bind_and_are_named():
    moved = plan(10, 32, rule="linear", alpha=0.5, beta=0.1)
    assert moved.rates(0)[1:] == (1, 0.5)
    assert moved.capped(0) == ["alpha", "beta"]
    assert plan(rule="constant", beta=0.9).rates(0)[2] == 0.9
    assert plan(rule="constant", beta=0.9).capped(0) == []


def test_pl_stages_grow_fill_the_budget_and_halve_the_gap():
    schedule = plan(samples=14_000, rule="pl", stages=3)
    assert schedule.ends == [100, 300, 700]
    first, second = schedule.rates(99), schedule.rates(100)
    assert [b / a for a, b in zip(first, second, strict=True)] == pytest.approx([2**-0.5, 1 / 2, 1 / 2])


def test_pl_v3_stages_have_equal_samples_and_begin_with_a_snapshot():
    schedule = plan(samples=2160, start=100, method="msvr-v3", rule="stagewise", stages=3)
    assert schedule.ends == [16, 32, 48]
    assert [t for t in range(32) if schedule.snapshot_before(t)] == [5, 10, 15, 16, 21, 26, 31]
    with pytest.raises(SettingError, match="too short for a snapshot and 5 steps"):
        plan(samples=1600, start=100, method="msvr-v3", rule="stagewise", stages=9)


def test_the_target_form_gives_the_stages_and_the_budget():
    target = Target(gap=0.01, first_gap=0.3, mu=0.5, constant=2)
    schedule = plan(samples=None, start=800, rule="pl", lr=0.1, alpha=0.1, target=target)
    lengths = [math.ceil(2 * max(1 / (0.05 * 2 ** (-s / 2)), 10 * 2**s)) for s in range(6)]
    assert schedule.ends == pytest.approx([sum(lengths[: s + 1]) for s in range(6)], abs=3)
    assert schedule.budget == 800 + 20 * schedule.steps


def test_the_target_form_reaches_its_gap():
    problem = Planted(40, 16, 5)
    target = {"gap": 1e-5, "first_gap": 1.0, "mu": problem.mu}
    rates = {"lr": 0.1, "alpha": 0.3, "beta": 0.3, "gamma_scale": 0.3, "blocks_per_step": 5, "samples_per_block": 4}
    solver = Solver(problem, "msvr-v3", rule="stagewise", target=target, **rates)
    run(solver, solver.steps)
    assert problem.evaluate() < 1e-5


def test_a_convex_target_sets_the_weight_decay():
    rates = {"rule": "pl", "lr": 0.1, "blocks_per_step": 5}
    convex = run(Solver(Planted(), target={"gap": 0.5, "first_gap": 1, "distance": 2}, **rates), 5)
    direct = run(Solver(Planted(), target={"gap": 0.5, "first_gap": 1, "mu": 0.25}, weight_decay=0.25, **rates), 5)
    assert convex.steps == direct.steps
    assert convex.problem.w.tolist() == direct.problem.w.tolist()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    method=st.sampled_from(["sox", "msvr-v3"]),
    rule=st.sampled_from(RULE_NAMES),
    b1=st.integers(1, 6),
    b2=st.integers(2, 9),
    samples=st.integers(300, 900),
    stages=st.integers(1, 4),
)
def test_a_run_spends_what_its_plan_says_and_never_more_than_its_budget(method, rule, b1, b2, samples, stages):
    shape = {"blocks_per_step": b1, "samples_per_block": b2, "samples": samples}
    try:
        solver = Solver(Planted(6, 5, 2), method, rule=rule, stages=stages, **shape, **SMALL_RATES)
    except SettingError:
        assume(False)
    assert solver.schedule.rates(0) == pytest.approx((1e-3, 1e-3, 1 if rule.startswith("anneal") else 1e-3))
    marks = solver.schedule.marks(3)
    assert 0 < marks[0] < marks[1] < marks[2] == solver.steps
    for mark in marks:
        assert run(solver, mark - solver.t).samples == solver.schedule.samples_after(mark)
    assert 0 <= samples - solver.samples < stages * (b1 * b2 + 31)

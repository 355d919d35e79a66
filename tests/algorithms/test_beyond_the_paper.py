"""The tracker's order, the lazy start, `anneal`, `warmup` and `adamw`, in a solver."""

import math

import pytest
import torch
from toys import Toy, flat, make_objective, run

from msvr.algorithms import SettingError, Solver
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.parts.methods import METHODS

SMALL = {"lr": 0.05, "alpha": 0.3, "beta": 0.2, "blocks_per_step": 2, "samples_per_block": 2}


def draws(count):
    generator = torch.Generator().manual_seed(0)
    return [
        (torch.randperm(5, generator=generator)[:2], torch.randint(4, (2, 2), generator=generator))
        for _ in range(count)
    ]


def at(w, blocks, batch, u=None):
    """g, and G at u or at g itself."""
    problem = Toy()
    problem.w.data = w
    g = problem.inner(blocks, batch)
    slope = problem.outer_gradient(blocks, g if u is None else u)
    return g.detach(), torch.autograd.grad(g, problem.w, slope / 2)[0]


def test_a_lazy_msvr_v2_in_the_order_after_follows_its_equations():
    solver = Solver(Toy(), "msvr-v2", start="lazy", order="after", gamma=0.7, **SMALL)
    w = w_before = flat(Toy())
    u, z = {}, None
    for blocks, batch in draws(12):
        (g, _), (g_before, _) = at(w, blocks, batch), at(w_before, blocks, batch)
        old = torch.stack([u.get(block, own) for block, own in zip(blocks.tolist(), g_before, strict=True)])
        for block, fresh, change in zip(blocks.tolist(), g, g - g_before, strict=True):
            u[block] = 0.8 * u[block] + 0.2 * fresh + 0.7 * change if block in u else fresh
        now = at(w, blocks, batch, torch.stack([u[block] for block in blocks.tolist()]))[1]
        z = now if z is None else 0.7 * (z + now - at(w_before, blocks, batch, old)[1]) + 0.3 * now
        w, w_before = w - 0.05 * z, w
        solver.step(blocks, batch)
        torch.testing.assert_close(solver.problem.w.data, w, atol=1e-12, rtol=0)
    assert solver.samples == 12 * 4


@pytest.mark.parametrize("start", ["pass", "lazy"])
def test_adamw_under_bsgd_is_torchs(start):
    solver, theirs = (
        Solver(Toy(), "bsgd", update="adamw", weight_decay=0.1, start=start, **SMALL | {"alpha": 0.1}),
        Toy(),
    )
    optimizer = torch.optim.AdamW(theirs.parameters(), lr=0.05, weight_decay=0.1)
    for blocks, batch in draws(30):
        solver.step(blocks, batch)
        optimizer.zero_grad()
        theirs.outer(blocks, theirs.inner(blocks, batch)).mean().backward()
        optimizer.step()
    torch.testing.assert_close(solver.problem.w, theirs.w, atol=1e-9, rtol=0)


def test_anneal_and_warmup_give_their_rates():
    schedule = Solver(Toy(), rule="anneal", warmup=0.2, steps=20, **SMALL).schedule
    for t in range(20):
        c = (1 + math.cos(math.pi * t / 20)) / 2
        assert schedule.rates(t) == pytest.approx((0.05 * c * min(1, (t + 1) / 4), 0.3, 0.2 + 0.8 * c))


def test_the_warmup_reaches_the_steps_of_a_constant_rule():
    solver = Solver(Planted(10, 4, 3), "sox", update="normalised", warmup=0.5, steps=400, **SMALL)
    for t in range(260):
        before = flat(solver.problem)
        solver.step()
        assert float((flat(solver.problem) - before).norm()) == pytest.approx(0.05 * min(1, (t + 1) / 200), rel=1e-5)


def test_msvr_stays_calm_where_anneal_brings_beta_near_1():
    solver = Solver(
        Planted(), "msvr-v1", rule="anneal", steps=1000, gamma_scale=0.1, **SMALL | {"blocks_per_step": 5, "lr": 0.01}
    )
    start = float(solver.problem.evaluate())
    assert run(solver, 1000).problem.evaluate() < start


def test_a_lazy_start_spends_nothing_and_looking_at_it_changes_nothing():
    plain, watched = (Solver(make_objective("ap"), start="lazy", samples=400, **SMALL) for _ in range(2))
    assert watched.u.shape == (watched.problem.num_blocks, 2)
    assert (run(plain, plain.steps).samples, plain.steps) == (400, 100)
    assert 0 < measure(run(watched, 1))[0].tracker_error < 1
    assert torch.equal(flat(run(watched, 99).problem), flat(plain.problem))


@pytest.mark.parametrize("method", METHODS)
def test_such_a_run_resumes_exactly(method):
    settings = SMALL | {"start": "lazy", "update": "adamw", "rule": "anneal", "warmup": 0.5, "steps": 12}
    whole, half, resumed = (Solver(make_objective("ap"), method, **settings) for _ in range(3))
    resumed.load_state_dict(run(half, 5).state_dict())
    assert torch.equal(flat(run(resumed, 7).problem), flat(run(whole, 12).problem))


def test_a_state_of_another_start_or_order_is_refused():
    state = run(Solver(Toy(), **SMALL), 1).state_dict()
    for other in ({"start": "lazy"}, {"order": "after"}):
        with pytest.raises(SettingError, match="another order or start"):
            Solver(Toy(), **SMALL, **other).load_state_dict(state)

"""The setting `guards`."""

import copy
from functools import partial

import pytest
import torch
from loops import NAMES, Loop, call, make_loss
from means import Blocks, Kernel
from torch import nn
from toys import Toy, flat, make_objective, make_rows, run

from msvr.algorithms import Pack, Settings, Solver
from msvr.algorithms.losses import ContrastiveLoss
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.optim import MSVR
from msvr.algorithms.parts.guards import bounded_offset

RATES = {"alpha": 0.3, "beta": 0.3, "blocks_per_step": 5}


class Guarded(Toy):
    guards_every_coordinate = True


def by_definition(steps, lr, guards, u, z):
    """msvr-v2 on the toy's five blocks, each with two fixed items that change from step to step."""
    toy, blocks = Toy(), torch.arange(5)

    def g_and_gradient(w, batch, u):
        toy.w.data = w
        g = toy.inner(blocks, batch)
        return g.detach(), torch.autograd.grad(g, toy.w, toy.outer_gradient(blocks, u) / 5)[0]

    batches = [torch.tensor([t % 4, (t + 1) % 4]).expand(5, 2) for t in range(steps)]
    w = w_before = toy.w.detach().clone()
    u_before = u
    for batch in batches:
        (g, now), (g_before, before) = g_and_gradient(w, batch, u), g_and_gradient(w_before, batch, u_before)
        average, correction, change = 0.7 * u + 0.3 * g, 2.0 * (g - g_before), 0.7 * (now - before)
        if guards:
            correction = correction.clamp(-0.1 * average.abs(), 0.1 * average.abs())
            change = change.clamp(-0.1 * 0.3 * now.abs(), 0.1 * 0.3 * now.abs())
        u_before, u, z = u, average + correction, 0.7 * z + change + 0.3 * now
        w_before, w = w, w - lr * z
    return w, batches


@pytest.mark.parametrize("guards", [False, True])
def test_the_recursion_is_as_documented(guards):
    solver = Solver(Guarded(), lr=0.2, gamma=2.0, guards=guards, **RATES)
    start = solver.u, solver.z
    expected, batches = by_definition(8, 0.2, guards, *start)
    for batch in batches:
        solver.step(torch.arange(5), batch)
    torch.testing.assert_close(flat(solver.problem), expected, atol=1e-6, rtol=0)
    assert (expected - by_definition(8, 0.2, not guards, *start)[0]).abs().max() > 0.01


def test_at_small_steps_the_trackers_bound_does_not_bind():
    plain, guarded = (run(Solver(Guarded(), "msvr-v1", lr=1e-4, guards=on, **RATES), 20) for on in (False, True))
    assert torch.equal(flat(plain.problem), flat(guarded.problem))


@pytest.mark.parametrize("method", ["msvr-v1", "msvr-v2", "msvr-v3"])
def test_guards_keep_a_method_level_with_sox_at_a_step_size_that_ruins_it(method):
    def objective(method, guards):
        problem = make_objective("cox", lambda *size: mlp(*size, hidden=[32]), make_rows(400))
        settings = {"update": "adamw", "rule": "cosine", "lr": 0.05, "gamma_scale": 1, "samples_per_block": 8}
        run(Solver(problem, method, steps=100, guards=guards, **RATES | settings), 100)
        return problem.exact_objective().item()

    sox = objective("sox", False)
    assert objective(method, True) < sox + 0.1
    assert not objective(method, False) < sox + 0.3


@pytest.mark.parametrize("method", ["msvr-v2", "msvr-v3"])
def test_members_of_a_pack_are_guarded_as_if_alone(method):
    members = [Settings(method=method, guards=True, lr=lr, **RATES | {"alpha": a}) for lr, a in ((0.3, 0.1), (0.01, 1))]
    alone = torch.cat([run(Pack(Toy(), [member]), 12).state.w for member in members])
    torch.testing.assert_close(run(Pack(Toy(), members), 12).state.w, alone)


@pytest.mark.parametrize(
    ("width", "methods", "free"),
    [
        (2, {}, [True, True]),
        (2, {"project": lambda _, blocks, u: u.maximum(torch.tensor([0, -torch.inf]))}, [False, True]),
        (2, {"outer": lambda _, blocks, u: u[:, 0] / u[:, 1]}, None),
        (9, {"outer": lambda _, blocks, u: u.log().sum(1), "inner": lambda p, b, x: (p.w[b] + x[:, 0]).exp()}, None),
        (9, {"outer": lambda _, blocks, u: u[:, 0] / u[:, 1]}, [True] * 9),  # wide and signed, as a correlation is
    ],
)
def test_only_the_coordinates_that_f_needs_positive_are_bounded(width, methods, free):
    torch.manual_seed(0)
    found = Solver(type("Own", (Blocks,), methods)(width=width), guards=True).tracker.outer.free
    assert (found if found is None else found.tolist()) == free


def long_memory(method="msvr-v1", steps=150, **settings):
    torch.manual_seed(0)
    rates = {"update": "adamw", "rule": "cosine", "lr": 0.1, "beta": 0.01, "samples_per_block": 16} | settings
    return run(Solver(Kernel(), method, steps=steps, **rates), steps).problem


def test_guards_leave_a_long_memory_whole_and_bound_what_a_larger_gamma_adds():
    torch.testing.assert_close(*(flat(long_memory(steps=20, guards=on)) for on in (True, False)))
    assert long_memory(gamma=5, guards=True).evaluate("val") < long_memory(gamma=5).evaluate("val") / 2


@pytest.mark.parametrize("settings", [{"order": "before"}, {"method": "msvr-v2"}], ids=str)
def test_guards_mend_the_papers_order_and_v2_on_wide_means(settings):
    usual, guarded = (long_memory(**each, guards=True).evaluate("val") for each in ({}, settings))
    assert guarded < 1.5 * usual < long_memory(**settings).evaluate("val") / 2


def test_guards_act_in_an_optimiser():
    """test_exported_loop.py shows that they act there as in a pack."""
    for method in ("msvr-v1", "msvr-v2"):
        plain, guarded = (Loop("ap", method, lr=0.2, gamma=50.0, guards=on).run(range(8)) for on in (False, True))
        assert not torch.allclose(flat(plain.model), flat(guarded.model), atol=1e-3)


def test_a_snapshots_offset_is_shortened_to_the_gradient_but_never_lengthened():
    offsets = torch.tensor([[30.0, 40], [0.3, 0.4], [0, 0]])
    gradients = torch.tensor([[0.0, 5], [0, 5], [0, 0]])
    torch.testing.assert_close(bounded_offset(offsets, gradients), torch.tensor([[3.0, 4], [0.3, 0.4], [0, 0]]))


def objective_after_training(name, make_optimizer):
    """Return F of all rows, before and after 60 steps."""
    torch.manual_seed(0)
    rows = make_rows(300, shape=(10,), tasks=1 if name == "cox" else 3)
    outputs = 8 if name == "contrastive" else rows.y.shape[1]
    model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, outputs)).double()
    loss_fn = ContrastiveLoss(300) if name == "contrastive" else make_loss(name, rows)
    optimizer = make_optimizer([*model.parameters(), *loss_fn.parameters()], loss_fn)

    def loss(index):
        x = rows.x[index]
        if name == "contrastive":
            return loss_fn(model(x), model(x.roll(1, 1)), index)
        return call(name, loss_fn, model(x), rows, index)

    whole = torch.no_grad(lambda: loss(torch.arange(300)).item())
    before = whole()
    for index in torch.randint(300, (60, 32)):
        optimizer.zero_grad()
        optimizer.step(lambda index=index: loss(index).backward())
    return before, whole()


@pytest.mark.parametrize("name", [*NAMES, "contrastive"])
def test_the_optimisers_defaults_stand_the_step_sizes_that_a_stock_adamw_stands(name):
    """benchmarks/loop_defaults.py has more step sizes and seeds."""

    def gain(make_optimizer):
        before, after = objective_after_training(name, make_optimizer)
        return before - after

    for lr in (0.01, 0.1):
        stock = gain(lambda parameters, _, lr=lr: torch.optim.AdamW(parameters, lr))
        assert gain(partial(MSVR, lr=lr)) > 0.85 * stock > 0


@pytest.mark.parametrize("guards", [False, True])
def test_a_state_brings_its_guards_unless_they_are_chosen(guards):
    whole = Loop("ap", guards=guards).run(range(3))
    state = copy.deepcopy(whole.state())
    expected = flat(whole.run(range(3, 8)).model)
    assert flat(Loop("ap").load(copy.deepcopy(state)).run(range(3, 8)).model).equal(expected)
    assert not flat(Loop("ap", guards=not guards).load(state).run(range(3, 8)).model).equal(expected)

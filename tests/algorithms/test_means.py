"""`TrackedMean`, `TrackedCovariance` and `FrechetLoss`, under `MSVR` and round a stock optimiser."""

import copy
import io
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from means import OPTIMIZERS, REAL, TARGET, Kernel, Matcher, fourier, noise, step, trained
from torch import nn

from msvr.algorithms import SettingError, Solver, check_problem
from msvr.algorithms.losses import APLoss, FrechetLoss, TrackedCovariance, TrackedMean
from msvr.algorithms.moments import FrechetDistance
from msvr.algorithms.optim import MSVR, with_correction


def same(first, second, tolerance=0):
    torch.testing.assert_close(first, second, rtol=0, atol=tolerance)


def test_the_value_is_the_trackers_and_the_gradient_the_batchs():
    mean, w = TrackedMean(beta=0.25), torch.ones(2, 3, requires_grad=True)
    batches, expected = torch.randn(6, 5, 2, 3), 0
    for count, batch in enumerate(batches, 1):
        expected += max(0.25, 1 / count) * (batch.mean(0) - expected)
        value = mean(w * batch)
        same(value, expected, 1e-6)
        same(torch.autograd.grad(value.square().sum(), w)[0], 2 * expected * batch.mean(0), 1e-6)
    state = copy.deepcopy(mean.state_dict())
    with torch.no_grad():
        same(mean(batches[0]), batches[0].mean(0))
    same(mean.eval()(w * batches[0]), batches[0].mean(0))
    same(mean.state_dict(), state)


def test_the_covariance_is_that_of_all_rows_so_far_even_far_from_zero():
    rows, tracked = torch.randn(60, 4) + 1000, TrackedCovariance(beta=1e-3)
    for batch in rows.split([10, 30, 20]):
        mean, covariance = tracked(batch)
    same(mean, rows.mean(0), 1e-3)
    same(covariance, rows.double().T.cov(correction=0).float(), 1e-3)


def test_the_frechet_distance_is_scipys_and_so_is_its_gradient():
    made = (noise(0, 50) @ noise(1, 3)).requires_grad_()
    ours, real = (np.cov(x.detach().T, ddof=0) for x in (made, REAL))
    means = (made.mean(0) - REAL.mean(0)).square().sum().item()
    loss_fn = FrechetLoss(REAL.numpy()).eval()
    assert loss_fn(made).item() == pytest.approx(means + np.trace(ours + real - 2 * scipy.linalg.sqrtm(ours @ real)))
    assert torch.autograd.gradcheck(loss_fn, made)


def test_a_singular_or_negative_covariance_has_a_finite_gradient_that_raises_it():
    real = torch.cat([REAL, REAL[:, :1], torch.ones(len(REAL), 1)], 1)
    few = torch.randn(2, 5, requires_grad=True)
    assert torch.autograd.grad(FrechetLoss(real)(few), few)[0].isfinite().all()
    spoilt = torch.cat([torch.zeros(1, 3), torch.tensor([1.0, -0.001, 1.0]).diag()]).requires_grad_()
    assert -100 < torch.autograd.grad(FrechetDistance(REAL)(spoilt), spoilt)[0][2, 1] < -1


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_corrected_mean_follows_a_shift_of_the_weights_with_no_lag(kind):
    holder = nn.ModuleDict({"layer": nn.Linear(1, 3).double(), "mean": TrackedMean(beta=1e-3)})
    optimizer, bias = OPTIMIZERS[kind](holder), holder["layer"].bias
    for t in range(20):
        before = bias.detach().clone()
        step(lambda batch: (holder["mean"](batch + bias) - 5).square().sum(), optimizer, noise(t))
    same(holder["mean"].state_dict()["u"], before + torch.cat([noise(t) for t in range(20)]).mean(0), 1e-12)


def test_an_own_loop_takes_the_steps_of_the_solver_and_of_a_stock_adamw():
    same(trained("stock")[0].state_dict(), trained("MSVR")[0].state_dict(), 1e-6)
    for method in ("msvr-v1", "msvr-v2", "sox", "bsgd"):
        problem, mean, rates = Kernel().double(), TrackedMean(), {"lr": 0.03, "beta": 0.2, "guards": False}
        twin = copy.deepcopy(problem)
        solver = Solver(problem, method, update="adamw", samples_per_block=16, **rates)
        optimizer = MSVR(twin.parameters(), mean, method, **rates)
        for t in range(8):
            solver.step(torch.tensor([0]), noise(t))
            step(lambda x, twin=twin, mean=mean: twin.loss(mean(fourier(twin.model(x)))), optimizer, noise(t))
        same(twin.state_dict(), problem.state_dict(), 1e-9)


def test_untuned_it_beats_the_plain_batch_at_any_size_for_equal_passes():
    def distance(method, rows, passes_a_row):
        matcher, steps = Matcher(), 12_000 // (passes_a_row * rows)
        optimizer = OPTIMIZERS["MSVR"](matcher, method=method, rule="cosine", steps=steps)
        for t in range(steps):
            step(matcher, optimizer, noise(t, rows))
        return matcher.distance()

    assert distance(None, 16, 3) < 0.7 * min(distance("bsgd", rows, 2) for rows in (16, 64, 256))


def test_beta_sets_itself_higher_where_the_weights_move_faster():
    def memory(lr):
        return trained(steps=range(60), lr=lr)[0].mean.state_dict()["gain"][0] / 16  # in batches

    assert memory(1e-9) == pytest.approx(60, rel=1e-3)
    assert memory(1e-9) > memory(0.03) > 2 * memory(1.0)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_it_resumes_exactly_from_the_optimisers_state(kind):
    half, optimizer = trained(kind, range(4))
    torch.save((half.model.state_dict(), optimizer.state_dict()), file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    same(trained(kind, range(4, 8), saved)[0].state_dict(), trained(kind)[0].state_dict())


def test_a_cast_leaves_the_tracker_alone_and_a_state_that_lacks_it_is_named():
    matcher, _ = trained()
    before = copy.deepcopy(matcher.mean.state_dict())
    same(matcher.half().mean.state_dict(), before)
    with pytest.raises(RuntimeError, match=r"Missing key.*mean\.u"):
        Matcher().load_state_dict({key: x for key, x in matcher.state_dict().items() if key != "mean.u"})


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_accumulated_batches_move_the_tracker_as_their_union_does(kind):
    (whole, first), (parts, second) = trained(kind), trained(kind)
    step(whole, first, noise(9, 24))
    step(parts, second, *noise(9, 24).split([4, 12, 8]))
    same(parts.frechet.state_dict(), whole.frechet.state_dict(), 1e-9)
    same(parts.mean.state_dict(), whole.mean.state_dict(), 1e-9)


@pytest.mark.parametrize("outside", [0, 3])
def test_gradients_from_outside_the_closure_are_kept_and_their_lag_is_made_up(outside):
    """Every batch has the same rows here, so each step must be that of plain descent on the exact loss."""
    w, mean, rows = nn.Parameter(torch.ones(3).double()), TrackedMean(), noise(0) - 3
    optimizer, exact = with_correction(torch.optim.SGD([w], 0.3), mean), torch.ones(3).double()
    for _ in range(5):
        optimizer.zero_grad()

        def closure():
            (mean(w + rows).square().sum() / (outside + 1)).backward()

        for _ in range(outside):
            closure()
        optimizer.step(closure)
        exact -= 0.3 * 2 * (exact + rows.mean(0))
    same(w.detach(), exact, 1e-9)


def test_under_autocast_it_computes_in_float32_at_least():
    matcher = Matcher()
    matcher.model.float()
    optimizer, before = OPTIMIZERS["MSVR"](matcher), Matcher().distance()
    with torch.autocast("cpu", torch.bfloat16):
        for t in range(40):
            step(matcher, optimizer, noise(t).float())
        assert matcher.frechet(matcher.model(noise(0).float())).dtype == torch.float32
    assert matcher.double().distance() < before / 5


@pytest.mark.parametrize("order", ["each", "before"])
def test_a_mean_of_positive_values_stays_positive(order):
    def lowest(guards):
        w, mean = nn.Parameter(torch.tensor(2.0).double()), TrackedMean(beta=0.01)
        optimizer, seen = MSVR([w], mean, lr=0.5, guards=guards, order=order), []

        def loss(batch):
            seen.append((value := mean((w * batch).exp())).min())
            return value.sum()

        for t in range(10):
            step(loss, optimizer, noise(t, 4))
        return min(seen)

    assert lowest(guards=False) < 0 < lowest(guards=True)


def test_a_batch_that_is_not_finite_or_a_missed_step_leaves_no_wrong_memory():
    w, often, seldom = nn.Parameter(torch.zeros(3).double()), TrackedMean(), TrackedMean()
    optimizer = MSVR([w], [often, seldom], lr=1.0)
    for t in range(5):
        before = w.detach().clone()
        step(lambda x, t=t: often(x + w).sum() + (seldom(x + w).sum() if t != 3 else 0), optimizer, noise(t))
    same(seldom.state_dict()["u"], before + noise(4).mean(0), 1e-12)
    loss_fn = FrechetLoss(REAL)
    loss_fn(noise(0))
    state = copy.deepcopy(loss_fn.state_dict())
    assert loss_fn(noise(1) / 0).isnan()
    same(loss_fn.state_dict(), state)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_tracker_whose_optimiser_is_replaced_does_not_freeze(kind):
    matcher = copy.deepcopy(trained(kind)[0])
    optimizer, before = torch.optim.Adam(matcher.parameters(), 0.01), matcher.distance()

    def train():
        for t in range(40):
            step(matcher, optimizer, noise(t, 256))

    with pytest.warns(UserWarning, match="plain average"):
        train()
    assert matcher.distance() < before / 2


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_the_closure_may_clip_its_gradients(kind):
    def closure():
        matcher(noise(0)).backward()
        nn.utils.clip_grad_value_(matcher.parameters(), 0.1)

    OPTIMIZERS[kind](matcher := Matcher()).step(closure)
    assert max(p.grad.max() for p in matcher.parameters()) == 0.1


def test_the_optimiser_picks_its_method_and_follows_a_studys_config():
    matcher = Matcher(beta=0.2)
    assert MSVR(matcher.parameters(), [matcher.mean, matcher.frechet]).settings.method == "msvr-v1"
    assert matcher.mean.beta == 0.2
    solver = {"method": "msvr-v1", "beta": 0.01, "rule": "cosine", "start": "average", "samples_per_block": 16}
    config = {"problem": {"name": "means:Kernel"}, "solver": solver, "budget": {"samples": 1600}}
    optimizer = MSVR.from_config(config, matcher.parameters(), matcher)
    assert (optimizer.steps, matcher.mean.beta) == (100, 0.01)
    assert MSVR.from_config(config | {"budget": {"passes": 4800}}, matcher.parameters(), matcher).steps == 100
    with pytest.warns(UserWarning, match="share their rows"):
        MSVR.from_config(config, matcher.parameters(), matcher, blocks_per_step=2)


def stepping(loss, make=OPTIMIZERS["MSVR"]):
    matcher = Matcher()
    step(lambda batch: loss(matcher, batch), make(matcher), noise(0))


def twice(mean, *shapes):
    for shape in shapes:
        mean(torch.ones(shape))


WRONG = {
    "tracked a mean of the shape \\(3,\\)": lambda: twice(TrackedMean(), (4, 3), (4, 1)),
    "over the first axis": lambda: twice(TrackedMean(), (0, 3)),
    "at least 2 rows": lambda: twice(FrechetLoss(REAL), (1, 3)),
    "have 3 features, but these have 4": lambda: twice(FrechetLoss(REAL), (8, 4)),
    "flatten each row": lambda: twice(TrackedCovariance(), (8, 2, 2)),
    "more than 3 rows of real features": lambda: FrechetLoss(REAL[:3]),
    "not finite, first in row 7": lambda: FrechetLoss(REAL.index_fill(0, torch.tensor([7]), torch.nan)),
    "beta must be": lambda: TrackedMean(beta=2),
    "tensor of real numbers, not ndarray": lambda: TrackedMean()(np.ones(3)),
    "no backward\\(\\) between": lambda: stepping(lambda m, x: (m.mean(m.model(x)) - m.mean(m.model(-x))).sum()),
    "one for each statistic": lambda: stepping(lambda m, x: (m.mean(REAL) - m.mean(m.model(x))).square().sum()),
    "the same batches": lambda: stepping(lambda m, x: m(torch.tensor(np.random.default_rng().normal(size=(64, 3))))),
    "in training mode": lambda: stepping(lambda m, x: m.eval()(x)),
    "needs optimizer.step\\(closure\\)": lambda: OPTIMIZERS["stock"](Matcher()).step(),
    "taken over": lambda: stepping(Matcher.forward, lambda m: (OPTIMIZERS["stock"](m), OPTIMIZERS["MSVR"](m))[0]),
    "give any other loss to MSVR": lambda: with_correction(None, APLoss(torch.tensor([0, 1, 1]))),
    "not Linear": lambda: MSVR(Matcher().parameters(), nn.Linear(1, 1)),
    "with 2 tracked means, not 0": lambda: MSVR(Matcher().parameters(), method="msvr-v1").load_state_dict(
        trained()[1].state_dict()
    ),
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_use_names_its_cause(message):
    with pytest.raises(SettingError, match=message):
        WRONG[message]()


def test_the_base_class_keeps_the_contract_and_refuses_statistics_that_are_no_means():
    assert check_problem(Kernel(), draws=50) == []
    problem = Kernel()
    made = problem.model(torch.randn(50_000, 3))
    assert problem.evaluate("val").item() == pytest.approx((fourier(made).mean(0) - TARGET).square().sum().item(), 0.05)
    problem.statistics = lambda batch: problem.model(batch)
    with pytest.raises(SettingError, match="must take the mean"):
        problem.evaluate("val")


def test_the_generator_example_trains():
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples/frechet_generator.py"))["main"]
    assert max(main(steps=60)) < min(main(steps=1)) / 4

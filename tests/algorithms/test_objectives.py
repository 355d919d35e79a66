import math

import pytest
import torch
from torch import nn
from toys import FORMS, make_objective, make_rows

from msvr.algorithms import SettingError, Solver, check_problem
from msvr.algorithms.models.dense import linear, mlp
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.auc import AUC
from msvr.algorithms.objectives.cox import Cox
from msvr.algorithms.objectives.group_dro import GroupDRO
from msvr.algorithms.objectives.labels import Labels
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.ranking import AveragePrecision, PartialAUC
from msvr.algorithms.rows import Rows

SCORES = torch.tensor([0.1, 0.4, 0.35, 0.8], dtype=torch.float64)
LABELS = torch.tensor([0, 0, 1, 1])


def on_outputs(kind, h, y=None, rows=None, **options):
    """An objective whose model gives the outputs h."""
    model = nn.Linear(1, 1, bias=False, dtype=torch.float64)
    nn.init.ones_(model.weight)
    x = torch.as_tensor(h, dtype=torch.float64)[:, None]
    return kind(model, Rows(x, y, **rows or {}), **options).double()


def auc_at(h, y, a, b, **options):
    problem = on_outputs(AUC, h, y, **options)
    nn.init.constant_(problem.a, a)
    nn.init.constant_(problem.b, b)
    return problem


def cox_at(h, time, event):
    return on_outputs(Cox, h, rows={"time": torch.tensor(time), "event": torch.tensor(event)})


def dro_at_best_nu(**options):
    losses = torch.tensor([0.2, 0.5, 1, 2], dtype=torch.float64)
    problem = on_outputs(GroupDRO, losses.expm1().log(), torch.zeros(4), {"group": torch.arange(4)}, **options)
    nn.init.constant_(problem.nu, math.log(losses.exp().mean()) if options["divergence"] == "kl" else 0.75)
    return problem


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: auc_at(SCORES.logit(), LABELS, 0.575, 0.25), 0.3009375),
        (lambda: auc_at(SCORES.logit(), LABELS, 0.575, 0.25, margin=0.3), 0.0731250),
        (lambda: on_outputs(AveragePrecision, SCORES.logit(), LABELS), -0.6969922),
        (lambda: on_outputs(PartialAUC, SCORES.logit(), LABELS), 0.5513003),
        (lambda: on_outputs(PartialAUC, SCORES.logit(), LABELS, temperature=0.01), 0.7243185),
        (lambda: cox_at(SCORES, [4, 2, 2, 1], [0, 1, 1, 1]), 1.0206138),
        (lambda: dro_at_best_nu(divergence="kl"), 1.1769198),
        (lambda: dro_at_best_nu(divergence="cvar"), 1.5),
    ],
)
def test_check_values(make, expected):
    assert make().exact_objective().item() == pytest.approx(expected, abs=1e-7)


def test_a_perfect_ranking_has_no_loss_and_finite_gradients():
    problem = auc_at([800, 800, -800, -800], torch.tensor([1, 1, 0, 0]), 1, 0)
    objective = problem.exact_objective()
    assert objective == 0
    assert all(g.isfinite().all() for g in torch.autograd.grad(objective, list(problem.parameters())))
    assert problem.evaluate("train") == 1


@pytest.mark.parametrize(
    ("h", "time", "event", "expected"),
    [
        ([1, 0, -1], [1, 1, 2], [1, 1, 1], 0.6051),
        ([0, 1, -1], [1, 1, 2], [1, 1, 1], 0.6051),
        ([0.5, 0, -0.5, 1], [1, 2, 3, 4], [1, 0, 1, 0], 1.4944),
        ([0.5, 0, -0.5, 1], [1, 2, 3, 4], [[1], [0], [1], [0]], 1.4944),
        ([1000.5, 1000, 999.5, 1001], [1, 2, 3, 4], [1, 0, 1, 0], 1.4944),
    ],
)
def test_cox_ties_shapes_and_large_outputs(h, time, event, expected):
    assert cox_at(h, time, event).exact_objective().item() == pytest.approx(expected, abs=1e-4)


def test_metrics_rank_the_raw_output():
    y = torch.tensor([0, 1, 0, 1])
    assert on_outputs(AUC, [50, 51, 52, 53], y).evaluate("train") == 0.75
    assert on_outputs(AveragePrecision, [50, 51, 52, 53], y).evaluate("train") == pytest.approx(0.8333, abs=1e-4)
    partial = on_outputs(PartialAUC, [6, 5, 4, 3, 2, 1], torch.tensor([1, 0, 1, 0, 0, 0]), max_fpr=0.5)
    assert partial.evaluate("train") == pytest.approx(0.8333, abs=1e-4)


def test_pauc_keeps_float64_and_refuses_a_temperature_that_overflows():
    worst = on_outputs(PartialAUC, [30, 30, -30, -30], LABELS, temperature=0.006).float()
    assert worst.exact_objective().item() == pytest.approx(4)
    assert Solver(worst, "sox", samples_per_block=8).u.dtype == torch.float64
    with pytest.raises(SettingError, match="overflows"):
        on_outputs(PartialAUC, SCORES, LABELS, temperature=0.0059)


def by_definition(form, problem):
    """F, written out pair by pair."""
    name, rows = FORMS[form][0], problem.data
    h = problem.model(rows.x)
    s, y, terms = h.sigmoid(), rows.y, []
    if name == "cox":
        terms = [h[rows.time >= rows.time[i], 0].logsumexp(0) - h[i, 0] for i in rows.event.nonzero().flatten()]
    elif name == "group-dro":
        loss = nn.functional.binary_cross_entropy_with_logits(h, y.double(), reduction="none").mean(1)
        excess = [loss[rows.group == group].mean() - problem.nu[0] for group in range(4)]
        terms = [(e.exp() - 1 if problem.divergence == "kl" else e.relu() / 0.5) + problem.nu[0] for e in excess]
    elif name == "cross-entropy":
        terms = [nn.functional.binary_cross_entropy_with_logits(h, y.double())]
    for task in range(h.shape[1]) if not terms else ():
        plus, minus = s[y[:, task], task], s[~y[:, task], task]
        if name == "auc":
            spread = (plus - problem.a[task]).square().mean() + (minus - problem.b[task]).square().mean()
            terms.append((1 - plus.mean() + minus.mean()).relu().square() / 2 + spread)
        for own in plus if name != "auc" else ():
            loss = (problem.margin - own + s[:, task]).relu().square()
            terms.append(-loss[y[:, task]].sum() / loss.sum() if name == "ap" else loss[~y[:, task]].exp().mean().log())
    return torch.stack(terms).mean()


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.mark.parametrize("rows_per_chunk", [7, 4096])
def test_the_exact_pass_gives_the_defined_objective_and_its_gradient(form, rows_per_chunk):
    problem = make_objective(form)
    problem.rows_per_chunk = rows_per_chunk
    expected = by_definition(form, problem)
    gradient = torch.autograd.grad(expected, list(problem.parameters()))
    assert problem.exact_objective().item() == pytest.approx(expected.item(), abs=1e-12)
    solver = Solver(problem, "msvr-v3", samples_per_block=4)
    torch.testing.assert_close(solver.z, torch.cat([part.flatten() for part in gradient]), rtol=1e-8, atol=1e-12)


def test_batches_are_unbiased_and_the_contract_holds(form):
    assert check_problem(make_objective(form), draws=150) == []


def test_the_gradients_of_batches_are_unbiased(form):
    problem, generator = make_objective(form), torch.Generator().manual_seed(0)
    blocks, weights = torch.arange(problem.num_blocks), list(problem.parameters())
    slope = problem.outer_gradient(blocks, problem.exact_inner().detach()) / len(blocks)
    draws = []
    for _ in range(300):
        inner = problem.inner(blocks, problem.sample(blocks, 8, generator))
        draws.append(torch.cat([part.flatten() for part in torch.autograd.grad(inner, weights, slope)]))
    exact = torch.cat([part.flatten() for part in torch.autograd.grad(by_definition(form, problem), weights)])
    draws = torch.stack(draws)
    assert ((draws.mean(0) - exact).abs() <= 5 * draws.std(0) / 300**0.5 + 1e-12).all()


def test_training_lowers_the_objective(form):
    settings = {"lr": 0.02, "alpha": 0.3, "gamma_scale": 0.01, "blocks_per_step": 3, "samples_per_block": 16}
    solver = Solver(make_objective(form, dtype=torch.float32), "msvr-v2", update="adam", **settings)
    before = measure(solver)[0]
    for _ in range(60):
        solver.step()
    assert measure(solver)[0].train_objective < before.train_objective - 0.05


def test_a_fixed_sample_stands_in_for_a_costly_pass(form):
    solver = Solver(make_objective(form), "sox")
    exact = measure(solver)[0].train_objective
    solver.problem.costly_pass = True
    sampled = measure(solver)[0].train_objective
    assert sampled != exact
    assert sampled == pytest.approx(exact, abs=0.02)
    assert measure(solver)[0].train_objective == sampled


def test_a_coupled_exact_pass_differentiates_the_masks_that_it_evaluated():
    problem = make_objective("ap", lambda *size: mlp(*size, hidden=[6], dropout=0.5))
    weights, parameters = torch.rand(problem.num_blocks, 2, dtype=torch.float64), list(problem.parameters())
    torch.manual_seed(1)
    expected = torch.autograd.grad((problem.exact_inner() * weights).sum(), parameters)
    torch.manual_seed(1)
    torch.testing.assert_close(torch.autograd.grad(sum(problem.exact_terms(weights)), parameters), expected)


def test_group_dro_uses_the_softmax_loss_for_exclusive_classes():
    x, classes = make_rows().x, torch.arange(60) % 3
    rows = Rows(x, nn.functional.one_hot(classes), group=torch.zeros(60))
    problem = GroupDRO(linear((5,), 3), rows).double()
    assert problem.exact_inner()[0, 0].item() == pytest.approx(
        nn.functional.cross_entropy(problem.model(x), classes).item()
    )


def test_shared_rows_serve_all_tasks_and_a_rare_label_often():
    y = torch.zeros(1000, 2, dtype=torch.bool)
    y[:5, 0] = y[::2, 1] = True
    problem = AUC(linear((1,), 2), Rows(torch.randn(1000, 1), y))
    batch = problem.sample(torch.arange(2), 400, torch.Generator().manual_seed(0))
    assert len(batch.x) == 400
    assert batch.positive[0].sum() > 60


@pytest.mark.parametrize("seed", range(5))
def test_the_label_index_finds_every_positive_and_negative(seed):
    y = torch.rand(30, 4, generator=torch.Generator().manual_seed(seed)) < 0.4
    labels = Labels(y)
    for task in range(4):
        for find, column in ((labels.nth_positive, y[:, task]), (labels.nth_negative, ~y[:, task])):
            found = find(torch.tensor([task]), torch.arange(int(column.sum()))[None])
            assert found[0].tolist() == column.nonzero().flatten().tolist()


def test_planted_knows_its_gap_and_mu():
    problem = Planted()
    assert check_problem(problem) == []
    start = problem.exact_objective()
    (gradient,) = torch.autograd.grad(start, problem.w)
    gap = problem.evaluate()
    assert gradient.square().sum() >= 2 * problem.mu * gap > 0
    problem.w.data = problem.solution.clone()
    assert gap.item() == pytest.approx((start - problem.exact_objective()).item())
    problem.w.data += 1e-10 * torch.linalg.eigh(problem.hessian).eigenvectors[:, 0]
    assert problem.evaluate().item() == pytest.approx(problem.mu * 1e-20 / 2, rel=1e-4, abs=0)

import itertools
import math

import pytest
import torch
from sklearn.metrics import ndcg_score
from torch.nn.functional import cross_entropy, normalize
from toys import ON_PAIRS, flat, in_turn, make_pairs, on_pairs, run

from msvr.algorithms import SettingError, Solver, check_problem
from msvr.algorithms.losses import ContrastiveLoss
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives import contrastive
from msvr.algorithms.optim import MSVR
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.rows import Pairs, Rows
from msvr.algorithms.scoring import retrieval


def symmetric_entropy(problem, rows=slice(None)):
    a, b = (
        normalize(tower(side.x[rows]))
        for tower, side in zip(problem.model.towers, (problem.data.a, problem.data.b), strict=True)
    )
    sides, target = problem.data.sides[rows], torch.arange(len(a))
    shares = (sides[:, None] == sides).any(-1).fill_diagonal_(False)
    s = (a @ b.T / problem.temperature).masked_fill(shares, -math.inf)
    return (cross_entropy(s, target) + cross_entropy(s.T, target)) / 2


def gradient(value, problem):
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, list(problem.parameters()))])


@pytest.mark.parametrize("name", ON_PAIRS)
@pytest.mark.parametrize("temperature", [0.3, 0.01])
def test_f_and_its_gradient_are_those_of_the_whole_set_as_one_batch(name, temperature, monkeypatch):
    monkeypatch.setattr(contrastive, "AT_ONCE", 1)
    problem = on_pairs(name, temperature=temperature)
    problem.rows_per_chunk = 7
    expected = symmetric_entropy(problem)
    assert problem.exact_objective().item() == pytest.approx(expected.item(), rel=1e-12)
    exact = gradient(expected, problem)
    torch.testing.assert_close(Solver(problem, "msvr-v3", blocks_per_step=4).z, exact, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("b1", "b2"), [(3, 1), (2, 3), (1, 1)])
def test_the_mean_over_every_possible_batch_is_the_exact_g(b1, b2):
    problem = on_pairs("contrastive", rows=make_pairs(6))
    h, total, visits = problem.all_scores(problem.data), torch.zeros(6, 2, dtype=torch.float64), torch.zeros(6, 1)
    for blocks in map(torch.tensor, itertools.permutations(range(6), b1)):
        for further in itertools.product(range(6), repeat=max(b1, b2, 2) - b1):
            index = torch.cat([blocks, torch.tensor(further, dtype=torch.long)])
            batch = contrastive.PairBatch(None, problem.weights(index, b1))
            total[blocks] += problem.from_outputs(blocks, batch, h[:, index])
            visits[blocks] += 1
    torch.testing.assert_close(total / visits, problem.exact_inner())


def test_the_checker_finds_no_fault():
    assert check_problem(on_pairs("contrastive", temperature=1.0), draws=100) == []


def test_infonce_is_the_cross_entropy_within_the_batch():
    problem, blocks = on_pairs("infonce"), torch.tensor([4, 0, 9, 2, 3, 20])
    g = problem.inner(blocks, problem.sample(blocks, 1, torch.Generator()))
    torch.testing.assert_close(g.mean(), symmetric_entropy(problem, blocks))


@pytest.mark.parametrize(("name", "method"), [*in_turn(["contrastive"], METHODS), ("infonce", "bsgd")])
def test_every_method_learns_and_the_coldest_temperature_stays_finite(name, method):
    settings = {
        "rule": "anneal",
        "update": "adamw",
        "alpha": 0.5,
        "gamma": 0.03,
        "blocks_per_step": 30,
        "samples_per_block": 1,
    }
    problem = on_pairs(name)
    before = problem.exact_objective().item()
    assert run(Solver(problem, method, lr=0.03, steps=40, **settings), 40).problem.exact_objective() < 0.8 * before
    cold = on_pairs(name, dtype=torch.float32, temperature=0.01)
    assert all(map(math.isfinite, measure(run(Solver(cold, method, steps=20, **settings), 20))[0]))


def test_in_the_order_each_still_weights_get_no_correction():
    ends = []
    for method in ("sox", "msvr-v2"):
        ends.append(run(Solver(on_pairs("contrastive"), method, lr=1e-30, blocks_per_step=8), 30).z)
    torch.testing.assert_close(*ends)


def test_many_pairs_are_watched_on_a_sample_and_refused_a_snapshot(monkeypatch):
    exact = on_pairs("contrastive", rows=make_pairs(900))
    monkeypatch.setattr(contrastive, "READING", 400)
    monkeypatch.setattr(contrastive, "MOST_EXACT", 899)
    problem = on_pairs("contrastive", rows=make_pairs(900))
    monkeypatch.setattr(problem, "from_scores", None)
    assert measure(Solver(problem, "sox"))[0].train_objective == pytest.approx(exact.exact_objective().item(), rel=0.02)
    with pytest.raises(SettingError, match="at most 899"):
        Solver(problem, "msvr-v3")


def test_metrics_match_scikit_learn_with_ties_and_in_chunks(monkeypatch):
    monkeypatch.setattr(retrieval, "AT_ONCE", 1)
    a, b = torch.randint(-2, 3, (2, 3, 50), generator=torch.Generator().manual_seed(0)).float()
    sides = torch.arange(100).view(50, 2)
    assert retrieval.retrieval(a, b, sides, "ndcg", 5).mean() == pytest.approx(ndcg_score(torch.eye(50), a.T @ b, k=5))
    assert retrieval.retrieval(a * 0, b, sides, "recall", 5).mean() == pytest.approx(0.1)
    assert retrieval.retrieval(a * math.nan, b, sides, "recall", 5).isnan().all()


def test_another_answer_to_the_same_question_is_no_rival():
    a, b = torch.tensor([[1.0, 1, 0], [0, 0, 1]]), torch.tensor([[0.9, 1, 0], [0, 0, 1]])
    assert retrieval.retrieval(a, b, torch.tensor([[0, 1], [2, 3], [4, 5]]), "recall", 1).tolist() == [0, 1, 1]
    assert retrieval.retrieval(a, b, torch.tensor([[0, 1], [0, 3], [4, 5]]), "recall", 1).tolist() == [1, 1, 1]


@pytest.mark.parametrize("method", ["sox", "msvr-v1", "msvr-v2"])
def test_the_loss_follows_the_solver(method):
    settings = {"lr": 0.01, "alpha": 0.3, "beta": 0.4, "gamma": 0.03, "update": "adamw"}
    solver = Solver(on_pairs("contrastive"), method, blocks_per_step=12, samples_per_block=1, **settings)
    twin, generator = on_pairs("contrastive"), torch.Generator().manual_seed(0)
    loss_fn = ContrastiveLoss(60, temperature=0.3, sides=twin.data.sides.T)
    optimizer = MSVR(twin.parameters(), loss_fn, method, guards=False, **settings)
    for _ in range(25):
        index = torch.randperm(60, generator=generator)[:12]

        def closure(index=index):
            optimizer.zero_grad()
            first, second = twin.model.towers
            loss_fn(first(twin.data.a.x[index]), second(twin.data.b.x[index]), index).backward()

        optimizer.step(closure)
        solver.step(index)
    torch.testing.assert_close(flat(twin), flat(solver.problem), rtol=0, atol=1e-9)


def test_the_loss_validates_within_the_batch_and_names_mistakes():
    problem = on_pairs("infonce", rows=Pairs(*(Rows(x) for x in torch.randn(2, 9, 5, dtype=torch.float64))))
    a, b = problem.model(problem.data.features(slice(None))).chunk(2, 1)
    loss_fn = ContrastiveLoss(4, temperature=0.3)
    torch.testing.assert_close(loss_fn.eval()(3 * a, b), symmetric_entropy(problem))
    assert not loss_fn.visited.any()
    assert loss_fn.train()(a[:1], b[:1], torch.tensor([0])).isfinite()
    for arguments, words in [
        ((a, b), "Indexed"),
        ((a, b[:, :2], torch.arange(9)), "one shape"),
        ((a, b, torch.arange(9)), "among the 4"),
    ]:
        with pytest.raises(SettingError, match=words):
            loss_fn(*arguments)


def test_an_answer_that_many_pairs_share_is_one_candidate():
    generator = torch.Generator().manual_seed(0)
    answers, kind = torch.randn(4, 6, generator=generator), torch.arange(60) % 6
    a, sides = answers[:, kind] + torch.randn(4, 60, generator=generator), torch.stack([torch.arange(60) + 6, kind], 1)
    places = ((a.T @ answers) > (a.T @ answers).gather(1, kind[:, None])).sum(1)
    assert retrieval.retrieval(a, answers[:, kind], sides, "recall", 2).tolist() == (places < 2).tolist()
    torch.testing.assert_close(
        retrieval.retrieval(a, answers[:, kind], sides, "ndcg", 6), 1 / (places + 2).double().log2()
    )

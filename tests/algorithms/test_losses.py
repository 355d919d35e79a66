import copy

import pandas as pd
import pytest
import torch
from loops import NAMES, Loop, call, make_loss, make_model
from torch.utils.data import DataLoader, Subset, TensorDataset
from toys import in_turn, make_rows

from msvr.algorithms import SettingError
from msvr.algorithms.losses import APLoss, AUCLoss, CoxLoss, GroupDROLoss, Indexed
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.rows import Rows

ALL = torch.arange(60)


def gradient(value, model):
    return torch.cat([part.flatten() for part in torch.autograd.grad(value, list(model.parameters()))])


@pytest.mark.parametrize("name", NAMES)
def test_on_all_rows_a_loss_is_the_studys_objective(name):
    loop = Loop(name, "sox")
    exact = loop.objective().exact_objective()
    expected = gradient(exact, loop.model)
    for training in (False, True):
        loop.loss_fn.train(training)
        value = loop.loss(ALL.flip(0))
        assert value.item() == pytest.approx(exact.item(), abs=1e-12)
        torch.testing.assert_close(gradient(value, loop.model), expected)


def uneven(name, tasks):
    """Rows on which a batch's own loss is clearly biased: a wide spread of outputs, rare labels, unequal groups."""
    rows = make_rows(80, tasks=tasks)
    group = torch.tensor([0] * 56 + [1] * 16 + [2] * 8)
    y = rows.y & (torch.arange(80)[:, None] % torch.tensor([1, 3][:tasks]) == 0)
    rows = Rows(rows.x, y, time=rows.time, event=rows.event, group=group)
    model = make_model(tasks)
    model[-1].weight.data *= 6
    options = {"auc": {"margin": 0.05}, "ap": {"margin": 0.3}, "pauc": {"temperature": 0.3}}.get(name, {})
    return rows, model, options


CASES = [(name, 1, True) for name in NAMES] + [(name, 2, False) for name in ("auc", "ap")]


@pytest.mark.parametrize(("name", "tasks", "oversampled"), CASES)
def test_the_mean_gradient_of_small_batches_is_exact_and_that_of_the_plain_loss_is_not(name, tasks, oversampled):
    rows, model, options = uneven(name, tasks)
    h = model(rows.x).detach().requires_grad_()  # the weights are held still, so gradients are summed at the outputs
    exact = gradient(OBJECTIVES[name].load()(model, rows, **options).double().exact_objective(), model)
    tracked = make_loss(name, rows, beta=0.01 if name in ("auc", "group-dro") else 0.04, order="before", **options)
    plain = make_loss(name, rows, **options).eval()
    favoured = {"cox": rows.event, "group-dro": rows.group == 2}.get(name, rows.y[:, 0])
    chances, generator = 1.0 + 2 * oversampled * favoured, torch.Generator().manual_seed(0)
    batches = torch.multinomial(chances, 6 * 2000, replacement=True, generator=generator).view(-1, 6)

    def error(loss_fn, warm_up, batches):
        total = torch.zeros_like(h)
        for number, index in enumerate(batches):
            value = call(name, loss_fn, h[index], rows, index)
            if number >= warm_up:
                total += torch.autograd.grad(value, h)[0] / (len(batches) - warm_up)
        return float((gradient((model(rows.x) * total).sum(), model) - exact).norm() / exact.norm())

    ours, theirs = error(tracked, 700, batches), error(plain, 0, batches[:300])
    assert ours < 0.1 < theirs
    assert 2 * ours < theirs


@pytest.mark.parametrize("name", NAMES)
def test_with_a_stock_optimiser_a_loss_trains_and_its_value_follows_f(name):
    loop = Loop(name, "sox")
    loop.loss_fn = make_loss(name, loop.rows)
    optimizer, first = torch.optim.Adam(loop.parameters(), lr=0.02), loop.loss_fn.eval() and loop.loss(ALL).item()
    loop.loss_fn.train()
    values = []
    for _ in range(200):
        optimizer.zero_grad()
        values.append(loop.loss(torch.randperm(60)[:24]))
        values[-1].backward()
        optimizer.step()
    loop.loss_fn.eval()
    assert loop.loss(ALL).item() < first - 0.1
    assert torch.stack(values[-20:]).mean().item() == pytest.approx(loop.loss(ALL).item(), abs=0.15)


@pytest.mark.parametrize("name", NAMES)
def test_validation_on_other_rows_moves_no_state(name):
    loop = Loop(name).run(range(3))
    before, other = loop.result(), make_rows(40, tasks=loop.rows.y.shape[1], seed=1)
    for index in (torch.arange(40), torch.tensor([3])):
        with torch.no_grad():
            assert call(name, loop.loss_fn, loop.model(other.x[index]), other, index).isfinite()
        loop.loss_fn.eval()
        call(name, loop.loss_fn, loop.model(other.x[index]), other, index).backward()
        loop.loss_fn.train()
    torch.testing.assert_close(loop.result(), before, rtol=0, atol=0)
    torch.testing.assert_close(loop.run(range(3, 6)).result(), Loop(name).run(range(6)).result(), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "method"), in_turn(NAMES, ["msvr-v2", "sox", "msvr-v1"]))
def test_one_row_and_no_positive_do_no_harm(name, method):
    loop = Loop(name, method, tasks=1)
    negatives = (~(loop.rows.event if name == "cox" else loop.rows.y[:, 0])).nonzero().flatten()
    start = loop.objective().evaluate("train")
    for t in range(25):
        for index in (negatives[:5], torch.tensor([t])):
            tracker = loop.loss_fn.u.clone()
            assert loop.step(index).isfinite()
            assert name == "group-dro" or torch.equal(loop.loss_fn.u, tracker)
        loop.run([2 * t, 2 * t + 1])
    assert loop.objective().evaluate("train") > max(start, 0.5)
    assert all(value.isfinite().all() for value in loop.result().values())


@pytest.mark.parametrize("name", ["ap", "pauc", "cox"])
def test_a_row_that_stands_twice_counts_once(name):
    once, twice = Loop(name), Loop(name)
    for first in (0, 10):
        once.step(ALL[first : first + 20])
        twice.step(torch.cat([ALL[first : first + 20], ALL[first : first + 7]]))
    torch.testing.assert_close(twice.result(), once.result())


def test_a_loss_that_never_gets_a_usable_batch_says_so():
    loss_fn = APLoss([1, 1, 0, 0])
    batch = torch.zeros(2, requires_grad=True), [1, 0], [0, 2]
    for _ in range(99):
        loss_fn(*batch)
    with pytest.raises(SettingError, match="needs two positive rows"):
        loss_fn(*batch)


def test_cox_uses_batches_without_a_censored_row_if_those_are_rare():
    loss_fn = CoxLoss(torch.arange(50.0), torch.arange(50) > 0)
    loss_fn(torch.zeros(4, requires_grad=True), [5, 6, 7, 8])
    assert loss_fn.visited.sum() == 4


def test_an_overflow_leaves_the_tracker_as_it_was():
    loop = Loop("cox", "sox").run(range(3))
    before = loop.loss_fn.u.clone()
    assert loop.loss_fn(torch.full((60,), torch.inf, requires_grad=True), ALL).isnan()
    assert torch.equal(loop.loss_fn.u, before)


def test_a_cast_or_a_copy_keeps_the_tracker_whole():
    loss_fn = Loop("pauc").run(range(3)).loss_fn
    low = copy.deepcopy(loss_fn).bfloat16()
    assert torch.equal(low.state_dict()["u"], loss_fn.u)
    assert low.u.dtype == torch.float64


def test_labels_come_as_people_keep_them():
    h, y = torch.randn(9, 3, requires_grad=True), torch.arange(9) % 3
    hot = torch.nn.functional.one_hot(y)
    assert (
        AUCLoss(y.tolist())(h, y) == AUCLoss(hot.bool())(h, hot.float()) == AUCLoss(2 * hot - 1)((h, None), 2 * hot - 1)
    )
    assert AUCLoss(hot[:, 0])(h[:, :1], hot[:, 0]) == AUCLoss(hot[:, :1])(h[:, 0], hot[:, :1])
    assert GroupDROLoss([30, 10, 20] * 3)(h[:, 0], 10 * y + 10) == GroupDROLoss(y)(h[:, 0], y)
    assert AUCLoss(list(hot))(h, y) == AUCLoss(pd.DataFrame(hot.numpy()).astype({0: bool}))(h, y) == AUCLoss(y)(h, y)
    for times in ([1.7e9 + k for k in range(3)], pd.to_timedelta([1, 2, 3], unit="D")):
        assert CoxLoss(times, [1, 1, 1]).objective.at_risk.tolist() == [3, 2, 1]
    with pytest.raises(SettingError, match="raw output"):
        AUCLoss(y)(h.sigmoid(), y)


H = torch.zeros(4, requires_grad=True)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: AUCLoss([1, 2, 1, 2]), "labels must be 0 and 1"),
        (lambda: AUCLoss([0.0, 1.0, float("nan")]), "labels must be 0 and 1"),
        (lambda: AUCLoss([1, 1]), "only one class"),
        (lambda: AUCLoss([0, 1], beta=2), "beta must be"),
        (lambda: AUCLoss([0, 1])(H.view(2, 2), [0, 1]), r"must have shape \(rows, 1\)"),
        (lambda: AUCLoss([0, 1])(H, [0, 1]), "labels have shape"),
        (lambda: AUCLoss([0, 1])(H, [0.05, 0.95, 0.05, 0.95]), "this batch has"),
        (lambda: AUCLoss([0, 1])(H, [0, 1, -100, 0]), "this batch has"),
        (lambda: AUCLoss([0, 1, 2])(torch.zeros(2, 3), [0, 3]), "this batch has"),
        (lambda: AUCLoss(pd.Series(["yes", "no"])), "needs numbers"),
        (lambda: GroupDROLoss([0, 1])(H + 60, [0, 0, 1, 1]), "raise temperature"),
        (lambda: APLoss([1, 1, 0, 0])(H, [1, 1, 0, 0]), "wrap the dataset in Indexed"),
        (lambda: APLoss([1, 1, 0, 0])(H, [1, 1, 0, 0], [0, 1, 2, 4]), "among the 4 rows"),
        (lambda: APLoss([1, 1, 0, 0])(H, [1, 1, 0, 0], [3, 2, 1, 0]), "labels differ from the training labels"),
        (lambda: CoxLoss([0, 1], [3.5, 2.0]), "events of 0 or 1"),
        (lambda: GroupDROLoss([0, 1])(H.mean(), [0]), 'reduction="none"'),
        (lambda: GroupDROLoss([0, 2])(H, [0, 1, 2, 2]), "group 1 is not among"),
        (lambda: Indexed(iter([])), "a length and positions"),
    ],
)
def test_a_mistake_is_named(use, message):
    with pytest.raises(SettingError, match=message):
        use()


def test_indexed_appends_the_position_in_the_dataset_that_it_wraps():
    subset = Subset(TensorDataset(torch.arange(10), -torch.arange(10)), [7, 3, 5])
    (batch,) = DataLoader(Indexed(subset), batch_size=3)
    assert [column.tolist() for column in batch] == [[7, 3, 5], [-7, -3, -5], [0, 1, 2]]
    assert (Indexed([{"x": 4}])[0], Indexed(["text"])[0]) == ({"x": 4, "index": 0}, ("text", 0))

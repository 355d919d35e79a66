"""What a loss holds: its order, its options, its device, and values that come from NumPy or torch."""

import copy
import io
from collections import UserList

import numpy as np
import pandas as pd
import pytest
import torch
from loops import NAMES, Loop, make_loop, make_loss
from pretend_gpu import GPU, pretend_gpu
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from toys import make_rows

from msvr.algorithms import SettingError
from msvr.algorithms.losses import APLoss, ContrastiveLoss, CoxLoss, GroupDROLoss, Indexed, PartialAUCLoss
from msvr.algorithms.metrics import roc_auc
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.optim import MSVR

ALL = torch.arange(60)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("jump", [100, 1e4])
@pytest.mark.parametrize(("order", "bound"), [(None, 3), ("before", 2e6)])
def test_a_score_that_jumps_leaves_coxs_gradient_bounded(jump, order, bound):
    rows = make_rows(tasks=1)
    loss_fn, h = CoxLoss(rows.time, rows.event, order=order), torch.zeros(60, requires_grad=True)
    loss_fn(h, ALL)
    loss = loss_fn(h + jump * (rows.time.argmax() == ALL), ALL)
    loss.backward()
    assert loss.isfinite()
    assert 1 < h.grad.max() < bound


@pytest.mark.parametrize("order", [None, "before"])
def test_partial_auc_at_a_low_temperature_stays_finite_and_by_default_learns(order):
    torch.manual_seed(0)
    x = torch.randn(600, 8)
    y, model = x[:, 0] + 0.5 * torch.randn(600) > 1, nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
    loss_fn = PartialAUCLoss(y, temperature=0.03, order=order)
    optimizer = MSVR(model.parameters(), loss_fn, lr=0.01)
    for index in torch.randint(600, (80, 32)):
        optimizer.step(lambda index=index: loss_fn(model(x[index]), y[index], index).backward())
    assert all(state["h"].isfinite().all() for state in optimizer.state.values())
    assert order or roc_auc(model(x).T, y[None]) > 0.92


@pytest.mark.parametrize("name", ["pauc", "cox"])
@pytest.mark.parametrize("order", ["before", None])
def test_a_loss_with_a_stock_optimiser_goes_on_in_the_order_of_its_state(name, order):
    loops = Loop(name), Loop(name)
    loops[0].loss_fn, loops[1].loss_fn = make_loss(name, loops[0].rows, order=order), make_loss(name, loops[0].rows)
    loops[0].loss(ALL[:30])
    loops[1].loss_fn.load_state_dict(dict(loops[0].loss_fn.state_dict()))
    assert loops[1].loss_fn.order == (order or "each")
    same(*(torch.autograd.grad(loop.loss(ALL[10:]), loop.model[0].weight) for loop in loops))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("auc", "margin", 0.3),
        ("ap", "margin", np.float32(0.5)),
        ("ap", "beta", 0.9),
        ("cox", "order", "before"),
        ("pauc", "temperature", torch.tensor(0.25)),
        ("group-dro", "divergence", "cvar"),
        ("group-dro", "temperature", 0.5),
    ],
)
def test_setting_an_option_equals_building_with_it(name, option, value):
    results = []
    for way in ("built", "set", "neither"):
        loop = Loop(name)
        loop.loss_fn = make_loss(name, loop.rows, **{option: value} if way == "built" else {})
        if way == "set":
            setattr(loop.loss_fn, option, value)
            assert getattr(loop.loss_fn, option) == value
        total = loop.loss(ALL[:40]) + loop.loss(ALL[20:]) + loop.loss(ALL[::2])
        total = total + (loop.loss_fn.eval() and loop.loss(ALL))
        results.append(torch.autograd.grad(total, loop.model[0].weight)[0])
    same(results[0], results[1])
    assert not torch.equal(results[0], results[2])


@pytest.mark.parametrize(
    ("make", "name", "value", "message"),
    [
        (lambda: PartialAUCLoss([0, 1]), "temperature", 1e-4, "raise the temperature"),
        (lambda: ContrastiveLoss(4), "temperature", torch.nn.Parameter(torch.tensor(0.1)), "must be a number"),
        (lambda: ContrastiveLoss(4), "sides", None, "build another loss"),
        (lambda: APLoss([0, 1]), "temperature", 1, "only margin, beta, order"),
        (lambda: APLoss([0, 1]), "beta", 2, "beta must be"),
        (lambda: Loop("ap").loss_fn, "beta", 0.3, "taken over"),
    ],
)
def test_what_cannot_be_set_is_refused(make, name, value, message):
    with pytest.raises(SettingError, match=message):
        setattr(make(), name, value)


@pytest.mark.parametrize("name", [*NAMES, "contrastive"])
def test_weight_averaging_leaves_a_loss_whole(name):
    loop = make_loop(name, "sox", {}).run(range(2))
    before, average = loop.result(), AveragedModel(loop.loss_fn, None, None, get_ema_multi_avg_fn(0.9), True)
    for _ in range(3):
        average.update_parameters(loop.loss_fn)
    loop.loss_fn = average.module
    same(loop.result(), before)
    assert loop.loss(ALL) == make_loop(name, "sox", {}).run(range(2)).loss(ALL)


@pytest.mark.parametrize("method", ["stock", "msvr-v2"])
@pytest.mark.parametrize("name", ["auc", "cox"])
def test_a_loss_left_on_the_cpu_resumes_and_validates_first(name, method):
    def begin():
        loop = Loop(name, "msvr-v2" if method == "msvr-v2" else "sox")
        if method == "stock":
            loop.optimizer = torch.optim.Adam(loop.parameters())
        return loop

    whole = begin().run(range(2))
    saved = copy.deepcopy(whole.state())
    with pretend_gpu():
        loop = begin()
        loop.model.to(GPU), loop.rows.to(GPU)
        loop.load(saved)
        if method == "stock":
            with torch.inference_mode():
                loop.loss(ALL.to(GPU))
        for _ in range(2):
            loop.step(ALL.to(GPU))
        assert loop.loss_fn.u.is_cuda
    whole.step(ALL), whole.step(ALL)
    torch.testing.assert_close(loop.result(), whole.result())


@pytest.mark.parametrize("name", [*NAMES, "contrastive"])
def test_for_a_device_without_float64_a_loss_computes_on_the_cpu(name):
    def train(device):
        torch.manual_seed(0)
        rows = make_rows(tasks=1, dtype=torch.float32)
        loss_fn = ContrastiveLoss(60) if name == "contrastive" else make_loss(name, rows).float()
        model = nn.Linear(5, 4 if name == "contrastive" else 1)
        nn.ModuleList([model, loss_fn]).to(device)  # as Lightning does
        x, index, values = rows.x.to(device), ALL.to(device), []
        given = {"cox": [index], "group-dro": [rows.group.to(device)]}.get(name, [rows.y.double().numpy(), index])
        for training in (True, True, False):
            h = model(x)
            values.append(loss_fn.train(training)(h, *([h.flip(1), index] if name == "contrastive" else given)))
            assert values[-1].device == h.device
        return [value.cpu() for value in values], loss_fn.u

    expected = train("cpu")
    with pretend_gpu(has_float64=False):
        found = train(GPU)
    same(found, expected)


@pytest.mark.parametrize("name", ["auc", "cox"])
def test_the_optimisers_state_resumes_its_loss(name):
    whole = Loop(name).run(range(3))
    state = copy.deepcopy({part: saved for part, saved in whole.state().items() if part != "loss_fn"})
    same(Loop(name).load(state).run(range(3, 6)).result(), whole.run(range(3, 6)).result())


@pytest.mark.parametrize("name", [*NAMES, "contrastive"])
def test_a_loss_takes_the_order_that_a_study_would(name):
    entry = OBJECTIVES[name]
    assert make_loop(name, "sox", {}).loss_fn.order == (entry.order or entry.load().default_order)


@pytest.mark.parametrize(
    "kind",
    [
        lambda ids: list(torch.tensor(ids)),
        lambda ids: list(torch.tensor(ids)[:, None].expand(-1, 2)),
        lambda ids: list(np.array(ids)),
        lambda ids: np.array(ids)[:, None],
        lambda ids: [torch.tensor(ids[0]), *ids[1:]],
    ],
)
def test_sides_are_compared_by_value(kind):
    sides = [5, 5, 7, 8], [1, 2, 3, 3]
    loss_fn = ContrastiveLoss(torch.tensor(4), sides=[kind(side) for side in sides])
    same(loss_fn.objective.data.sides, ContrastiveLoss(4, sides=sides).objective.data.sides)


@pytest.mark.parametrize(
    "kind",
    [
        UserList,
        lambda ids: np.array(ids, "uint32"),
        lambda ids: np.array(ids, ">i4"),
        lambda ids: np.array(ids, float),
        lambda ids: pd.Series(ids, dtype=object),
        lambda ids: torch.tensor(ids, dtype=torch.uint16),
        lambda ids: [np.int8(ids[0]), torch.tensor(ids[1]), *ids[2:]],
    ],
)
def test_whole_numbers_may_be_of_any_type(kind):
    h, y, index = torch.arange(4.0, requires_grad=True), [1, 0, 1, 0], [0, 1, 2, 3]
    assert APLoss(kind(y))(h, kind(y), kind(index)) == APLoss(y)(h, y, index)
    assert GroupDROLoss(kind(y))(h, kind(y)) == GroupDROLoss(y)(h, y)
    assert Indexed({1: "row"})[torch.tensor(1)] == ("row", 1)


@pytest.mark.parametrize("kind", [np.float32, np.float64, torch.tensor])
def test_the_optimisers_settings_may_come_from_numpy_or_torch(kind):
    numbers = {"lr": 0.03125, "alpha": 0.25, "weight_decay": 0.125, "beta": 0.5, "clip": 0.5}
    given = {name: kind(value) for name, value in numbers.items()}
    loop = Loop("ap", np.str_("msvr-v2"), update="adam", rule="cosine", steps=np.int64(4), **given).run(range(3))
    same(loop.result(), Loop("ap", update="adam", rule="cosine", steps=4, **numbers).run(range(3)).result())
    loop.optimizer.add_param_group({"params": torch.zeros(1), "lr": kind(0.5), "alpha": kind(0.5)})
    torch.save(loop.state(), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True)["optimizer"]["param_groups"][1]["momentum"] == 0.5

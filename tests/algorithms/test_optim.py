import copy
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import torch
from loops import NAMES, Loop, call, make_model, noisy
from torch import nn
from torch.optim import lr_scheduler
from toys import flat, in_turn, make_rows

from msvr.algorithms import Problem, SettingError, Solver
from msvr.algorithms.losses import AUCLoss
from msvr.algorithms.optim import MSVR
from msvr.algorithms.settings import CHOICES

METHODS = ("bsgd", "sox", "msvr-v1", "msvr-v2", "variant-v2")


class OnLoaderBatches(Problem):
    """The loop's model and loss as a problem for `Solver`. A batch is the rows' positions."""

    def __init__(self, loop):
        super().__init__()
        self.loop, self.objective, self.model = loop, loop.loss_fn.objective, loop.model
        self.num_blocks = self.objective.num_blocks
        self.outer = self.objective.outer

    def project(self, blocks, u):
        return self.objective.project(blocks, u)

    def estimate(self, index):
        loop, found = self.loop, []
        loop.loss_fn.compute = lambda *batch: found.append(loop.loss_fn.estimate(*batch))
        with torch.enable_grad():
            loop.loss(index)
        return found[0]

    def inner(self, blocks, batch):
        return self.estimate(batch).g


def even_batches(name, rows):
    """Each has the same number of blocks, as `Solver` needs."""
    kind = {"cox": rows.event, "group-dro": rows.group}.get(name, rows.y[:, 0]).long()
    classes = [(kind == value).nonzero().flatten() for value in kind.unique()]
    return [torch.cat([each[torch.randperm(len(each))[:4]] for each in classes]) for _ in range(20)]


def assert_follows_solver(name, method, **settings):
    settings = {"lr": 0.02, "alpha": 0.3, "beta": 0.2, "gamma_scale": 0.01, "steps": 20} | settings
    settings = {"order": "before", "guards": False} | settings
    ours, problem = Loop(name, method, tasks=1, **settings), OnLoaderBatches(Loop(name, tasks=1))
    batches = even_batches(name, ours.rows)
    size = len(problem.estimate(batches[0]).blocks)
    solver = Solver(problem, method, start="lazy", blocks_per_step=size, **{"update": "adamw"} | settings)
    for index in batches:
        ours.step(index)
        solver.step(problem.estimate(index).blocks, index)
        weights = torch.cat([p.detach().flatten() for p in ours.parameters()])
        # Under Cox's the last bias has no gradient, so Adam moves it by the rounding error over its epsilon.
        torch.testing.assert_close(weights, flat(problem), atol=1e-7 if name == "cox" else 1e-9, rtol=0)
    assert not torch.allclose(flat(problem.model), flat(make_model(1)), atol=1e-3)


@pytest.mark.parametrize(("case", "name"), in_turn(list(product(CHOICES["order"], METHODS)), (*NAMES, "ap")), ids=str)
def test_it_follows_the_solver(case, name):
    order, method = case
    # In the order after, a correction is steady only at a large α.
    assert_follows_solver(name, method, order=order, alpha=0.3 if order == "before" else 0.9)


@pytest.mark.parametrize(("update", "rule"), in_turn(CHOICES["update"], ["anneal", "theorem", "stagewise"]))
def test_it_follows_the_solver_under_every_update_and_our_rules(update, rule):
    assert_follows_solver("ap", "msvr-v2", update=update, rule=rule, warmup=0.2, weight_decay=0.1, clip=0.05)


def test_with_all_rows_in_a_batch_it_follows_a_solver_on_the_studys_objective():
    ours, theirs = Loop("auc", beta=0.3, guards=False), Loop("auc").objective()
    solver = Solver(theirs, "msvr-v2", update="adamw", start="lazy", lr=0.02, beta=0.3, blocks_per_step=2)
    for _ in range(20):
        ours.step(torch.arange(60))
        solver.step(*next(theirs.full_pass()))
    torch.testing.assert_close(flat(ours.model), flat(theirs.model), atol=1e-9, rtol=0)


@pytest.mark.parametrize("scheduler", ["none", "step", "one-cycle"])
def test_adamw_under_bsgd_is_torchs_with_groups_and_schedulers(scheduler):
    rows, results = make_rows(tasks=2), []
    for ours in (True, False):
        model, loss_fn = make_model(2), AUCLoss(rows.y, beta=1, order="after").double()
        groups = [{"params": model.parameters(), "weight_decay": 0.1}, {"params": loss_fn.parameters(), "lr": 0.05}]
        optimizer = MSVR(groups, loss_fn, "bsgd", lr=0.01) if ours else torch.optim.AdamW(groups, 0.01, weight_decay=0)
        schedule = {
            "none": lambda o: lr_scheduler.ConstantLR(o, factor=1),
            "step": lambda o: lr_scheduler.StepLR(o, 5),
            "one-cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.1, 30, base_momentum=0.8, max_momentum=0.8),
        }[scheduler](optimizer)
        for _ in range(30):
            optimizer.zero_grad()
            call("auc", loss_fn, model(rows.x[index := torch.randperm(60)[:16]]), rows, index).backward()
            optimizer.step()
            schedule.step()
        results.append(torch.cat([flat(model), flat(loss_fn)]))
    torch.testing.assert_close(*results, atol=1e-9, rtol=0)


def test_saving_in_mid_run_and_going_on_in_a_new_process_changes_nothing(tmp_path):
    cases = in_turn(NAMES, ["variant-v2", "msvr-v2", "sox"])
    torch.save({case: noisy(*case).run(range(5)).state() for case in cases}, tmp_path / "half.pt")
    program = (
        "import sys, torch; from loops import noisy; saved = torch.load(sys.argv[1], weights_only=True)\n"
        "torch.save({k: noisy(*k).load(v).run(range(5, 12)).result() for k, v in saved.items()}, sys.argv[2])"
    )
    files = tmp_path / "half.pt", tmp_path / "end.pt"
    subprocess.run([sys.executable, "-c", program, *files], cwd=Path(__file__).parents[1] / "support", check=True)
    whole = {case: noisy(*case).run(range(12)).result() for case in cases}
    torch.testing.assert_close(torch.load(files[1]), whole, rtol=0, atol=0)


@pytest.mark.parametrize("method", ["msvr-v1", "msvr-v2"])
def test_both_calls_see_one_mask_and_input_and_statistics_move_once(method):
    loop, seen = noisy("auc", method), []
    loop.model[2].register_forward_hook(lambda _, given, out: seen.append(out == 0))
    loop.run(range(3))
    assert torch.equal(seen[-1], seen[-2])
    assert not torch.equal(seen[-1], seen[-3])
    assert loop.model[1].num_batches_tracked == 3

    results = []
    for scale in (lambda _, given: given[0].mul_(2), lambda _, given: given[0] * 2):
        loop = Loop("auc", method)
        loop.model[0].register_forward_pre_hook(scale)
        for _ in range(3):
            x = loop.rows.x.clone()
            loop.optimizer.step(lambda x=x, loop=loop: loop.loss_fn(loop.model(x), loop.rows.y).backward())
        results.append(loop.result())
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_under_autocast_the_two_calls_see_their_own_weights():
    loop, outputs = Loop("auc"), []
    loop.model.float(), loop.rows.float()
    loop.model.register_forward_hook(lambda _, given, out: outputs.append(out.detach()))
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(3):
            loop.step(torch.arange(60))
    assert outputs[-1].dtype == torch.bfloat16
    assert not torch.equal(outputs[-1], outputs[-2])
    assert torch.equal(outputs[-2], outputs[-3])


def test_a_layer_may_be_frozen_and_unfrozen():
    loop = Loop("auc")
    layer = loop.model[0]
    for trains in (False, True, False, True):
        layer.requires_grad_(trains)
        before = layer.weight.clone()
        loop.run(range(2))
        assert torch.equal(layer.weight, before) != trains


def test_without_a_loss_it_trains_a_plain_mean_and_can_be_copied():
    rows, model = make_rows(), make_model(1)
    model, optimizer = copy.deepcopy((model, MSVR(model.parameters(), lr=0.05)))

    def closure():
        loss = (model(rows.x) - rows.x[:, :1]).square().mean()
        loss.backward()
        return loss.item()

    assert [optimizer.step(closure) for _ in range(100)][-1] < 0.05


def test_sox_works_with_a_scaler_and_accumulated_gradients():
    results = []
    for enabled in (False, True):
        loop, scaler = Loop("ap", "sox", update="plain"), torch.amp.GradScaler("cpu", enabled=enabled)
        loop.model.float(), loop.rows.float()
        for _ in range(3):
            loop.optimizer.zero_grad()
            for index in torch.arange(60).split(20):
                scaler.scale(loop.loss(index) / 3).backward()
            scaler.step(loop.optimizer)
            scaler.update()
        results.append(loop.result())
    torch.testing.assert_close(*results)
    assert loop.loss_fn.batches == 9


@pytest.mark.parametrize("method", ["msvr-v1", "msvr-v2"])
def test_a_compiled_model_trains_as_the_eager_one_does(method):
    eager, compiled = (Loop("auc", method, [nn.BatchNorm1d(6)]) for _ in range(2))
    compiled.model.compile(backend="eager")
    torch.testing.assert_close(compiled.run(range(3)).result(), eager.run(range(3)).result())


def test_a_lazy_layer_and_a_loss_that_is_changed_in_place_work():
    rows, model, loss_fn = make_rows(tasks=1), nn.LazyLinear(1, dtype=torch.float64), AUCLoss(make_rows(tasks=1).y)
    optimizer = MSVR([*model.parameters(), *loss_fn.parameters()], loss_fn, "msvr-v1", lr=torch.tensor(0.05))
    for _ in range(50):
        optimizer.step(lambda: loss_fn(model(rows.x), rows.y).div_(2).backward())
    assert model.weight[0].argmax() == 0
    MSVR(loss_fn.parameters(), loss_fn)
    with pytest.raises(SettingError, match="taken over this loss"):
        optimizer.step()


def stray_backward(loop, index):
    loop.loss(index).backward()
    loop.step(index)


@pytest.mark.parametrize("method", ["msvr-v1", "msvr-v2"])
@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda loop, index: loop.optimizer.step(), r"needs optimizer.step\(closure\); or use method sox"),
        (stray_backward, "gradients are accumulated"),
        (lambda loop, index: loop.optimizer.step(lambda: (65536 * loop.loss(index)).backward()), "GradScaler"),
        (lambda loop, index: loop.optimizer.step(lambda: [loop.loss(index), loop.loss(index)]), "one call of the loss"),
        (
            lambda loop, index: loop.optimizer.step(partial(next, map(loop.loss, (index, index + 30)))),
            "must use one batch",
        ),
        (lambda loop, index: (loop.loss_fn.eval(), loop.step(index)), r"loss_fn.train\(\)"),
    ],
)
def test_what_would_be_silently_wrong_is_refused_and_leaves_the_weights(method, use, message):
    loop = Loop("ap", method).run(range(3))
    before = flat(loop.model)
    with pytest.raises(SettingError, match=message):
        use(loop, torch.arange(30))
    assert torch.equal(flat(loop.model), before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Loop("auc", "msvr-v3"), "use method msvr-v2 here, or msvr.algorithms.Solver"),
        (lambda: Loop("auc", rule="cosine"), "give steps"),
        (lambda: Loop("auc", warmup=0.1), "warmup needs the run's length"),
        (lambda: Loop("auc", gama=1), "did you mean 'gamma'"),
        (lambda: MSVR(make_model(1).parameters(), AUCLoss([0, 1])), r"\*loss_fn.parameters\(\)"),
        (lambda: MSVR(make_model(1).parameters(), nn.MSELoss()), "not MSELoss"),
        (lambda: MSVR([{"params": make_model(1).parameters(), "beta": 0.5}]), "give beta to MSVR itself"),
        (lambda: MSVR([{"params": make_model(1).parameters(), "lr": -1}]), "lr must be"),
        (lambda: MSVR([{"params": make_model(1).parameters(), "betas": (0.9, 0.99)}]), "has no betas"),
        (lambda: Loop("auc").load(Loop("auc", "sox").state()), "saved with method 'sox'"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(SettingError, match=message):
        make()

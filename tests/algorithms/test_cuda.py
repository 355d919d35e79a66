"""These need a GPU, and beside it only torch and pytest."""

import means
import pytest
import torch
from loops import NAMES, Loop, make_loop
from torch import nn
from toys import EVERY_FORM, Sliced, make_objective, make_rows, run

from msvr.algorithms import Pack, Settings
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.monitor import measure
from msvr.algorithms.optim import MSVR

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def pack_on(problem, members=2, **settings):
    shape = {"method": "msvr-v3", "blocks_per_step": 2, "samples_per_block": 8, "gamma_scale": 0.1, "update": "adam"}
    return Pack(problem, [Settings(**shape | settings, lr=1e-3 * (1 + k)) for k in range(members)])


def images(**options):
    rows = make_rows(shape=(1, 8, 8), dtype=torch.float32)
    return make_objective("auc", lambda *size: cnn(*size, **options), rows, torch.float32)


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("form", EVERY_FORM)
def test_the_gpu_gives_the_numbers_of_the_cpu(form, members):
    cpu, gpu = (run(pack_on(make_objective(form).to(device), members), 10) for device in ("cpu", "cuda"))
    assert {tensor.device.type for tensor in vars(gpu.state).values()} == {"cuda"}
    torch.testing.assert_close(gpu.state.w.cpu(), cpu.state.w, rtol=1e-6, atol=1e-8)
    assert measure(gpu)[0] == pytest.approx(measure(cpu)[0], rel=1e-5)


@pytest.mark.parametrize("form", EVERY_FORM)
def test_a_step_does_not_wait_for_the_gpu(form):
    pack = run(pack_on(make_objective(form).cuda(), snapshot_every=1000), 1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert run(pack, 130).t == 131
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_convolutions_keep_full_precision_under_a_correction():
    cpu, gpu = (run(pack_on(images().to(device), 1, update="plain"), 5) for device in ("cpu", "cuda"))
    torch.testing.assert_close(gpu.state.u.cpu(), cpu.state.u, rtol=0, atol=1e-5)


def test_all_points_see_one_dropout_mask():
    pack = pack_on(images(dropout=0.5, batch_norm=True).cuda(), 1)
    outputs = []
    pack.problem.model[-2].register_forward_hook(lambda _, given, out: outputs.append(out == 0))
    run(pack, 1)
    assert torch.equal(outputs[-1], outputs[-2])
    assert torch.equal(outputs[-1], outputs[-3])


def test_a_state_moves_between_devices():
    gpu, cpu = run(pack_on(make_objective("auc").cuda()), 5), pack_on(make_objective("auc"))
    cpu.load_state_dict(gpu.state_dict())
    torch.testing.assert_close(run(cpu, 5).state.w, run(gpu, 5).state.w.cpu(), rtol=1e-6, atol=1e-8)


def test_bf16_stays_near_float32():
    full, low = (run(pack_on(images().cuda(), method="sox", precision=p), 5) for p in ("full", "bf16"))
    assert 0 < (full.state.u - low.state.u).abs().max() < 0.05


@pytest.mark.filterwarnings("error::msvr.algorithms.errors.NotCompiled")
@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize(("form", "members"), [("auc", 1), ("ap", 3), ("contrastive", 1)])
def test_a_compiled_step_gives_the_eager_numbers_and_resumes(form, members, cuda_graph):
    whole, half, resumed = (
        pack_on(make_objective(form).cuda(), members, compile=True, cuda_graph=cuda_graph) for _ in range(3)
    )
    eager = run(pack_on(make_objective(form).cuda(), members), 20)
    resumed.load_state_dict(run(half, 10).state_dict())
    for pack in (run(whole, 20), run(resumed, 10)):
        torch.testing.assert_close(vars(pack.state), vars(eager.state), rtol=1e-9, atol=1e-11)


def with_dropout(dtype=torch.float64):
    return make_objective("auc", lambda *size: mlp(*size, hidden=[64], dropout=0.3), dtype=dtype)


def with_dropout_layer():
    return make_objective("auc", lambda _, tasks: nn.Sequential(nn.Linear(5, 64), nn.Dropout(), nn.Linear(64, tasks)))


@pytest.mark.filterwarnings("error::msvr.algorithms.errors.NotCompiled")
@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize(("make", "members"), [(with_dropout, 3), (with_dropout_layer, 1), (Sliced, 1)])
def test_a_compiled_step_sees_the_eager_masks_and_sliced_batches(make, members, cuda_graph):
    compiled = run(pack_on(make().cuda(), members, method="msvr-v2", compile=True, cuda_graph=cuda_graph), 20)
    eager = run(pack_on(make().cuda(), members, method="msvr-v2"), 20)
    torch.testing.assert_close(vars(compiled.state), vars(eager.state), rtol=1e-9, atol=1e-11)


@pytest.mark.filterwarnings("error::msvr.algorithms.errors.NotCompiled")
@pytest.mark.parametrize(("method", "precision"), [("sox", "full"), ("msvr-v2", "full"), ("sox", "bf16")])
def test_rounding_does_not_keep_a_convolutional_step_eager(method, precision):
    problem = images(dropout=0.2, batch_norm=True).cuda()
    pack = pack_on(problem, 1, method=method, precision=precision, update="adamw", compile=True, cuda_graph=True)
    assert run(pack, 10).compiled.in_use


def test_a_member_of_a_pack_sees_the_dropout_masks_of_a_lone_run():
    pack, lone = (run(pack_on(with_dropout().cuda(), members), 10) for members in (3, 1))
    torch.testing.assert_close(pack.state.w[:1], lone.state.w, rtol=1e-9, atol=1e-11)


def test_under_vmap_dropout_draws_other_masks():
    """So whether a model can be packed must be tried on the device that will train it."""
    for device, agrees in (("cpu", True), ("cuda", False)):
        pack, lone = (run(pack_on(with_dropout_layer().to(device), members), 10) for members in (3, 1))
        assert torch.allclose(pack.state.w[:1], lone.state.w, rtol=1e-9, atol=1e-11) == agrees


@pytest.mark.parametrize("name", [*NAMES, "contrastive"])
def test_an_own_loop_moves_to_the_gpu_with_the_numbers_of_the_cpu(name):
    cpu, gpu = (make_loop(name, "msvr-v2", {"lr": 0.002}) for _ in range(2))
    gpu.model.cuda()
    if name == "contrastive":
        gpu.x = gpu.x.cuda()
    else:
        gpu.rows.cuda()
    gpu.load(cpu.run(range(3)).state()).run(range(3, 8))
    assert gpu.loss_fn.u.is_cuda
    torch.testing.assert_close(gpu.result(), cpu.run(range(3, 8)).result(), rtol=1e-6, atol=1e-6, check_device=False)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_both_calls_of_a_closure_see_one_mask_of_cudnn(layer):
    loop, outputs = Loop("auc"), []
    model = layer(5, 2, num_layers=2, dropout=0.5).cuda()
    x, y = loop.rows.x.float().cuda()[None], loop.rows.y
    optimizer = MSVR([*model.parameters(), *loop.loss_fn.parameters()], loop.loss_fn, lr=1e-20)

    def closure():
        outputs.append(model(x)[0][0])
        loop.loss_fn(outputs[-1], y).backward()

    for _ in range(3):
        optimizer.step(closure)
    assert torch.equal(outputs[-1], outputs[-2])
    assert not torch.equal(outputs[-1], outputs[-3])


@pytest.mark.parametrize("kind", means.OPTIMIZERS)
def test_tracked_means_follow_their_values_to_the_device(kind):
    matcher = means.Matcher().cuda()
    optimizer = means.OPTIMIZERS[kind](matcher)
    for t in range(8):
        means.step(matcher, optimizer, means.noise(t).cuda())
    torch.testing.assert_close(matcher.state_dict(), means.trained(kind)[0].state_dict(), check_device=False)

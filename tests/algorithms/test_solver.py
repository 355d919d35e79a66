import io
from collections import UserDict, UserList

import pytest
import torch
from torch import nn
from toys import VECTORS, ScriptedToy, Toy, flat, in_turn, make_objective, make_rows, run

from msvr.algorithms import Problem, SettingError, Settings, Solver
from msvr.algorithms.engine.precision import without_tf32
from msvr.algorithms.models import model_options
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.models.images import Augment
from msvr.algorithms.models.pretrained import freeze
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.optim import MSVR
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.settings import CHOICES

SMALL = {"lr": 0.05, "alpha": 0.3, "beta": 0.2, "blocks_per_step": 2, "samples_per_block": 4}


def noisy_network():
    """BatchNorm, dropout and augmentation at once."""

    def model(shape, outputs):
        return cnn(shape, outputs, channels=[3], dropout=0.3, batch_norm=True)

    return make_objective("auc", model, make_rows(shape=(1, 8, 8)), augment=Augment())


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: "-".join(map(str, case["settings"].values())))
def test_matches_the_reference_vectors(case):
    problem = ScriptedToy()
    solver = Solver(problem, blocks_per_step=2, samples_per_block=2, **case["settings"])
    for draw, expected in zip(VECTORS["draws"], case["w"], strict=True):
        solver.step(torch.tensor([block for block, _ in draw]), torch.tensor([items for _, items in draw]))
        assert problem.w.tolist() == pytest.approx(expected, abs=1e-9, rel=0)
    assert (solver.u - torch.tensor(case["u"], dtype=torch.float64)).abs().max() < 1e-9
    assert solver.z.tolist() == pytest.approx(case["z"], abs=1e-9, rel=0)


@pytest.mark.parametrize(("method", "update"), in_turn(METHODS, CHOICES["update"]))
def test_save_load_and_go_on_equals_an_unbroken_run(method, update):
    settings = SMALL | {"update": update, "rule": "theorem", "steps": 12, "snapshot_every": 4, "iterate": "random"}
    whole = run(Solver(noisy_network(), method, seed=3, **settings), 12)
    file = io.BytesIO()
    torch.save(run(Solver(noisy_network(), method, seed=3, **settings), 5).state_dict(), file)
    resumed = Solver(noisy_network(), method, seed=99, **settings)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    run(resumed, 7)
    for name, tensor in whole.problem.state_dict().items():
        assert torch.equal(resumed.problem.state_dict()[name], tensor), name
    assert torch.equal(resumed.u, whole.u)
    assert torch.equal(resumed.z, whole.z)
    assert (resumed.samples, resumed.passes) == (whole.samples, whole.passes)


def test_a_state_of_another_method_is_refused():
    with pytest.raises(SettingError, match="method 'sox'"):
        Solver(Toy(), "msvr-v2", **SMALL).load_state_dict(Solver(Toy(), "sox", **SMALL).state_dict())


def test_a_seed_repeats_a_run_and_another_changes_it():
    first, again, other = (flat(run(Solver(noisy_network(), seed=seed, **SMALL), 5).problem) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_steps_and_measurements_leave_each_other_and_the_global_stream_alone():
    plain, watched = Solver(noisy_network(), "msvr-v3", **SMALL), Solver(noisy_network(), "msvr-v3", **SMALL)
    before = torch.get_rng_state()
    for _ in range(4):
        plain.step()
        watched.step()
        measure(watched)
    assert torch.equal(torch.get_rng_state(), before)
    for name, tensor in plain.problem.state_dict().items():
        assert torch.equal(watched.problem.state_dict()[name], tensor), name


@pytest.mark.parametrize("correction", CHOICES["correction"])
def test_all_points_see_one_mask_and_statistics_move_once_a_step(correction):
    problem = noisy_network()
    masks = []
    problem.model[-2].register_forward_hook(lambda _, given, out: masks.append((out == 0) & (given[0] != 0)))
    images = []
    problem.augment.register_forward_hook(lambda _, given, out: images.append(out))
    solver = run(Solver(problem, "msvr-v3", **SMALL | {"lr": 1e-12}, correction=correction, snapshot_every=2), 3)
    solver.step()
    for seen in (masks, images):
        assert torch.equal(seen[-1], seen[-2])
        assert torch.equal(seen[-1], seen[-3])
        assert not torch.equal(seen[-1], seen[-4])
    assert masks[-1].any()
    assert problem.model[1].num_batches_tracked == 4


def test_frozen_parameters_and_their_statistics_stay():
    problem = noisy_network()
    freeze(problem.model, ["0", "1.*"])
    before = {name: tensor.clone() for name, tensor in problem.model.state_dict().items()}
    solver = Solver(problem, "msvr-v3", weight_decay=0.1, **SMALL)
    measure(run(solver, 2))
    run(solver, 2)
    moved = {name for name, tensor in problem.model.state_dict().items() if not torch.equal(tensor, before[name])}
    assert moved == {"6.weight", "6.bias"}


def test_msvr_tracks_exactly_with_all_blocks_and_exact_batches():
    class Exact(Toy):
        def sample(self, blocks, size, generator):
            return torch.arange(4).expand(len(blocks), 4)

    problem = Exact()
    solver = Solver(problem, "msvr-v1", **SMALL | {"blocks_per_step": 5})
    for _ in range(10):
        expected = problem.exact_inner().detach()
        solver.step()
        assert (solver.u - expected).abs().max() < 1e-12


def test_msvr_v1_without_its_correction_is_sox():
    sox, v1 = run(Solver(Toy(), "sox", **SMALL), 20), run(Solver(Toy(), "msvr-v1", gamma=0, **SMALL), 20)
    assert torch.equal(sox.problem.w, v1.problem.w)


class Drift(Problem):
    """g_i(w) = w + noise, so C = 1. f is linear, so w moves by exactly lr at each step."""

    num_blocks = 20

    def __init__(self, sigma):
        super().__init__()
        self.w, self.sigma = nn.Parameter(torch.zeros(1, dtype=torch.float64)), sigma

    def sample(self, blocks, size, generator):
        return self.sigma * torch.randn(len(blocks), size, generator=generator, dtype=torch.float64)

    def inner(self, blocks, batch):
        return self.w + batch.mean(1, keepdim=True)

    def outer(self, blocks, u):
        return u[:, 0]


@pytest.mark.parametrize(("gamma", "holds"), [(None, True), (0, False)])
def test_lemma_1_holds_with_the_correction_and_fails_without(gamma, holds):
    # Under a steady drift an uncorrected tracker lags by m/(β B1) steps, which a small β makes larger than the bound.
    m, b1, b2, beta, lr, sigma = 20, 4, 4, 0.02, 0.01, 0.1
    problem = Drift(sigma)
    solver = Solver(problem, "msvr-v1", lr=lr, beta=beta, gamma=gamma, blocks_per_step=b1, samples_per_block=b2)
    errors = []
    for _ in range(2500):
        w = problem.w.item()
        solver.step()
        errors.append(float((solver.u - w).square().sum()))
    errors = torch.tensor(errors[500:])
    bound = (1 - beta * b1 / m) * errors[:-1].mean() + 8 * m**2 / b1 * lr**2 + 2 * b1 * sigma**2 * beta**2 / b2
    assert bool(errors[1:].mean() <= bound) == holds


@pytest.mark.parametrize(("method", "noise_is_gone"), [("msvr-v3", True), ("msvr-v2", False)])
def test_lemma_3_snapshots_remove_the_noise_term(method, noise_is_gone):
    solver = Solver(Planted(20, 16, 4), method, **SMALL | {"lr": 1e-9}, snapshot_every=20)
    assert (measure(run(solver, 100))[0].tracker_error < 1e-12) == noise_is_gone


def test_the_random_iterate_is_one_that_the_run_visited():
    last = Solver(Toy(), **SMALL, seed=1)
    visited = [flat(run(last, 1).problem) for _ in range(30)]
    chosen = flat(run(Solver(Toy(), **SMALL, seed=1, steps=30, iterate="random"), 30).problem)
    assert [torch.equal(chosen, w) for w in visited[:-1]].count(True) == 1


@pytest.mark.parametrize(
    ("method", "samples", "passes"), [("sox", 60, 120), ("msvr-v1", 60, 160), ("msvr-v3", 80, 320)]
)
def test_costs_count_the_start_and_the_snapshots(method, samples, passes):
    solver = run(Solver(Toy(), method, **SMALL, snapshot_every=3), 5)
    assert (solver.samples, solver.passes) == (samples, passes)


def test_state_takes_the_dtype_of_the_problem():
    solver = run(Solver(Toy().float(), "msvr-v3", update="adam", **SMALL), 2)
    assert {tensor.dtype for tensor in solver.state_dict()["tensors"].values()} == {torch.float32}
    solver.problem.double()
    with pytest.raises(SettingError, match="moved or cast"):
        solver.step()


def test_weights_assigned_between_steps_are_used():
    problem = Toy()
    solver = run(Solver(problem, "sox", **SMALL | {"lr": 1e-12}), 1)
    problem.w.data = torch.ones(3, dtype=torch.float64)
    solver.step()
    assert problem.w.tolist() == pytest.approx([1, 1, 1])


def test_bf16_trains_sox_and_keeps_the_state_in_float32():
    full, low = (
        Solver(make_objective("auc", dtype=torch.float32), "sox", precision=p, **SMALL) for p in ("full", "bf16")
    )
    assert 0 < (run(full, 5).u - run(low, 5).u).abs().max() < 0.02
    assert low.u.dtype == low.z.dtype == torch.float32


@pytest.mark.parametrize("correction", CHOICES["correction"])
def test_under_the_callers_autocast_a_run_is_that_of_precision_bf16(correction):
    own, callers = (
        Solver(make_objective("auc", dtype=torch.float32), precision=p, correction=correction, **SMALL)
        for p in ("bf16", "full")
    )
    x = own.problem.data.x
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(5):
            callers.problem.model(x)
            callers.step()
        output = callers.problem.model(x)
    assert torch.equal(flat(callers.problem), flat(run(own, 5).problem))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(output, own.problem.model(x))


def test_a_setting_or_a_frozen_layer_cannot_be_changed_unnoticed():
    problem = noisy_network()
    freeze(problem.model, ["0"])
    solver = run(Solver(problem, **SMALL), 1)
    for name in ("lr", "method", "samples_per_block"):
        with pytest.raises(SettingError, match=f"{name} is fixed"):
            setattr(solver, name, 0)
    problem.model[0].requires_grad_()
    with pytest.raises(SettingError, match="frozen or unfrozen"):
        solver.step()


@pytest.mark.parametrize("method", METHODS)
def test_a_problem_may_change_its_batch_in_place(method):
    class InPlace(Toy):
        def sample(self, blocks, size, generator):
            return {"items": [super().sample(blocks, size, generator) - 1]}

        def inner(self, blocks, batch):
            return super().inner(blocks, batch["items"][0].add_(1) if isinstance(batch, dict) else batch)

    changed, plain = (run(Solver(kind(), method, **SMALL), 5) for kind in (InPlace, Toy))
    assert torch.equal(changed.problem.w, plain.problem.w)


@pytest.mark.parametrize("matmul", ["highest", "high"])
def test_tf32_is_switched_off_and_back_and_the_old_flags_still_work(matmul):
    backends = torch.backends
    torch.set_float32_matmul_precision(matmul)
    try:
        with without_tf32():
            assert backends.cudnn.conv.fp32_precision == backends.cuda.matmul.fp32_precision == "ieee"
            assert (backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32) == (False, False)
            with backends.cudnn.flags(enabled=False):
                assert not backends.cudnn.enabled
        assert (backends.cudnn.conv.fp32_precision, backends.cudnn.allow_tf32) == ("tf32", True)
        assert torch.get_float32_matmul_precision() == matmul
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "msvr-v4"}, "did you mean"),
        ({"blocks_per_step": 6}, "only 5 blocks"),
        ({"beta": 0}, "beta must be"),
        ({"lr": float("nan")}, "lr must be"),
        ({"rule": "cosine"}, "needs the run's length"),
        ({"samples": 10}, "too small"),
        ({"rule": "pl", "target": {"gap": 1e-18, "first_gap": 1, "mu": 0.02}}, "this target needs"),
        ({"method": "msvr-v3", "precision": "bf16"}, "swamp"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(SettingError, match=message):
        Solver(Toy(), **SMALL | settings)


@pytest.mark.parametrize("blocks", [[1, 1], [0, 5], [0, -1], [0, 1, 2]])
def test_bad_blocks_are_refused(blocks):
    with pytest.raises(SettingError, match="blocks must"):
        Solver(Toy(), **SMALL).step(torch.tensor(blocks), torch.zeros(len(blocks), 2, dtype=torch.long))


class Evaluated(Toy):
    """It has a metric of its own and no exact pass, and counts the rows that it is run on."""

    full_pass, rows_run = Problem.full_pass, 0

    def inner(self, blocks, batch):
        self.rows_run += batch.numel()
        return super().inner(blocks, batch)

    def evaluate(self, split):
        return 7.0


@pytest.mark.parametrize(("samples", "rows"), [(None, 64), (16_000, 160), (10**9, 32_640)])
def test_beside_an_own_metric_the_objective_costs_a_hundredth_of_the_run(samples, rows):
    solver = run(Solver(Evaluated(), "sox", samples=samples), 1)
    solver.problem.rows_run = 0
    (reading,) = measure(solver)
    assert solver.problem.rows_run == rows
    assert reading.value == 7
    assert reading.train_objective == pytest.approx(Toy().exact_objective().item(), rel=0.5)


def test_hydras_containers_are_taken_for_lists_and_dicts():
    """Like these two, a ListConfig and a DictConfig are a MutableSequence and a MutableMapping, and no more."""
    plain = {"changes": [{"samples": 900, "lr": 0.5}], "reference": {"steps": 10}}
    hydras = {"changes": UserList([UserDict(plain["changes"][0])]), "reference": UserDict(plain["reference"])}
    assert repr(Settings(**hydras)) == repr(Settings(**plain))
    assert repr(model_options("mlp", {"hidden": UserList([8])})["hidden"]) == "[8]"
    config = UserDict(solver=UserDict(hydras, start="lazy"), budget=UserDict(samples=3200))
    assert MSVR.from_config(config, Toy().parameters()).schedule.rates(50)[0] == 0.5

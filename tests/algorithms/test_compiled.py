"""The setting `compile`. Most tests run the recorded graph as it is, since compiling one takes many seconds.

After an upgrade of torch, run them all through its compiler: REAL_COMPILER=1 pytest tests/algorithms/test_compiled.py
"""

import io
import os
import random
from dataclasses import replace
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch import nn
from toys import EVERY_FORM, Sliced, Toy, flat, in_turn, make_objective, make_rows, run

from msvr.algorithms import Pack, Settings, Solver
from msvr.algorithms.errors import NotCompiled
from msvr.algorithms.fusion import compiled_step, cuda_graph, graph
from msvr.algorithms.fusion.comparison import Versions, first_difference
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.parts.updates import UPDATES

pytestmark = pytest.mark.filterwarnings("error::msvr.algorithms.errors.NotCompiled")
SHAPE = {"blocks_per_step": 2, "samples_per_block": 8, "gamma_scale": 0.1, "snapshot_every": 5}


@pytest.fixture
def recorded(monkeypatch):
    """The graphs that torch's compiler would have been given."""
    graphs, compiler = [], graph.compiled if os.environ.get("REAL_COMPILER") else lambda module, _: module
    monkeypatch.setattr(graph, "_compiled", {})
    monkeypatch.setattr(graph, "compiled", lambda module, inputs: graphs.append(module) or compiler(module, inputs))
    return graphs


def pack_of(problem, members=1, **settings):
    given = SHAPE | {"update": "adamw", "rule": "anneal"} | settings
    return Pack(problem, [Settings(**given, lr=0.01 * (1 + k), alpha=0.3 / (1 + k)) for k in range(members)], steps=40)


def both(make, members=1, **settings):
    return [pack_of(make(), members, compile=wanted, **settings) for wanted in (True, False)]


def assert_agree(compiled, eager, steps=9):
    for pack in (compiled, eager):
        run(pack, steps)
    assert compiled.compiled.in_use
    torch.testing.assert_close(vars(compiled.state), vars(eager.state), rtol=1e-9, atol=1e-11)
    torch.testing.assert_close(compiled.problem.state_dict(), eager.problem.state_dict(), rtol=1e-9, atol=1e-11)
    assert (compiled.samples, compiled.passes) == (eager.samples, eager.passes)


def with_dropout():
    return make_objective("auc", lambda *size: mlp(*size, hidden=[6], dropout=0.3))


@pytest.mark.parametrize(("form", "members"), in_turn(EVERY_FORM, [3, 1, 1]))
def test_every_objective_is_one_graph_with_the_eager_numbers(recorded, form, members):
    assert_agree(*both(lambda: make_objective(form), members, method="msvr-v2" if members == 1 else "sox"))
    assert len(recorded) == 1


@pytest.mark.parametrize(("method", "order"), in_turn(METHODS, ["before", "each", "before"]))
def test_every_method_is_one_graph_with_the_eager_numbers(recorded, method, order):
    assert_agree(*both(with_dropout, 1 + (order == "each"), method=method, order=order))
    assert len(recorded) == 1


OTHER_SETTINGS = [
    {"method": "msvr-v2", "correction": "single-point"},
    {"method": "msvr-v3", "guards": True},
    {"method": "msvr-v2", "start": "lazy"},
    {"rule": "theorem", "iterate": "random", "stages": 2},
    {"warm_start": 0.1},
    {"backbone_lr_scale": 0.1},
]


@pytest.mark.parametrize(("settings", "update"), in_turn(OTHER_SETTINGS, UPDATES), ids=str)
def test_other_settings_keep_the_eager_numbers(recorded, settings, update):
    common = {"method": "sox", "update": update, "weight_decay": 0.1, "clip": 0.05}
    assert_agree(*both(lambda: make_objective("auc"), **common | settings), steps=30)


def images(**options):
    return make_objective("auc", lambda *size: cnn(*size, channels=[2], **options), make_rows(shape=(1, 4, 4)))


@pytest.mark.parametrize(
    ("make", "members"),
    [(lambda: images(batch_norm=True, dropout=0.3), 1), (images, 2), (Toy, 2), (lambda: Planted(6, 4, 3).double(), 2)],
    ids=["batch-norm", "vmap", "own", "planted"],
)
def test_other_models_keep_the_eager_numbers(recorded, make, members):
    assert_agree(*both(make, members, method="msvr-v2"))


def test_new_rates_and_a_shrinking_pack_need_no_further_graph(recorded):
    packs = both(lambda: make_objective("auc"), 5, method="sox", weight_decay=0.1)
    for kept in ([0, 1, 2, 3, 4], [0, 2, 3, 4], [1, 3]):
        for pack in packs:
            pack.keep(kept)
        assert_agree(*packs, steps=5)
    assert_agree(*both(lambda: make_objective("auc"), 7, method="sox", weight_decay=0.3, beta=0.7))
    assert len(recorded) == 1
    for pack in packs:
        pack.keep([1])
    assert_agree(*packs)
    assert len(recorded) == 2


def test_an_option_or_a_mode_that_is_changed_between_steps_takes_effect(recorded):
    packs = both(with_dropout, method="sox")
    assert_agree(*packs, steps=5)
    for change in (lambda problem: setattr(problem, "margin", 0.2), nn.Module.eval):
        for pack in packs:
            change(pack.problem)
        assert_agree(*packs, steps=2)
    assert len(recorded) == 3


def test_an_option_that_keeps_changing_ends_the_compiling(recorded, monkeypatch):
    monkeypatch.setattr(compiled_step, "MOST_GRAPHS", 2)
    compiled, eager = both(lambda: make_objective("auc"), method="sox")

    def drift(pack):
        for step in range(9):
            pack.problem.margin = 1 / (1 + step)
            pack.step()
        return pack.state.w

    with pytest.warns(NotCompiled, match="keep changing"):
        torch.testing.assert_close(drift(compiled), drift(eager), rtol=1e-9, atol=1e-11)
    assert len(recorded) == 2


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Counting(nn.Linear):
    def __init__(self, *size):
        super().__init__(*size)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


class Drawing(nn.Linear):
    def forward(self, x):
        return super().forward(x * random.random())


class OwnGenerator(nn.Linear):
    def __init__(self, make_generator, *size):
        super().__init__(*size)
        self.generator = make_generator(0)

    def forward(self, x):
        if isinstance(self.generator, torch.Generator):
            return super().forward(x * torch.rand(x.shape, generator=self.generator))
        return super().forward(x * self.generator.random())


GLOBAL_GENERATOR = random.Random()


class DrawingFromAGlobal(nn.Linear):
    def forward(self, x):
        return super().forward(x * GLOBAL_GENERATOR.random())


@pytest.mark.parametrize(
    ("layer", "settings", "why"),
    [
        (Branching, {}, "depends on the values in a tensor"),
        (Counting, {}, "a step changes calls"),
        (Drawing, {}, "Python's or NumPy's random numbers"),
        (DrawingFromAGlobal, {}, "Python's or NumPy's random numbers"),
        *(
            (partial(OwnGenerator, make), {}, "Python's or NumPy's random numbers")
            for make in (random.Random, np.random.RandomState, np.random.default_rng)
        ),
        (partial(OwnGenerator, torch.Generator().manual_seed), {}, "a generator of its own"),
        (nn.Linear, {"micro_batch": 4}, "runs in parts"),
    ],
)
def test_a_step_that_cannot_be_a_graph_runs_eagerly_with_one_note(recorded, layer, settings, why):
    def weights(**wanted):
        random.seed(0)
        GLOBAL_GENERATOR.seed(0)
        problem = make_objective("auc", lambda shape, outputs: layer(*shape, outputs))
        return run(pack_of(problem, method="sox", **settings, **wanted), 8).state.w

    with pytest.warns(NotCompiled, match=why) as notes:
        assert torch.equal(weights(compile=True), weights())
    assert len(notes) == 1


def test_a_model_that_changes_in_a_way_that_no_trace_shows_is_found_out(recorded):
    problem, factors = make_objective("auc"), iter(torch.linspace(-2, 2, 20).tolist())
    problem.model.register_forward_pre_hook(lambda _, given: given[0] * next(factors))
    with pytest.warns(NotCompiled, match="other numbers than the eager step"):
        assert not run(pack_of(problem, method="sox", compile=True), 6).compiled.in_use


@pytest.mark.parametrize("fault", ["w", "u", "running_mean", "raises"])
def test_a_graph_with_a_fault_is_dropped_and_leaves_no_trace(recorded, monkeypatch, fault):
    """The fault shows only at the graph's third step, when a CUDA graph has been captured and is replayed."""
    compiled, eager = both(lambda: images(batch_norm=True, dropout=0.3), method="sox")
    build, calls = graph.build, []

    def faulty(step, slots, *given):
        built = build(step, slots, *given)

        def run_with_fault(*inputs):
            calls.append(results := built.run(*inputs))
            if len(calls) == 3:
                slots.read()[slots.names.index(fault)].mul_(1.001)  # no slot is named "raises"
            return results

        return replace(built, run=run_with_fault)

    monkeypatch.setattr(graph, "build", faulty)
    with pytest.warns(NotCompiled, match="compiled code fails" if fault == "raises" else rf"\(in {fault}\)"):
        run(compiled, 8)
    torch.testing.assert_close(vars(compiled.state), vars(run(eager, 8).state), rtol=1e-9, atol=1e-11)
    torch.testing.assert_close(compiled.problem.state_dict(), eager.problem.state_dict(), rtol=1e-9, atol=1e-11)


def test_a_weight_whose_gradient_is_only_rounding_error_may_differ():
    def difference(z_compiled):
        z = Versions("z", torch.zeros(2), torch.tensor([1.0, 1e-9]), torch.tensor(z_compiled))
        w = Versions("w", torch.zeros(2), torch.tensor([-0.1, -0.1]), torch.tensor([-0.1, 0.1]))
        return first_difference([w, z], torch.float32)

    assert difference([1.0, -1e-9]) is None
    assert difference([1.0, 1e-9]) == "w"


def test_each_dtype_of_autocast_gets_its_own_graph(recorded):
    packs = both(lambda: make_objective("auc", dtype=torch.float32), method="sox")
    for dtype in (None, torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            compiled, eager = (run(pack, 7) for pack in packs)
    assert compiled.compiled.in_use
    assert len(recorded) == 3
    torch.testing.assert_close(compiled.state.w, eager.state.w, rtol=0, atol=0.01)


class FusedDropout(nn.Linear):
    def forward(self, x):
        return torch.native_dropout(super().forward(x), 0.3, True)[0]  # which is what `dropout` calls on CUDA


def test_cudas_dropout_keeps_the_eager_numbers(recorded):
    assert_agree(*both(lambda: make_objective("auc", lambda shape, outputs: FusedDropout(*shape, outputs))))


def test_kernels_are_captured_on_the_gpu_that_holds_the_tensors(monkeypatch):
    cuda, second = MagicMock(), torch.device("cuda", 1)
    monkeypatch.setattr(torch, "cuda", cuda)
    cuda_graph.capture(list, second)
    cuda.device.assert_called_once_with(second)
    cuda.Stream.assert_called_once_with(second)
    assert cuda.graph.call_args.kwargs["stream"] is cuda.Stream.return_value


def test_replayed_kernels_get_a_slice_with_the_strides_that_they_were_compiled_for(captures, monkeypatch):
    def checking_strides(module, inputs):
        def run_checked(members, *tensors):
            assert [x.stride() for x in tensors if x.dim() == 2] == [x.stride() for x in inputs[1:] if x.dim() == 2]
            return module(members, *tensors)

        return run_checked

    monkeypatch.setattr(graph, "compiled", checking_strides)
    assert_agree(*both(Sliced, method="sox"))
    assert len(captures) == 1


@pytest.fixture
def captures(recorded, monkeypatch):
    """As a CUDA graph does, the stand-in reads the tensors that it was captured with and fills the same results."""
    captures = []

    def capture(work, device):
        captures.append(results := [])

        def replay():
            results[:] = [old.copy_(new) for old, new in zip(results, work(), strict=True)] if results else work()

        return replay, results

    build = graph.build
    monkeypatch.setattr(cuda_graph, "capture", capture)
    monkeypatch.setattr(graph, "build", lambda *given: cuda_graph.replayed(build(*given)))
    return captures


def test_replayed_kernels_get_each_steps_inputs(captures):
    packs = both(with_dropout, 3, method="msvr-v2")
    assert_agree(*packs)
    for pack in packs:
        pack.keep([0, 2])
    assert_agree(*packs)
    assert len(captures) == 2


def test_the_compilers_code_agrees_with_the_eager_step_and_resumes_exactly(monkeypatch):
    """This one graph has any number of members, earlier weights and a forward derivative, as compiler.py mends."""
    form, members, settings = "ap", 2, {"method": "msvr-v1", "correction": "single-point"}
    if not os.environ.get("REAL_COMPILER"):
        monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)  # vector code takes far longer to compile
    whole, eager = both(lambda: make_objective(form), members, **settings)
    assert_agree(whole, eager, steps=30)
    for stop in (2, 11):
        file = io.BytesIO()
        torch.save(run(pack_of(make_objective(form), members, **settings, compile=True), stop).state_dict(), file)
        resumed = pack_of(make_objective(form), members, **settings, compile=True)
        resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        torch.testing.assert_close(vars(run(resumed, 30 - stop).state), vars(whole.state), rtol=0, atol=0)


def test_a_compiled_solver_moves_the_problems_own_parameters(recorded):
    compiled, eager = (run(Solver(make_objective("ap"), "sox", compile=wanted), 8) for wanted in (True, False))
    assert compiled.compiled.in_use
    torch.testing.assert_close(flat(compiled.problem), flat(eager.problem), rtol=1e-9, atol=1e-11)


def test_without_a_compiler_the_step_runs_eagerly_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "none"),))
    with pytest.warns(NotCompiled, match="torch finds no C.. compiler") as notes:
        compiled, eager = (run(Solver(Planted(6, 4, 3), "bsgd", compile=wanted), 6) for wanted in (True, False))
    assert compiled.state.w.equal(eager.state.w)
    assert [note.category for note in notes].count(NotCompiled) == 1

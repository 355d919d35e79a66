"""GPUs that are pretended, unusable or too small."""

import pytest
import torch
from pretend_gpu import GPU, is_on_gpu, pretend_gpu

from msvr.tuning import InputError, Resources, RunConfig
from msvr.tuning.backends import cluster
from msvr.tuning.config.config_file import read_study
from msvr.tuning.errors import is_out_of_memory, spoils_process
from msvr.tuning.training import devices
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.orders import Order
from msvr.tuning.training.worker import Worker
from msvr.tuning.workloads.solver.space import SolverSpace

RUN = {
    "data": {"name": "digits", "max_rows": 200},
    "model": {"name": "mlp", "hidden": [8]},
    "solver": {"method": "msvr-v3", "update": "adamw", "blocks_per_step": 10},
    "budget": {"samples": 900, "evaluations": 2, "keep": "best"},
}


@pytest.mark.parametrize(("memory", "on_gpu"), [(2**30, True), (2**16, False)])
def test_a_worker_trains_on_a_gpu_and_leaves_large_data_on_the_host(monkeypatch, memory, on_gpu):
    monkeypatch.setattr("msvr.tuning.training.worker.CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr("msvr.tuning.training.worker.CHECKPOINT_RATE", 1e30)
    run = RunConfig.model_validate(RUN)
    on_cpu = Worker(Order(Worker, 0, {0: RUN}, []), Inputs(run), torch.device("cpu"))
    first, expected = on_cpu.advance(), on_cpu.advance()
    inputs = Inputs(run)
    with pretend_gpu(memory):
        outcome = Worker(Order(Worker, 0, {0: RUN}, [], first.checkpoint), inputs, GPU).advance()
        rows = inputs.rows("train", GPU, run.network)
        assert (is_on_gpu(rows.y), rows.source is None) == (True, on_gpu)
    assert outcome.error is None
    assert outcome.members[0].value == pytest.approx(expected.members[0].value)
    assert outcome.weights


def test_the_rows_on_a_gpu_count_against_the_pack():
    study = read_study({"data": {"name": "digits"}, "model": {"name": "mlp", "hidden": []}, "rules": "cosine"})
    space = SolverSpace(study, Inputs(study))
    with_rows = space.feasible.largest_pack(2**22)
    space.inputs.bytes_on_gpu = lambda memory: memory // 4
    assert 1 <= space.feasible.largest_pack(2**22) < with_rows


def test_a_driver_that_is_too_old_gives_all_cores_and_the_cause(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("ray.init", lambda *_, **options: asked.update(options))
    asked = {}
    cluster._start(Resources(), None)
    assert asked["num_gpus"] == 0
    assert devices.pick_device("auto").type == "cpu"
    assert capsys.readouterr().err.count("the driver is too old") == 2


def test_the_probe_runs_a_kernel(monkeypatch):
    def no_kernel(*_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(devices, "usable_gpus", lambda: (1, None))
    with pretend_gpu(memory=123):
        assert devices.probe() == (123, None)
        monkeypatch.setattr(torch.Tensor, "__matmul__", no_kernel)
        with pytest.raises(InputError, match="no kernel image"):
            devices.probe()


@pytest.mark.parametrize(
    ("text", "memory", "spoils"),
    [
        ("CUDA error: out of memory", True, True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True, True),
        ("CUDA error: device-side assert triggered", False, True),
        ("shapes cannot be multiplied", False, False),
    ],
)
def test_errors_of_cuda_are_told_apart(text, memory, spoils):
    assert (is_out_of_memory(RuntimeError(text)), spoils_process(RuntimeError(text))) == (memory, spoils)

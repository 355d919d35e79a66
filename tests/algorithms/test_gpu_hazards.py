"""What would go wrong on GPUs alone, as far as a CPU can show it."""

from unittest.mock import patch

import pytest
import torch
from pretend_gpu import GPU, pretend_gpu
from torch import nn

from msvr.algorithms import SettingError
from msvr.algorithms.batches.division import Division, LostProcess, still_statistics
from msvr.algorithms.engine.replay import rehearsal

NCCL = "NCCL error in: NCCLUtils.cpp:77, unhandled error, NCCL version 2.27.5\nncclSystemError\nLast error:\n"


@pytest.mark.parametrize("make", [lambda: nn.SyncBatchNorm(3), nn.LazyBatchNorm1d])
@pytest.mark.parametrize("still", [lambda norm: rehearsal([]), lambda norm: still_statistics([norm])])
def test_batch_norm_keeps_tracking_and_gets_its_statistics_back(make, still):
    norm = make()
    with still(norm):
        output = norm(torch.randn(4, 3))
        assert norm.track_running_stats
    output.sum().backward()
    torch.testing.assert_close(norm.state_dict(), nn.BatchNorm1d(3).state_dict())


@pytest.mark.parametrize(("rows", "micro_batch"), [(9, 4), (13, 2), (1, None)])
def test_with_sync_batch_norm_all_processes_make_the_same_passes(rows, micro_batch):
    def passes(rank):
        model, made = nn.Sequential(nn.Conv1d(1, 2, 1), nn.SyncBatchNorm(2)), []
        model[1].register_forward_hook(lambda *_: made.append("forward"))
        model[1].register_full_backward_hook(lambda *_: made.append("backward"))
        with patch("torch.distributed.all_reduce"), patch("torch.distributed.all_gather"):
            Division(micro_batch, rank, 2).outputs(model, torch.randn(rows, 1, 3)).sum().backward()
        return made

    assert passes(0) == passes(1)
    assert "backward" in passes(0)


def test_a_rehearsal_sets_the_gpus_generator_before_and_after():
    """Setting it is what makes cuDNN's recurrent layers draw their dropout anew."""
    with pretend_gpu(), patch("torch.cuda.set_rng_state") as set_state:
        with rehearsal([torch.zeros(1).to(GPU)]):
            assert set_state.call_count == 1
        first, second = (call.args[0] for call in set_state.call_args_list)
        assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("last_line", "kind", "message"),
    [
        ("Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)", SettingError, "--shm-size"),
        ("Failed to CUDA calloc 10485760 bytes", RuntimeError, "^NCCL error"),
        ("socketProgress: Connection closed by remote peer", LostProcess, "closed by remote peer"),
    ],
)
def test_an_error_of_nccl_keeps_its_cause(last_line, kind, message):
    failing = patch("torch.distributed.all_gather", side_effect=RuntimeError(NCCL + last_line))
    with failing, pytest.raises(kind, match=message):
        Division(None, 0, 2).outputs(nn.Linear(1, 1), torch.ones(4, 1))

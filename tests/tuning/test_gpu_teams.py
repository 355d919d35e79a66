"""How the processes of one run join on GPUs. torch's and Ray's side is mocked."""

import os
from unittest.mock import patch

import pytest
import torch

from msvr.algorithms import SettingError
from msvr.tuning.backends.ray_team import TeamProcess, visible_gpus
from msvr.tuning.errors import StudyError, is_out_of_memory
from msvr.tuning.training.process_group import join


def test_a_process_sees_its_teams_gpus_on_its_node_and_uses_its_own(monkeypatch):
    seen = visible_gpus([("a", ["5"]), ("b", ["0"]), ("a", ["2"])])
    assert seen == [["2", "5"], ["0"], ["2", "5"]]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    monkeypatch.setattr("ray.get_gpu_ids", lambda: [5])
    monkeypatch.setattr("msvr.tuning.backends.ray_team.assigned_device", lambda: torch.device("cuda"))
    process = TeamProcess()
    with patch("torch.cuda.set_device") as set_device:
        process.see(seen[0])
    set_device.assert_called_once_with(1)
    assert (os.environ["CUDA_VISIBLE_DEVICES"], process.device()) == ("2,5", torch.device("cuda", 1))


@pytest.mark.parametrize(
    ("last_line", "kind"),
    [
        ("Cuda failure 2 'out of memory'", StudyError),
        ("Failed to CUDA calloc 10485760 bytes", StudyError),
        ("Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)", SettingError),
    ],
)
def test_nccl_starts_at_once_and_says_why_it_cannot(last_line, kind):
    error = RuntimeError(f"NCCL error in: NCCLUtils.cpp:77, unhandled error\nLast error:\n{last_line}")
    assert is_out_of_memory(error) == (kind is StudyError)
    with (
        patch("torch.cuda.set_device"),
        patch("torch.distributed.init_process_group", side_effect=error) as start,
        pytest.raises(kind, match=last_line[:20]),
    ):
        join(torch.device("cuda"), 1)
    assert start.call_args.kwargs["device_id"] == torch.device("cuda", 0)

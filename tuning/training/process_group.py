"""Joins the processes of one run: by NCCL on GPUs, and by gloo on CPUs."""

from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from msvr.algorithms.batches.division import refuse_small_shared_memory

from ..errors import StudyError, cause, is_out_of_memory


def join(device: torch.device, wait_minutes: float, **place: Any) -> None:
    """Join this process to the others, for which it waits at most `wait_minutes`.

    `place` is passed to `init_process_group`.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        place["device_id"] = torch.device("cuda", device.index or 0)  # so NCCL starts now, and not within a step
    backend = "nccl" if device.type == "cuda" else "gloo"
    try:
        distributed.init_process_group(backend, timeout=timedelta(minutes=wait_minutes), **place)
    except RuntimeError as error:
        refuse_small_shared_memory(error)
        if is_out_of_memory(error):
            raise StudyError(
                f"NCCL is out of memory as it starts ({cause(error)}); free the GPU of other work"
            ) from None
        raise

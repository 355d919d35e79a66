"""Joins the processes of one run: by NCCL on GPUs, and by gloo on CPUs."""

from datetime import timedelta
from typing import Any

import torch
from torch import distributed


def join(device: torch.device, wait_minutes: float, **place: Any) -> None:
    """No process waits longer than `wait_minutes` for another. `place` is passed to `init_process_group`."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(minutes=wait_minutes), **place)

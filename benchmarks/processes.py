"""One ResNet18 step over two processes, its memory under `micro_batch`, and an estimate for many GPUs.

It needs torch alone. Leave the machine otherwise idle.
"""

import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from common import arguments, print_table
from torch import distributed

from msvr.algorithms import Solver
from msvr.algorithms.models.resnet import resnet18
from msvr.algorithms.objectives.auc import AUC
from msvr.algorithms.rows import Rows

#: For the estimate: the images a second that one GPU trains, and the bytes a second that its link carries.
ASSUMED = {8: ("in one node", 15_000, 100e9), 64: ("in eight nodes", 15_000, 12.5e9)}


def measure(rank: int, processes: int, rows: int, steps: int, micro_batch: int | None, store: str) -> dict[str, float]:
    """A `sox` step's seconds, the peak memory, and the bytes that a process sends to be added and gathered."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if processes > 1:
        distributed.init_process_group("gloo", store, rank=rank, world_size=processes)
    problem = AUC(resnet18((3, 32, 32), 10), Rows(torch.randn(1000, 3, 32, 32), torch.eye(10).repeat(100, 1)))
    shape = {"blocks_per_step": 10, "samples_per_block": rows, "micro_batch": micro_batch}
    solver = Solver(problem, "sox", update="adamw", lr=1e-4, start="lazy", over_processes=processes > 1, **shape)
    traffic = {"bytes": 0.0, "waiting": 0.0}

    def watched(collective: Any, *tensors: Any) -> None:
        began = time.perf_counter()
        collective(*tensors)
        traffic["waiting"] += time.perf_counter() - began
        traffic["bytes"] += tensors[-1].nbytes

    solver.step()
    distributed.all_reduce, distributed.all_gather = (
        partial(watched, f) for f in (distributed.all_reduce, distributed.all_gather)
    )
    times = []
    for _ in range(steps):
        began = time.perf_counter()
        solver.step()
        times.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"seconds": statistics.median(times or [0]), "peak": peak} | {
        k: x / max(1, steps) for k, x in traffic.items()
    }


def run(processes: int, rows: int, steps: int, micro_batch: int | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        job = processes, rows, steps, micro_batch, Path(scratch, "store").as_uri()
        first, *_ = [pool.submit(measure, rank, *job) for rank in range(processes)]
        return first.result()


if __name__ == "__main__":
    arguments(__doc__)
    one, two = run(1, 128, 7), run(2, 128, 7)
    whole, small = run(1, 512, 1), run(1, 512, 1, micro_batch=32)
    rows = [
        [
            "128 images, two processes against one",
            f"{two['seconds']:.2f} s",
            f"{one['seconds']:.2f} s",
            f"{one['seconds'] / two['seconds']:.2f}× faster",
        ],
        *(
            [
                f"512 images, `micro_batch: 32` against none: {what}",
                *(f"{x[key]:.2f} {unit}" for x in (small, whole)),
                f"{small[key] / whole[key]:.2f}×",
            ]
            for what, key, unit in (("peak memory", "peak", "GiB"), ("time", "seconds", "s"))
        ),
    ]
    print_table(["a step of ResNet18", "divided", "whole", "ratio"], rows)
    print(f"A process sends {two['bytes'] / 1e6:.1f} MB a step, and waits {two['waiting']:.3f} s for that.\n")
    estimates = []
    for gpus, (where, images, link) in ASSUMED.items():
        sending = 2 * (gpus - 1) / gpus * two["bytes"] / link  # a ring
        estimates.append(
            [
                f"{gpus}, {where}",
                f"{link / 1e9:g} GB/s",
                *(f"{1 / (1 + sending * images / each):.0%}" for each in (128, 512)),
            ]
        )
    print_table(["GPUs", "link", "128 images a GPU", "512 images a GPU"], estimates)

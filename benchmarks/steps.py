"""The cost of a step, on the CPU or a GPU. It needs torch alone.

python benchmarks/steps.py --device cuda
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from common import print_table, race
from torch import nn

from msvr.algorithms import Pack, Settings
from msvr.algorithms.engine.precision import without_tf32
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.models.resnet import resnet18
from msvr.algorithms.objectives.auc import AUC
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.rows import Rows

HEADER = ("work", "against", "ours", "theirs", "ratio", "target", "holds")
#: All 10 tasks on 128 shared rows, with the update that studies use. No snapshot falls within a measurement.
CHOSEN: dict[str, Any] = {
    "method": "sox",
    "lr": 1e-4,
    "update": "adam",
    "gamma_scale": 0.1,
    "blocks_per_step": 10,
    "samples_per_block": 128,
    "snapshot_every": 10**9,
}
SETTINGS = Settings(**CHOSEN)
Row = tuple[str, ...]


def row(work: str, against: str, ours: float, theirs: float, *, faster: float = 0, at_most: float = 0) -> Row:
    times = [f"{1000 * x:.3g} ms" if x < 1 else f"{x:.3g} s" for x in (ours, theirs)]
    if at_most:
        result = f"{ours / theirs:.2f}×", f"at most {at_most:.3g}×", ours / theirs <= at_most
    else:
        said = f"{theirs / ours:.1f}× faster" if ours <= theirs else f"{ours / theirs:.1f}× slower"
        result = said, f"{faster}× faster" if faster else "none", theirs / ours >= faster
    return work, against, *times, *result[:2], "yes" if result[2] else "no"


def ten_tasks(make: Callable[..., nn.Module], shape: tuple[int, ...], device: str, **options: Any) -> AUC:
    torch.manual_seed(0)
    rows = Rows(torch.randn(4096, *shape), nn.functional.one_hot(torch.arange(4096) % 10))
    return AUC(make(shape, 10, **options), rows).to(device)


def packs(device: str) -> Iterator[Row]:
    problem = ten_tasks(mlp, (64,), device, hidden=[64])
    for method in ("sox", "msvr-v2"):
        members = [replace(SETTINGS, method=method, lr=1e-5 * (1 + k)) for k in range(32)]
        lone = [Pack(problem, [member]) for member in members]
        times = race(Pack(problem, members).step, lambda lone=lone: [pack.step() for pack in lone])
        yield row(f"a `{method}` step of 32 members; MLP 64-64", "the same 32, one at a time", *times, faster=6)


def compiled(device: str) -> Iterator[Row]:
    """To time a machine's first compilation, let TORCHINDUCTOR_CACHE_DIR name an empty folder."""
    problem = ten_tasks(mlp, (64,), device, hidden=[64])
    kinds = {"compiled": (False, 0)} | ({} if device == "cpu" else {"replayed": (True, 10)})
    for kind, (replayed, target) in kinds.items():
        fused, began = Pack(problem, [replace(SETTINGS, compile=True, cuda_graph=replayed)]), time.perf_counter()
        for _ in range(10):
            fused.step()
        waited = time.perf_counter() - began
        assert fused.compiled
        assert fused.compiled.in_use
        ours, eager = race(fused.step, Pack(problem, [SETTINGS]).step)
        repaid = waited / (eager - ours)
        work = f"a {kind} `sox` step; MLP 64-64. Compiling took {waited:.0f} s, the gain of {repaid:,.0f} steps"
        yield row(work, "the eager step", ours, eager, faster=target)


def convolutions(device: str, network: str = "cnn", at_most: float = 1.15) -> Iterator[Row]:
    problem = ten_tasks({"cnn": cnn, "resnet18": resnet18}[network], (3, 32, 32), device)
    x, weights = problem.data.x[:128].clone(), list(problem.model.parameters())
    slope = torch.ones(128, 10, device=device)
    for name, method in METHODS.items():
        backward = 1 + method.estimate.corrects + method.snapshots

        def bare(backward: int = backward, forward_only: int = method.passes - 2 * backward) -> None:
            with without_tf32():
                for _ in range(backward):
                    torch.autograd.grad(problem.model(x), weights, slope)
                with torch.no_grad():
                    for _ in range(forward_only):
                        problem.model(x)

        times = race(Pack(problem, [replace(SETTINGS, method=name)]).step, bare)
        yield row(f"a `{name}` step; `{network}`, 128 images of 32 × 32", "its bare passes", *times, at_most=at_most)


def many_blocks(device: str) -> Iterator[Row]:
    problems = [Planted(m, items=2).to(device) for m in (1_000_000, 1_000)]
    for method in ("msvr-v2", "msvr-v3", "variant-v2"):
        settings = replace(SETTINGS, method=method, update="plain", lr=1e-9, blocks_per_step=5, samples_per_block=4)
        times = race(*(Pack(problem, [settings]).step for problem in problems))
        yield row(f"a `{method}` step at m = 1,000,000", "one at m = 1,000", *times, at_most=1.5)


def accelerations(device: str) -> Iterator[Row]:
    """What bf16 and torch.compile gain on a network that is large enough to keep a GPU busy."""
    plain, compiled = (ten_tasks(cnn, (3, 32, 32), device, channels=[128, 256]) for _ in range(2))
    compiled.model.compile()
    rivals = [(plain, SETTINGS), (plain, replace(SETTINGS, precision="bf16")), (compiled, SETTINGS)]
    full, low, fused = race(*(Pack(problem, [settings]).step for problem, settings in rivals))
    yield row("a `sox` step in bf16; `cnn` of 128 and 256 channels", "float32", low, full)
    yield row("the same in float32 with `model.compile()`", "eager", fused, full)


ON_ANY_DEVICE = (packs, compiled, convolutions, many_blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    print(
        f"torch {torch.__version__} on {'one CPU thread' if device == 'cpu' else torch.cuda.get_device_name(device)}\n"
    )
    parts: list[Callable[[str], Iterator[Row]]] = [*ON_ANY_DEVICE]
    if device != "cpu":
        parts += [partial(convolutions, network="resnet18", at_most=1.05), accelerations]
    print_table(HEADER, (line for part in parts for line in part(device)))


if __name__ == "__main__":
    main()

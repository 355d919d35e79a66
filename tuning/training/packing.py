"""Decides whether a problem's members can step as one computation, and how many of them should."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from msvr.algorithms.engine.evaluator import Draw, Evaluator
from msvr.algorithms.objectives.supervised import convolves
from msvr.algorithms.problem import Problem

from ..errors import describe
from .preflight import one_batch

MOST_ON_CPU, MOST_ON_GPU = 32, 64
CPU_BYTES = 2**30
#: On a CPU a pack pays while its weights stay in the cache.
CPU_WEIGHTS = 2**18
#: The copies of its weights that a member may need: the state, the gradients and a checkpoint.
COPIES = 20


@contextmanager
def quiet_vmap() -> Iterator[None]:
    """Hide torch's warning that it runs an operation, such as attention, for one member of a pack at a time."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop because we have not yet implemented")
        yield


def why_not_packed(problem: Problem) -> str | None:
    """Try a few members as one batched computation on the problem's device. Return why that fails, if it does."""
    evaluator = Evaluator(problem)
    if any(norm.training for norm in evaluator.norms):
        return "it has BatchNorm"
    if not all(getattr(module, "packs", True) for module in problem.modules()):
        return "it is a large encoder"
    own = evaluator.flatten()
    members = own + 0.01 * torch.randn(3, own.shape[1], generator=torch.Generator().manual_seed(0)).to(own)
    results = []
    try:
        # cuDNN rounds to TF32 by default, which would hide or fake a difference.
        with evaluator.own_randomness(), quiet_vmap(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            draw = Draw(*one_batch(problem, 2, 4), masks=0)
            for point in (members, members[-1:]):
                results.append([part[-1] for part in evaluator.gradient(point, evaluator.spare(draw), torch.ones_like)])
    except Exception as error:
        return f"it does not run under torch.vmap ({describe(error)[:200]})"
    if any((packed - lone).norm() > 1e-3 * lone.norm() + 1e-6 for packed, lone in zip(*results, strict=True)):
        return "it gives other numbers under torch.vmap, as when a parameter is reached through a plain list"
    return None


def largest_pack(problem: Problem, b1: int, b2: int, shapes: int, gpu_bytes: int | None, grown: float = 1) -> int:
    """Return the most members that save time and fit on a worker with so much GPU memory, or with no GPU.

    `b1` and `b2` are the blocks and the samples a block of a step. A batch may grow to `grown` times that size.
    """
    if why_not_packed(problem):
        return 1
    weights = [p for p in problem.parameters() if p.requires_grad]
    held = 0

    def count(tensor: Tensor) -> Tensor:
        nonlocal held
        held += tensor.nbytes
        return tensor

    blocks, batch = one_batch(problem, b1, b2)
    with Evaluator(problem).own_randomness(), torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        inner = problem.inner(blocks, batch)
    tracker = problem.num_blocks * inner[0].nbytes
    member = round(3 * held * grown) + shapes * COPIES * (sum(p.nbytes for p in weights) + tracker)
    if gpu_bytes:
        return max(1, min(MOST_ON_GPU, gpu_bytes // 2 // member))
    if convolves(problem):
        return 1  # a convolution already keeps a CPU busy
    return max(1, min(MOST_ON_CPU, CPU_BYTES // member, CPU_WEIGHTS // sum(p.numel() for p in weights)))

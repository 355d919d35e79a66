"""Tries a problem before Ray starts: whether it runs at all, and how many members a pack of it should have."""

import torch
from torch import Tensor

from msvr.algorithms.checker import check_problem
from msvr.algorithms.costs import device_of
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.supervised import Supervised, convolves
from msvr.algorithms.points import Points, evaluating
from msvr.algorithms.problem import Problem, has_exact_pass, overrides
from msvr.algorithms.settings import SettingError

from .errors import InputError, describe
from .problems import Inputs

MOST_ON_CPU, MOST_ON_GPU = 32, 64
CPU_BYTES = 2**30
#: On a CPU a pack pays while its weights stay in the cache.
CPU_WEIGHTS = 2**18
#: The copies of its weights that a member may need: the state, the gradients and a checkpoint.
COPIES = 20


def _one_batch(problem: Problem, b1: int, b2: int) -> tuple[Tensor, object]:
    blocks = torch.arange(min(b1, problem.num_blocks), device=device_of(problem))
    return blocks, problem.sample(blocks, b2, torch.Generator())


def check_runs(problem: Problem, inputs: Inputs) -> None:
    """Refuse a problem whose shapes are wrong. What its own code raises is left to fail a trial."""
    if isinstance(problem, Supervised):
        try:
            with evaluating(problem):
                problem.inner(*_one_batch(problem, 2, 2))
        except SettingError:
            raise
        except Exception as error:
            inputs.note(f"the model raised on a first batch: {describe(error)}")
    elif not isinstance(problem, Planted):
        for fault in check_problem(problem, draws=0):
            if "must" in fault.partition(":")[0] or "no parameter" in fault:
                raise InputError(f"{type(problem).__name__}: {fault}")
            inputs.note(f"{type(problem).__name__}: {fault}")
        if has_exact_pass(problem) and not (
            problem.items_per_block or problem.rows_per_pass or overrides(problem, "rows")
        ):
            inputs.note(f"{type(problem).__name__} has no items_per_block, so a snapshot is charged too few samples")


def why_not_packed(problem: Problem) -> str | None:
    """The reason why members of this problem cannot run as one batched computation, if there is one."""
    points = Points(problem)
    if any(norm.training for norm in points.norms):
        return "it has BatchNorm"
    own = points.flatten()
    members = own + 0.01 * torch.randn(3, own.shape[1], generator=torch.Generator().manual_seed(0)).to(own)
    results = []
    try:
        with points.own_randomness():
            blocks, batch = _one_batch(problem, 2, 4)
            for point in (members, members[-1:]):
                points.reseed(0)
                results.append([part[-1] for part in points.gradient(point, blocks, batch, torch.ones_like)])
    except Exception as error:
        return f"it does not run under torch.vmap ({describe(error)[:200]})"
    if any((packed - lone).norm() > 1e-3 * lone.norm() + 1e-6 for packed, lone in zip(*results, strict=True)):
        return "it gives other numbers under torch.vmap, as when a parameter is reached through a plain list"
    return None


def largest_pack(problem: Problem, b1: int, b2: int, shapes: int, gpu_bytes: int | None) -> int:
    """The most members that pay and fit, on a worker with so much GPU memory or with none."""
    if why_not_packed(problem):
        return 1
    weights = [p for p in problem.parameters() if p.requires_grad]
    held = 0

    def count(tensor: Tensor) -> Tensor:
        nonlocal held
        held += tensor.nbytes
        return tensor

    blocks, batch = _one_batch(problem, b1, b2)
    with Points(problem).own_randomness(), torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        inner = problem.inner(blocks, batch)
    tracker = problem.num_blocks * inner[0].nbytes
    member = 3 * held + shapes * COPIES * (sum(p.nbytes for p in weights) + tracker)
    if gpu_bytes:
        return max(1, min(MOST_ON_GPU, gpu_bytes // 2 // member))
    if convolves(problem):
        return 1  # a convolution already keeps a CPU busy
    return max(1, min(MOST_ON_CPU, CPU_BYTES // member, CPU_WEIGHTS // sum(p.numel() for p in weights)))

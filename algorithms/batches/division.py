"""Runs a model in parts: over several processes, or a few rows at a time.

Each part gives its outputs, and the objective sees them all. Each part then takes the gradient of its own outputs
back through the model, and the gradients are added. So every process holds the whole state, and takes the same step.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from ..errors import SettingError
from .sources import ModelInput, Share, count_rows, each_tensor, loaded


class LostProcess(RuntimeError):
    """Another process of the run has died, or has not answered in time."""


@dataclass(frozen=True)
class Division:
    micro_batch: int | None = None
    #: This process, and how many the default process group of `torch.distributed` has.
    rank: int = 0
    processes: int = 1

    @classmethod
    def of(cls, micro_batch: int | None, *, over_processes: bool) -> "Division":
        if not over_processes:
            return cls(micro_batch)
        if not distributed.is_initialized():
            raise SettingError("several processes need a group; call torch.distributed.init_process_group first")
        return cls(micro_batch, distributed.get_rank(), distributed.get_world_size())

    @property
    def whole(self) -> bool:
        return self.processes == 1 and self.micro_batch is None

    def own(self, rows: int) -> slice:
        """This process's rows of a batch. One that has none repeats the first, and its output is not used."""
        first, last = self.edges(rows)[self.rank : self.rank + 2]
        return slice(first, last) if first < last else slice(0, 1)

    def edges(self, rows: int) -> list[int]:
        return [rows * place // self.processes for place in range(self.processes + 1)]

    def outputs(
        self, model: nn.Module, x: ModelInput | Share, call: Callable[[Any], Tensor] | None = None, dim: int = 0
    ) -> Tensor:
        """`model(x)` for all rows, differentiable in the model's parameters.

        `x` has all rows, or is a `Share` with this process's. `call` stands in for the model, and its result has
        the rows along `dim`.
        """
        if isinstance(x, Share):
            x, total = loaded(x.rows), x.total
        elif self.whole:
            return (call or model)(x)
        else:
            total = count_rows(x)
            x = each_tensor(lambda tensor: tensor[self.own(total)], x)
        trained = [p for p in model.parameters() if p.requires_grad and torch.is_grad_enabled()]
        passes = _Passes(self, model, call or model, x, total, dim)
        outputs: Tensor = _InParts.apply(passes, *trained) if trained else passes.forward(keep_graph=False)
        return outputs


class _Passes:
    """One batch's way through the model, and back."""

    def __init__(
        self, division: Division, model: nn.Module, call: Callable[[Any], Tensor], x: Any, total: int, dim: int
    ) -> None:
        self.division, self.call, self.x, self.total, self.dim = division, call, x, total, dim
        self.device = next(model.parameters()).device
        training = [module for module in model.modules() if isinstance(module, _BatchNorm) and module.training]
        self.norms = [norm for norm in training if norm.track_running_stats]
        #: SyncBatchNorm waits for all processes in every pass, so each must make the same passes.
        self.in_step = division.processes > 1 and any(isinstance(norm, nn.SyncBatchNorm) for norm in training)
        rows = count_rows(x)
        fewest, most = (total // division.processes, -(-total // division.processes)) if self.in_step else (rows, rows)
        count = -(-most // (division.micro_batch or most))
        if training:
            count = max(1, min(count, fewest // 2))  # it cannot normalise one row
        self.parts = [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]
        self.autocast = torch.get_autocast_dtype(self.device.type), torch.is_autocast_enabled(self.device.type)
        self.seed = int(torch.randint(2**62, ())) + division.own(total).start
        self.graph: Tensor | None = None

    def _run(self, part: slice) -> Tensor:
        """Each part has dropout masks of its own, and the same ones when it runs again."""
        on_gpu = self.device.type == "cuda"
        with (
            torch.random.fork_rng([self.device] if on_gpu else []),
            torch.autocast(self.device.type, *self.autocast, False),
        ):
            torch.default_generator.manual_seed(self.seed + part.start)
            if on_gpu:
                torch.cuda.default_generators[self.device.index].manual_seed(self.seed + part.start)
            return self.call(each_tensor(lambda tensor: tensor[part].clone(), self.x))  # the model may change it

    def forward(self, *, keep_graph: bool) -> Tensor:
        """A single part keeps its graph. Of several, each runs again on the way back."""
        with torch.set_grad_enabled(keep_graph and len(self.parts) == 1):
            own = torch.cat([self._run(part) for part in self.parts], self.dim)
        self.graph = own if own.requires_grad else None
        if self.division.processes == 1:
            return own.detach()
        statistics: list[Any] = [each for norm in self.norms for each in (norm.running_mean, norm.running_var)]
        for statistic, total in zip(statistics, _added(statistics), strict=True):
            statistic.data.copy_(total / self.division.processes)  # the graph holds them, and must see no change
        return self._gathered(own.detach().movedim(self.dim, 0)).movedim(0, self.dim)

    def _gathered(self, own: Tensor) -> Tensor:
        edges = self.division.edges(self.total)
        padded = own.new_zeros((-(-self.total // self.division.processes), *own.shape[1:]))
        padded[: len(own)] = own
        pieces = [torch.empty_like(padded) for _ in edges[1:]]
        with _answering():
            distributed.all_gather(pieces, padded)
        return torch.cat([piece[: last - first] for piece, first, last in zip(pieces, edges, edges[1:], strict=False)])

    def backward(self, slope: Tensor, trained: Sequence[Tensor]) -> list[Tensor]:
        division, totals = self.division, [torch.zeros_like(p) for p in trained]
        first, last = division.edges(self.total)[division.rank : division.rank + 2]
        for part in self.parts if first < last or self.in_step else ():
            with torch.enable_grad(), still_statistics(self.norms):
                outputs = self._run(part) if self.graph is None else self.graph
            if outputs.requires_grad:
                rows = part.stop - part.start
                own = slope.narrow(self.dim, first + part.start, rows) if first < last else torch.zeros_like(outputs)
                for total, gradient in zip(
                    totals, torch.autograd.grad(outputs, trained, own, materialize_grads=True), strict=True
                ):
                    total += gradient
        self.graph = None
        return totals if division.processes == 1 else _added(totals)


class _InParts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *trained: Tensor) -> Tensor:
        ctx.passes, ctx.trained = passes, trained
        return passes.forward(keep_graph=True)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.passes.backward(slopes[0], ctx.trained)


def _added(tensors: list[Tensor]) -> list[Tensor]:
    """Each tensor's sum over the processes, in one message."""
    if not tensors:
        return []
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    with _answering():
        distributed.all_reduce(flat)
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]


@contextmanager
def _answering() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        refuse_small_shared_memory(error)
        text = " ".join(str(error).split())
        if any(sign in text for sign in ("out of memory", "Failed to CUDA")):  # NCCL's "Failed to CUDA calloc"
            raise
        gist = text if len(text) <= 400 else f"{text[:200]} … {text[-200:]}"  # NCCL names the cause last
        raise LostProcess(f"another process has died or hangs ({gist})") from error


def refuse_small_shared_memory(error: RuntimeError) -> None:
    """If that is why NCCL failed. Starting the processes again would not help."""
    if "/dev/shm" in str(error):
        raise SettingError(
            f"NCCL has too little shared memory ({str(error).strip().splitlines()[-1][:200]}); "
            "enlarge /dev/shm, as with docker run --shm-size=1g, or set NCCL_SHM_DISABLE=1"
        ) from error


@contextmanager
def still_statistics(norms: Sequence[_BatchNorm]) -> Iterator[None]:
    """Afterwards BatchNorm's running statistics are as they were.

    Turning `track_running_stats` off would be less work, but SyncBatchNorm then skips a cast that autocast needs.
    """
    lazy = [norm for norm in norms if any(map(is_lazy, norm.buffers()))]
    saved = [(buffer, buffer.clone()) for norm in norms if norm not in lazy for buffer in norm.buffers(recurse=False)]
    try:
        yield
    finally:
        for buffer, value in saved:
            buffer.data.copy_(value)  # a graph may hold it, and must see no change
        for norm in lazy:
            if not any(map(is_lazy, norm.buffers())):
                for name, buffer in norm.named_buffers(recurse=False):
                    buffer.data.fill_(name == "running_var")  # as it begins

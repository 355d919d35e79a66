"""The setting `cuda_graph`: a compiled step's kernels are captured once, and then launched all together."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .graph import Graph


def replayed(graph: Graph) -> Graph:
    lasting = [place for place, slot in enumerate(graph.reads) if slot not in graph.writes]
    return replace(graph, run=_Replay(graph.run, lasting))


def capture(work: Callable[[], Sequence[Tensor]], device: torch.device) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """Record the work without doing it. Return a function that does it, and the tensors that will hold its results."""
    graph = torch.cuda.CUDAGraph()
    # torch's own capture stream lies on whichever GPU was first to capture. Another thread may be loading rows.
    stream = torch.cuda.Stream(device)
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        results = work()
    return graph.replay, results


def _with_same_strides(tensor: Tensor) -> Tensor:
    """Allocate a tensor like this one. `clone` would close the gaps of a slice, which the compiled code expects."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


def _without_repeats(tensor: Tensor) -> Tensor:
    """Undo `expand`, since torch refuses to write to entries that share their memory."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]


class _Replay:
    """Captured kernels work on fixed addresses. The inputs at the places `lasting`, such as the weights, are used
    where they are. The others are new at each step, and are copied to tensors of our own."""

    def __init__(self, run: Callable[..., Sequence[Tensor]], lasting: list[int]) -> None:
        self._run, self._lasting = run, lasting
        self._inputs: list[Tensor] = []
        self._captured: tuple[Callable[[], None], Sequence[Tensor]] | None = None

    def __call__(self, members: int, *inputs: Tensor) -> Sequence[Tensor]:
        if len({tensor.device for tensor in inputs}) > 1:  # a capture would keep a value on the host for good
            return self._run(members, *inputs)
        if not self._inputs or any(inputs[place] is not self._inputs[place] for place in self._lasting):
            self._inputs = [x if place in self._lasting else _with_same_strides(x) for place, x in enumerate(inputs)]
            self._captured = None
            return self._run(members, *inputs)  # a kernel's first launch tunes it, which a capture forbids
        for own, given in zip(self._inputs, inputs, strict=True):
            if own is not given:
                _without_repeats(own).copy_(_without_repeats(given))
        if self._captured is None:
            self._captured = capture(lambda: self._run(members, *self._inputs), inputs[0].device)
        replay, results = self._captured
        replay()
        return [result.clone() for result in results]

"""The setting `cuda_graph`: a compiled step's kernels are captured once, and then launched all together."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .graph import Graph


def replayed(graph: Graph) -> Graph:
    lasting = [place for place, slot in enumerate(graph.reads) if slot not in graph.writes]
    return replace(graph, run=_Replay(graph.run, lasting))


def capture(work: Callable[[], Sequence[Tensor]]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """Without doing the work: a function that does it, and the tensors in which that leaves the results."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # another thread may be loading rows
        results = work()
    return graph.replay, results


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
            self._inputs = [x if place in self._lasting else x.clone() for place, x in enumerate(inputs)]
            self._captured = None
            return self._run(members, *inputs)  # a kernel's first launch tunes it, which a capture forbids
        for own, given in zip(self._inputs, inputs, strict=True):
            if own is not given:
                own.copy_(given)
        self._captured = replay, results = self._captured or capture(lambda: self._run(members, *self._inputs))
        replay()
        return [result.clone() for result in results]

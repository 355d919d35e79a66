"""Where the model's inputs come from when they are not one tensor in memory."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

from torch import Tensor

#: What a model is called with. A dict is passed as one argument.
ModelInput = Tensor | dict[str, Any]


class Source(Protocol):
    """The inputs of some rows, loaded when they are asked for. Their outcomes stay in memory."""

    #: Equal for sources that give equal rows.
    fingerprint: str

    def __len__(self) -> int: ...

    def fetch(self, indices: list[int]) -> Any:
        """These rows, as an array, a tensor or a dict of them. It runs in a thread beside the step.

        A source that draws at random must say so, with an attribute `random = True`, and draw from torch's global
        stream. It then loads within the step, whose seed makes that repeatable. So does one with `quick = True`,
        for which a thread would cost more than it saves.

        A source that loads in other processes says in how many, as `loaders`. Its method `order(indices)` then makes
        any random draws at once, and returns a function that waits for the rows. So it loads ahead in any case.
        """


def loader_count(source: Source | None) -> int:
    return getattr(source, "loaders", 0)


class Share(NamedTuple):
    """One process's rows of a batch of `total` rows. The others are never loaded there."""

    rows: Any
    total: int


def each_tensor(function: Callable[[Any], Tensor], inputs: Any) -> ModelInput:
    if isinstance(inputs, Mapping):
        return {name: each_tensor(function, value) for name, value in inputs.items()}
    return function(inputs)


def count_rows(inputs: "ModelInput | Pending | Share") -> int:
    if isinstance(inputs, Share):
        return inputs.total
    return count_rows(next(iter(inputs.values()))) if isinstance(inputs, dict) else len(inputs)


class Pending:
    """Rows that have been drawn. They are loaded once: when they are first needed, or from `prefetch` on."""

    def __init__(self, source: Source, indices: list[int], prepare: Callable[[Any], ModelInput]) -> None:
        order = getattr(source, "order", None) if loader_count(source) else None
        self._fetch: Callable[[], Any] = order(indices) if order else partial(source.fetch, indices)
        self._indices, self._prepare = indices, prepare
        self._loading: Future[Any] | None = None

    def __len__(self) -> int:
        return len(self._indices)

    def prefetch(self) -> None:
        thread = ThreadPoolExecutor(1, "msvr-loader")
        self._loading = thread.submit(self._fetch)
        thread.shutdown(wait=False)

    @cached_property
    def inputs(self) -> ModelInput:
        return self._prepare(self._loading.result() if self._loading else self._fetch())


def loaded(inputs: Any) -> Any:
    if isinstance(inputs, Share):
        return Share(loaded(inputs.rows), inputs.total)
    if isinstance(inputs, dict):
        return {name: loaded(part) for name, part in inputs.items()}
    return inputs.inputs if isinstance(inputs, Pending) else inputs


def prefetch(inputs: ModelInput | Pending | Share) -> None:
    if isinstance(inputs, Share):
        prefetch(inputs.rows)
    if isinstance(inputs, Pending):
        inputs.prefetch()
    for part in inputs.values() if isinstance(inputs, dict) else ():
        prefetch(part)


class HostArray:
    """Rows that stay in the host's memory, since they would not fit on the GPU."""

    fingerprint = ""

    def __init__(self, x: Tensor) -> None:
        self.x = x

    def __len__(self) -> int:
        return len(self.x)

    def fetch(self, indices: list[int]) -> Tensor:
        return self.x[indices]

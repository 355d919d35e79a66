"""The rows of one split: their inputs, from a tensor or a source, and their outcomes."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .batches.division import Division
from .batches.sources import ModelInput, Pending, Share, Source, each_tensor, loaded, loader_count, prefetch
from .errors import SettingError
from .problem import upload


class Rows(nn.Module):
    """One split. Its tensors are buffers that no checkpoint holds, so they move with the problem.

    `x` is a tensor, or a `Source` whose rows are loaded as they are drawn. Inputs keep their dtype, but floats
    follow a cast of the problem, and images with a `mean` and `std` for each channel are standardised.
    """

    x: Tensor  # (rows, ...); for a source, no row but its dtype and device
    y: Tensor  # (rows, tasks) bool
    labelled: Tensor | None  # (rows, tasks) bool: false where a label is masked, and `y` then is too
    time: Tensor  # ranks
    given_time: Tensor
    event: Tensor
    group: Tensor
    sides: Tensor  # only `Pairs` have them
    mean: Tensor | None
    std: Tensor
    division = Division()

    def __init__(
        self,
        x: Tensor | Source,
        y: Tensor | None = None,
        *,
        time: Tensor | None = None,
        event: Tensor | None = None,
        group: Tensor | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        labelled: Tensor | None = None,
    ) -> None:
        super().__init__()
        labelled = None if labelled is None else labelled.reshape(len(labelled), -1).bool()
        y = None if y is None else y.reshape(len(y), -1).bool()
        outcomes = {
            "y": y if y is None or labelled is None else y & labelled,
            "labelled": labelled,
            # Only the order of times matters, and a rank survives a cast of the problem to float32.
            "time": None if time is None else _column("time", time).unique(return_inverse=True)[1],
            "given_time": None if time is None else _column("time", time).double(),
            "event": None if event is None else _column("event", event).bool(),
            "group": None if group is None else _column("group", group).long(),
            "sides": None,
        }
        for name, tensor in outcomes.items():
            if tensor is not None and len(tensor) != len(x):
                raise SettingError(f"{name} has {len(tensor)} rows, but x has {len(x)}")
        self.source = None if isinstance(x, Tensor) else x
        within_step = (getattr(x, "random", False) and not loader_count(self.source)) or getattr(x, "quick", False)
        self.loads_ahead = self.source is not None and not within_step
        scaling = {"mean": mean, "std": std}
        channels = {name: torch.tensor(v).view(-1, 1, 1) if v else None for name, v in scaling.items()}
        for name, tensor in {"x": x if isinstance(x, Tensor) else _no_rows(x), **outcomes, **channels}.items():
            self.register_buffer(name, tensor, persistent=False)

    def __len__(self) -> int:
        return len(self.x if self.source is None else self.source)

    def __getitem__(self, row: int) -> ModelInput:
        """One row's inputs, as a torch `Dataset` gives them."""
        return each_tensor(lambda x: x[0], self.features(torch.tensor([range(len(self))[row]], device=self.x.device)))

    def request(self, index: Tensor | slice) -> Any:
        """The inputs of these rows for a batch. Those of a source are not loaded yet, nor those of other processes."""
        if self.division.processes == 1:
            return self._request(index)
        rows = range(len(self))[index] if isinstance(index, slice) else index
        own = rows[self.division.own(len(rows))]
        return Share(self._request(slice(own.start, own.stop) if isinstance(own, range) else own), len(rows))

    def _request(self, index: Tensor | slice) -> ModelInput | Pending:
        if self.source is not None:
            indices = list(range(len(self))[index]) if isinstance(index, slice) else index.tolist()
            pending = Pending(self.source, indices, self._from_source)
            return pending if self.loads_ahead else pending.inputs
        # A slice is copied too: how a matrix product rounds can depend on where in memory its input begins.
        return self._standardised(self.x[index].clone() if isinstance(index, slice) else self.x.index_select(0, index))

    def masked(self, weight: Tensor, index: Tensor | slice, tasks: Tensor) -> Tensor:
        """The rows' weights or, if labels are masked, (tasks, rows) weights that are 0 there."""
        return weight if self.labelled is None else weight * self.labelled[index].T.index_select(0, tasks)

    def features(self, index: Tensor | slice) -> ModelInput:
        inputs: ModelInput = loaded(self._request(index))
        return inputs

    def _standardised(self, x: Tensor) -> Tensor:
        return x if self.mean is None else x.to(self.mean.dtype).sub_(self.mean).div_(self.std)

    def _from_source(self, fetched: Any) -> ModelInput:
        def prepare(value: Any) -> Tensor:
            x = upload(torch.asarray(value, copy=True), self.x.device)  # a source may hand out its own memory
            return self._standardised(x.to(self.x.dtype) if x.is_floating_point() else x)

        return each_tensor(prepare, fetched)

    def chunks(self, size: int) -> list[slice]:
        """Slices of about equal length, so that BatchNorm never meets a last one of a single row."""
        count = -(-len(self) // size)
        return [slice(len(self) * i // count, len(self) * (i + 1) // count) for i in range(count)]

    def in_chunks(self, size: int) -> Iterator[tuple[slice, ModelInput]]:
        """All rows in order. A source loads the next chunk while this one is used."""
        parts = self.chunks(size)
        coming = self.request(parts[0])
        for part, following in zip(parts, [*parts[1:], None], strict=True):
            x = loaded(coming)
            if following:
                prefetch(coming := self.request(following))
            yield part, x


class Pairs(Rows):
    """Rows of two sides that belong together. The model gets a dict with the keys "a" and "b".

    `sides` is (pairs, 2): a number for each side, equal where two sides are equal, in either column.
    By default all pairs differ.
    """

    def __init__(self, a: Rows, b: Rows, sides: Tensor | None = None) -> None:
        super().__init__(torch.zeros(1, 1, device=a.x.device).expand(len(a), 1))
        sides = torch.arange(len(a))[:, None].expand(-1, 2) if sides is None else sides
        if len(b) != len(a) or sides.shape != (len(a), 2):
            raise SettingError(
                f"pairs need equal lengths, and two numbers each, not {len(a)}, {len(b)} and {tuple(sides.shape)}"
            )
        self.a, self.b, self.sides = a, b, sides.long().to(a.x.device)
        self.loads_ahead = a.loads_ahead or b.loads_ahead

    def _request(self, index: Tensor | slice) -> ModelInput:
        return {"a": self.a._request(index), "b": self.b._request(index)}


def _column(name: str, tensor: Tensor) -> Tensor:
    if tensor.numel() != len(tensor):
        raise SettingError(f"{name} must have one value a row, not shape {tuple(tensor.shape)}")
    return tensor.reshape(-1)


def _no_rows(source: Source) -> Tensor:
    """An empty float tensor, with the shape of a row if that is one array."""
    first = each_tensor(lambda value: torch.asarray(value, copy=True), source.fetch([0]))
    if isinstance(first, dict):
        floats = (value.dtype for value in first.values() if value.is_floating_point())
        return torch.empty(0, dtype=next(floats, None))
    return torch.empty(0, *first.shape[1:], dtype=first.dtype if first.is_floating_point() else None)

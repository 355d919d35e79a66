"""All that a step reads beside its arguments: the tensors and the plain values of the problem and of the parts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from inspect import isfunction
from operator import getitem
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..parts.part import Part

PLAIN = (bool, int, float, str, type(None))


class Saved(NamedTuple):
    """What every slot held at one time, and for some slots a copy of their tensor."""

    values: list[Any]
    contents: dict[int, Tensor]


class Slots:
    """A slot is one entry of a dict, such as a module's buffers or a part's state. Slots are counted from 0."""

    def __init__(self, problem: nn.Module, parts: Iterable[Part]) -> None:
        self._problem = problem
        self._dicts: list[dict[str, Any]] = []
        self._owners: list[dict[str, Any]] = []
        self.names: list[str] = []
        #: For each slot, whether a tensor there has the members on its first axis.
        self.by_member: list[bool] = []
        for module in problem.modules():
            for entries in (module._parameters, module._buffers, vars(module)):
                self._add(entries, ())
        for part in parts:
            self._add(part.state, part.state)
            self._add(vars(part), part.by_member)

    def _add(self, entries: dict[str, Any], by_member: Iterable[str]) -> None:
        self._dicts.append(entries)
        for name, value in entries.items():
            if isinstance(value, (Tensor, *PLAIN)):
                self._owners.append(entries)
                self.names.append(name)
                self.by_member.append(name in by_member)

    @property
    def surroundings(self) -> list[Any]:
        """The attributes of the modules and the parts, and the globals of the files that define the modules."""
        # A user's file need not be in sys.modules any more, so its globals are taken from its code.
        kinds = {type(module) for module in self._problem.modules()}
        methods = [each for kind in kinds for each in (kind.forward, *vars(kind).values()) if isfunction(each)]
        files = {id(method.__globals__): method.__globals__ for method in methods}
        return [value for entries in (*self._dicts, *files.values()) for value in entries.values()]

    def read(self) -> list[Any]:
        return list(map(getitem, self._owners, self.names))

    def form(self) -> list[Any]:
        """The plain values, and all but the contents and the number of members of the tensors."""
        return [
            (x.shape[by_member:], by_member or x.stride(), x.dtype) if isinstance(x, Tensor) else x
            for x, by_member in zip(self.read(), self.by_member, strict=True)
        ]

    def make_contiguous(self) -> None:
        """A graph for any number of members knows no other layout of their tensors."""
        for slot, value in enumerate(self.read()):
            if self.by_member[slot] and isinstance(value, Tensor):
                self.write(slot, value.contiguous())

    def write(self, slot: int, value: Any) -> None:
        self._owners[slot][self.names[slot]] = value

    def save(self, changing: Iterable[int]) -> Saved:
        """Remember all slots. Only the tensors in the slots `changing` may be changed in place before `restore`."""
        values = self.read()
        return Saved(values, {slot: values[slot].clone() for slot in changing if isinstance(values[slot], Tensor)})

    def restore(self, saved: Saved) -> None:
        for slot, value in enumerate(saved.values):
            self.write(slot, value)
        for slot, content in saved.contents.items():
            if not saved.values[slot].equal(content):  # a constant may be a tensor that cannot be written to
                saved.values[slot].copy_(content)

    @contextmanager
    def holding(self, values: Sequence[Any]) -> Iterator[None]:
        """Afterwards every dict is as it was, whatever has been put into it."""
        before = [dict(entries) for entries in self._dicts]
        try:
            for slot, value in enumerate(values):
                self.write(slot, value)
            yield
        finally:
            for entries, saved in zip(self._dicts, before, strict=True):
                entries.clear()
                entries.update(saved)

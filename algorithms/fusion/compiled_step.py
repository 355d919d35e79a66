"""Runs a step's arithmetic as a compiled graph, if that gives the eager step's numbers, and otherwise says why not."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from ..batches.copies import map_tensors
from ..errors import NotCompiled
from ..parts.part import Part
from .comparison import Versions, first_difference
from .slots import Slots

if TYPE_CHECKING:
    from .graph import Graph

#: The first steps at each batch size are eager. They begin the state, and show whether batches keep their shape.
EAGER_STEPS = 3
#: A graph's first steps are also taken eagerly, and compared. A CUDA graph is captured in the second.
CHECKED_STEPS = 3
#: A run that has needed so many graphs goes on eagerly.
MOST_GRAPHS = 8
DIFFERS = (
    "its graph gives other numbers than the eager step (in {}), as when the model draws from a generator of its own "
    "or keeps state outside its tensors"
)


class Arguments(NamedTuple):
    """What differs from step to step."""

    #: Each has the members on its first axis.
    rates: Sequence[Tensor]
    #: Tensors and plain values, in tuples, lists, dicts and dataclasses.
    batch: Any


class CompiledStep:
    """Stands in for `step(arguments, before_pass)`, which calls `before_pass` ahead of each pass through the model.

    A graph takes for granted the shapes of its tensors, and every plain value in the batch, the problem and the parts.
    Together these are the step's *form*, and each form gets a graph. The number of members is no part of it.
    """

    def __init__(
        self,
        step: Callable[[Arguments, Callable[[], None]], None],
        problem: nn.Module,
        parts: Sequence[Part],
        *,
        cuda_graph: bool,
        bf16: bool,
    ) -> None:
        self._step, self._problem, self._parts, self._cuda_graph = step, problem, parts, cuda_graph
        self._bf16 = bf16
        self.graphs: dict[str, Graph] = {}
        #: How many steps have been checked for each number of members and form, and the latest step's two.
        self._checked: Counter[tuple[int, str]] = Counter()
        self._case = 0, ""
        #: The latest step's graph, what it found in the slots, and its batch without the tensors' contents.
        self._graph: Graph | None = None
        self._slots = Slots(problem, parts)
        self._held: list[Any] = []
        self._outline: Any = None
        self.why_eager: str | None = None

    @property
    def in_use(self) -> bool:
        return bool(self.graphs) and not self.why_eager

    @property
    def note(self) -> str | None:
        return self.why_eager and f"the step is not compiled, since {self.why_eager}"

    def forget(self) -> None:
        """Call this when the parts have loaded another state."""
        self._graph = None

    def give_up(self, why: str) -> None:
        self.why_eager, self._graph = why, None
        warnings.warn(str(self.note), NotCompiled, stacklevel=2)

    def take(self, arguments: Arguments, age: int, reseed: Callable[[], None], eager: Callable[[], None]) -> bool:
        """Take the step that follows `age` others at its batch size. Returns False if the caller must take it.

        `reseed` prepares the generators for a pass. `eager` takes the step without a graph, on a copy of the batch.
        """
        if self.why_eager:
            return False
        tensors: list[Tensor] = []

        def describe(tensor: Tensor) -> Any:
            tensors.append(tensor)
            return tensor.shape, tensor.stride(), tensor.dtype

        kind = arguments.rates[0].device.type
        autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        outline = map_tensors(describe, arguments.batch), autocast
        if age < EAGER_STEPS:
            self._watch(outline, first=age == 0)
            return False
        if self._graph is None or not self._is_as_before(outline):
            self._graph = self._find_graph(arguments, tensors, outline)
        if (graph := self._graph) is None:
            return False
        run = partial(self._run, graph, arguments.rates, tensors, reseed)
        if self._checked[self._case] < CHECKED_STEPS:
            self._checked[self._case] += 1
            precision = torch.bfloat16 if self._bf16 else autocast or arguments.rates[0].dtype
            self._take_both_ways(graph, run, eager, precision)
        else:
            run()
        return True

    def _run(self, graph: "Graph", rates: Sequence[Tensor], tensors: list[Tensor], reseed: Callable[[], None]) -> None:
        held = self._held
        noise = [each.draw(reseed) for each in graph.noise]
        results = graph.run(rates[0].shape[0], *[held[slot] for slot in graph.reads], *rates, *tensors, *noise)
        for slot, result in zip(graph.writes, results, strict=True):
            self._slots.write(slot, result)
            held[slot] = result

    def _take_both_ways(
        self, graph: "Graph", run: Callable[[], None], eager: Callable[[], None], precision: torch.dtype
    ) -> None:
        """Take the step eagerly, undo it, and run the graph. If the two differ, keep the eager result and give up.

        Otherwise the graph's result stays, so that a run's numbers do not depend on which of its steps were checked.
        """
        slots, used = self._slots, sorted({*graph.reads, *graph.writes})
        before = slots.save(used)
        eager()
        expected = slots.save(used)
        slots.restore(before)
        try:
            run()
            found = slots.read()
            tensors = [
                Versions(slots.names[slot], before.contents.get(slot, result), result, found[slot])
                for slot, result in expected.contents.items()
            ]
            name = first_difference(tensors, precision)
            why = name and DIFFERS.format(name)
        except Exception as error:
            why = f"its compiled code fails ({_first_line(error)})"
        if why:
            slots.restore(expected)
            self.give_up(why)

    def _watch(self, outline: Any, *, first: bool) -> None:
        if not first and self._outline is not None and repr(outline) != repr(self._outline):
            self.give_up("its batches differ in shape, as texts of different lengths do")
        self._graph, self._outline = None, outline

    def _is_as_before(self, outline: Any) -> bool:
        """A quick test. If it fails, the form may still be the same."""
        try:
            return all(map(is_, self._slots.read(), self._held)) and bool(outline == self._outline)
        except (KeyError, ValueError):  # an attribute is gone; or the batch holds arrays, which have no truth value
            return False

    def _find_graph(self, arguments: Arguments, tensors: list[Tensor], outline: Any) -> "Graph | None":
        self._slots = slots = Slots(self._problem, self._parts)
        slots.make_contiguous()
        self._held, self._outline, members = slots.read(), outline, len(arguments.rates[0])
        form = repr((slots.form(), outline, members > 1, torch.get_num_threads()))
        self._case = members, form
        if graph := self.graphs.get(form) or self.graphs.get(f"{members} {form}"):
            return graph
        if len(self.graphs) == MOST_GRAPHS:
            self.give_up(f"its shapes or options keep changing, and it has had {MOST_GRAPHS} graphs")
            return None
        try:
            graph = self._build(arguments, tensors)
        except Exception as error:  # the eager step will show any fault of the model's own
            self.give_up(_reason(error))
            return None
        self.graphs[form if graph.any_members else f"{members} {form}"] = graph
        return graph

    def _build(self, arguments: Arguments, tensors: list[Tensor]) -> "Graph":
        from .cuda_graph import replayed
        from .graph import build  # torch's compiler takes seconds to import

        def step(rates: Sequence[Tensor], others: Sequence[Tensor], before_pass: Callable[[], None]) -> None:
            remaining = iter(others)
            self._step(Arguments(rates, map_tensors(lambda _: next(remaining), arguments.batch)), before_pass)

        graph = build(step, self._slots, arguments.rates, tensors)
        return replayed(graph) if self._cuda_graph and arguments.rates[0].is_cuda else graph


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:200]


def _reason(error: Exception) -> str:
    text = f"{type(error).__name__}: {str(error).strip()}"
    if "InvalidCxxCompiler" in text:
        return "torch finds no C++ compiler; install g++, or name one in CXX"
    if "GuardOnDataDependent" in text:
        return "it cannot be traced (what it does depends on the values in a tensor)"
    return f"it cannot be traced ({_first_line(error)})"

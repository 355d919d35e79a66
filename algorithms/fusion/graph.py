"""Records a step as a graph. This file and `compiler.py` hold the private parts of torch that `compile` needs.

The eager code runs once on tensors that have shapes but no values, and torch notes each operation, those of autograd
included. `torch.compile`'s own front end cannot follow `torch.autograd.grad`, so its compiler gets the graph directly.
"""

import pickle
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .compiler import compiled
from .noise import Noise, Untraceable, draws_in, take_out_noise
from .slots import Slots

#: A graph for any number of members is always made as for this many, so that its rounding never depends on which
#: pack came first.
TYPICAL_MEMBERS = 13
#: A larger pack gets a graph for its own number.
MOST_MEMBERS = 256

#: From the rates, the batch's tensors, and a function to call before each pass through the model.
Step = Callable[[Sequence[Tensor], Sequence[Tensor], Callable[[], None]], None]
#: What this process has compiled, for the trials to come. Processes share torch's cache on the disk.
_compiled: dict[str, Callable[..., Sequence[Tensor]]] = {}


@dataclass(frozen=True)
class Graph:
    """Its inputs are the number of members, the tensors in the slots `reads`, the rates, the batch, and the noise."""

    run: Callable[..., Sequence[Tensor]]
    reads: list[int]
    #: The slots into which its results go. All else it changes in place.
    writes: list[int]
    noise: list[Noise]
    #: False if the code has asked how many members there are, as `len(w)` does.
    any_members: bool


def build(step: Step, slots: Slots, rates: Sequence[Tensor], batch: Sequence[Tensor]) -> Graph:
    members = len(rates[0])
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        if 1 < members <= MOST_MEMBERS:
            count = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.empty(TYPICAL_MEMBERS), static_shapes=False)
            with suppress(_NeedsMembers):
                return _build(step, slots, rates, batch, count.shape[0], count.fake_mode)
        return _build(step, slots, rates, batch, members, FakeTensorMode(shape_env=ShapeEnv()))


class _NeedsMembers(Exception):
    """The graph would not hold for every number of members."""


def _build(
    step: Step, slots: Slots, rates: Sequence[Tensor], batch: Sequence[Tensor], members: Any, mode: FakeTensorMode
) -> Graph:
    """`members` is a number, or a symbol of the `mode` that stands for any number above 1."""
    held = slots.read()
    filled = [slot for slot, value in enumerate(held) if isinstance(value, Tensor)]
    with mode:
        in_slots = [_fake(held[slot], members if slots.by_member[slot] else None) for slot in filled]
        fakes = in_slots, [_fake(x, members) for x in rates], [_fake(x, None) for x in batch]
    writes: list[int] = []
    pass_starts: list[int] = []

    def traced(_: int, in_slots: list[Tensor], rates: list[Tensor], batch: list[Tensor]) -> list[Tensor]:
        recorder: Any = get_proxy_mode()
        before = list((dict(enumerate(held)) | dict(zip(filled, in_slots, strict=True))).values())
        with slots.holding(before), _without_python_draws(slots.surroundings):
            step(rates, batch, lambda: pass_starts.append(len(draws_in(recorder.tracer.graph))))
            after = slots.read()
        writes.extend(_rebound(slots.names, before, after))
        return [after[slot].clone(memory_format=torch.contiguous_format) for slot in writes]

    any_members = isinstance(members, torch.SymInt)
    recorded = make_fx(traced, tracing_mode="symbolic" if any_members else "fake")(members, *fakes)
    graph = recorded.graph
    graph.set_codegen(fx.graph.CodeGen())  # so that it takes its inputs one by one, and not in lists
    noise, reads = take_out_noise(graph, pass_starts), []
    for slot, node in zip(filled, graph.find_nodes(op="placeholder")[1:], strict=False):
        reads.append(slot) if node.users else graph.erase_node(node)
    return Graph(_compile(fx.GraphModule(recorded, graph), members), reads, writes, noise, any_members)


def _fake(tensor: Tensor, members: Any) -> Tensor:
    """Call this under the fake mode. With `members`, they take the place of the first axis."""
    if members is None:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    return torch.empty((members, *tensor.shape[1:]), dtype=tensor.dtype, device=tensor.device)


@contextmanager
def _without_python_draws(surroundings: Sequence[Any]) -> Iterator[None]:
    """Refuse a draw from Python's or NumPy's global generator, or from one that is among the `surroundings`.

    A graph would repeat that draw at every step. The generators are left as they were.
    """
    streams = [(random.getstate, random.setstate)]
    streams += [(each.getstate, each.setstate) for each in surroundings if type(each) is random.Random]
    if numpy := sys.modules.get("numpy"):
        legacy = [numpy.random, *(each for each in surroundings if type(each) is numpy.random.RandomState)]
        streams += [(each.get_state, each.set_state) for each in legacy]
        for bits in (each.bit_generator for each in surroundings if type(each) is numpy.random.Generator):
            streams.append((partial(getattr, bits, "state"), partial(setattr, bits, "state")))
    before = [read() for read, _ in streams]
    try:
        yield
        if pickle.dumps([read() for read, _ in streams]) != pickle.dumps(before):
            raise Untraceable("it draws from Python's or NumPy's random numbers")
    finally:
        for (_, write), state in zip(streams, before, strict=True):
            write(state)


def _rebound(names: Sequence[str], before: Sequence[Any], after: Sequence[Any]) -> list[int]:
    """The slots that the step has given another tensor."""
    slots = []
    for slot, (old, new) in enumerate(zip(before, after, strict=True)):
        if isinstance(new, Tensor):
            slots += [slot] if new is not old else []
        elif new is not old and (isinstance(old, Tensor) or new != old):
            raise Untraceable(f"a step changes {names[slot]}, which is not a tensor")
    return slots


def _check_assumptions(members: Any) -> None:
    """Nothing may have been assumed of a symbol for the members, within the range that a pack can have."""
    if isinstance(members, torch.SymInt):
        shapes = members.node.shape_env
        condition = shapes.produce_guards_expression([members]) or "True"
        if not all(shapes.evaluate_guards_expression(condition, [count]) for count in range(2, MOST_MEMBERS + 1)):
            raise _NeedsMembers


def _compile(module: fx.GraphModule, members: Any) -> Callable[..., Sequence[Tensor]]:
    _check_assumptions(members)
    tensors = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")[1:]]
    constants = [buffer.tolist() for buffer in module.buffers()]
    layouts = [(x.shape, x.stride(), x.dtype, x.device) for x in tensors]
    if (key := repr((module.code, constants, layouts, torch.get_num_threads()))) not in _compiled:
        with torch.autocast(tensors[0].device.type, enabled=False):  # the graph has its casts already
            run = compiled(module, [members, *tensors])
        _check_assumptions(members)
        _compiled[key] = run
    return _compiled[key]

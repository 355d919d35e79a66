"""Takes the random draws out of a graph, such as dropout's masks.

Every point of a step must see the same masks, and a graph cannot reseed a generator. So they are drawn before the graph
runs, by the same operations as in an eager step, and are among its inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

NATIVE_DROPOUT = torch.ops.aten.native_dropout.default


class Untraceable(Exception):
    """Says what keeps a step from being one graph."""


class Noise(NamedTuple):
    operation: Any
    #: The size, stride, dtype and device of the tensor that the operation fills or imitates, if there is one.
    like: tuple[Any, ...] | None
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    #: Whether it is the first of a pass through the model, before which the generators are reseeded.
    opens_pass: bool

    def draw(self, reseed: Callable[[], None]) -> Tensor:
        if self.opens_pass:
            reseed()
        arguments = self.arguments
        if self.like:
            size, stride, dtype, device = self.like
            arguments = (torch.empty_strided(size, stride, dtype=dtype, device=device), *arguments)
        drawn: Tensor = self.operation(*arguments, **self.options)
        return drawn


def _dropout_mask(like: Tensor, p: float, train: bool | None) -> Tensor:
    """Draw the mask of `native_dropout`, which is CUDA's dropout. No other kernel draws the same one."""
    return torch.native_dropout(like, p, train)[1]


def apply_dropout_mask(x: Tensor, p: float, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return what `native_dropout` would, if it had drawn this mask."""
    return x * mask * (1 / (1 - p)), mask


def draws_in(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())]


def take_out_noise(graph: fx.Graph, pass_starts: Sequence[int]) -> list[Noise]:
    """Each draw becomes a further input, after all others. A pass starts after so many of the graph's draws."""
    found, last_input = [], graph.find_nodes(op="placeholder")[-1]
    for place, node in enumerate(draws_in(graph)):
        found.append(_noise_of(node, opens_pass=place in pass_starts))
        with graph.inserting_after(last_input):
            last_input = graph.placeholder(f"noise_{place}")
        is_dropout = node.target is NATIVE_DROPOUT
        last_input.meta["val"] = (node.meta["val"][1] if is_dropout else node.meta["val"]).clone()
        if is_dropout:
            node.target, node.args = apply_dropout_mask, (*node.args[:2], last_input)
        elif _fills(node):
            node.target, node.args, node.kwargs = torch.ops.aten.copy_.default, (node.args[0], last_input), {}
        else:
            node.replace_all_uses_with(last_input)
            graph.erase_node(node)
    return found


def _fills(node: Any) -> bool:
    return bool(node.target.overloadpacket.__name__.endswith("_"))


def _noise_of(node: Any, *, opens_pass: bool) -> Noise:
    def constant(argument: Any) -> int:
        if isinstance(argument.meta.get("val"), torch.SymInt):
            return int(argument.meta["val"])
        if argument.op == "get_attr":
            raise Untraceable("it draws from a generator of its own")
        raise Untraceable(f"{node.target} draws at random from what the step has computed")

    like, arguments = None, node.args
    is_dropout = node.target is NATIVE_DROPOUT
    if is_dropout or _fills(node) or node.target.overloadpacket.__name__.endswith("_like"):
        model, arguments = arguments[0].meta["val"], arguments[1:]
        like = [*map(int, model.shape)], [*map(int, model.stride())], model.dtype, model.device
    options: Any = fx.map_arg(node.kwargs, constant)
    operation = _dropout_mask if is_dropout else node.target
    return Noise(operation, like, fx.map_arg(arguments, constant), dict(options), opens_pass)

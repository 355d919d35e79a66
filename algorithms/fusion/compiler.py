"""Hands a recorded graph to torch's compiler, and steers it round three faults of that compiler."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor
from torch import Tensor, fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.fx_utils import get_node_storage

aten = torch.ops.aten


class _ReadBeforeWriting(CustomGraphPass):
    """The compiler moves all writes to its inputs to the graph's end. If one input is to get another's old value, as
    w_{t−1} gets w_t, it reads that value only there, when it may have been overwritten. So it is copied in time."""

    def __call__(self, graph: fx.Graph) -> None:
        inputs = {get_node_storage(node) for node in graph.find_nodes(op="placeholder")} - {None}
        writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
        for write in writes:
            if get_node_storage(source := write.args[1]) in inputs:
                with graph.inserting_after(max(source, graph.find_nodes(op="placeholder")[-1])):
                    copy = graph.call_function(aten.clone.default, (source,))
                with source.meta["val"].fake_mode:
                    copy.meta["val"] = source.meta["val"].clone()
                write.update_arg(1, copy)

    def uuid(self) -> Any:
        """For torch's cache on the disk."""
        return get_hash_for_files((__file__,))


def _allow_other_layouts(graph: fx.Graph) -> None:
    """A recorded `reshape` has become a `view`, which fails if the compiler lays the tensor out differently.

    It is turned back wherever a copy would do no harm, that is, if nothing writes to that memory later.
    """
    written: set[int | None] = set()
    for node in reversed(graph.nodes):
        if hasattr(node.target, "_schema") and node.target._schema.is_mutable:
            written.add(get_node_storage(node))
        elif node.target in (aten.view.default, aten._unsafe_view.default) and get_node_storage(node) not in written:
            node.target = aten.reshape.default


def _use_real_zeros(graph: fx.Graph) -> None:
    """A forward derivative makes zeros that have no memory. The compiled code would read it, and crash."""
    for node in graph.nodes:
        if node.target is aten._efficientzerotensor.default:
            node.target = aten.zeros.default


def compiled(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Sequence[Tensor]]:
    _allow_other_layouts(module.graph)
    _use_real_zeros(module.graph)
    module.recompile()
    # The caller checks the sizes. Patterns take long to look for, and are those of large models.
    options = {"size_asserts": False, "alignment_asserts": False, "pattern_matcher": False, "compile_threads": 1}
    run: Any = torch._inductor.compile(module, inputs, options | {"post_grad_custom_post_pass": _ReadBeforeWriting()})
    return run

"""Joins the batches of all processes under `DistributedDataParallel`, so that each moves the same tracker."""

import torch
from torch import Tensor, distributed
from torch.nn.functional import pad


def process_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def joined(output: Tensor, *columns: Tensor) -> list[Tensor]:
    """The rows of all processes, in their order. Each may bring any number, as (rows, ...) tensors.

    Only this process's outputs carry a gradient. It is multiplied by the number of processes, since
    `DistributedDataParallel` averages the gradients where the joined batch needs their sum.
    """
    count, rank, tensors = process_count(), distributed.get_rank(), (output, *columns)
    lengths = [output.new_zeros(1, dtype=torch.long) for _ in range(count)]
    distributed.all_gather(lengths, output.new_full((1,), len(output), dtype=torch.long))
    sizes, widths = torch.cat(lengths).tolist(), [tensor.shape[1:].numel() for tensor in tensors]

    table = torch.cat([_as_bits(t).reshape(len(t), width) for t, width in zip(tensors, widths, strict=True)], 1)
    table = pad(table, (0, 0, 0, max(sizes) - len(output)))
    tables = [torch.empty_like(table) for _ in range(count)]
    distributed.all_gather(tables, table)
    parts = torch.cat([each[:size] for each, size in zip(tables, sizes, strict=True)]).split(widths, 1)
    everyone, *rest = (_from_bits(part, like) for part, like in zip(parts, tensors, strict=True))

    pieces = list(everyone.split(sizes))
    pieces[rank] = pieces[rank] + count * (output - output.detach())
    return [torch.cat(pieces), *rest]


def _as_bits(tensor: Tensor) -> Tensor:
    """As int64, so that outputs, labels and ids of any size travel exactly, in one table."""
    return tensor.detach().double().view(torch.long) if tensor.is_floating_point() else tensor.long()


def _from_bits(bits: Tensor, like: Tensor) -> Tensor:
    return (bits.view(torch.float64) if like.is_floating_point() else bits).to(like.dtype).reshape(-1, *like.shape[1:])

"""Which worker an order needs."""

import torch

from ..function.worker import FunctionWorker
from ..training.inputs import Inputs
from ..training.worker import Order, Worker


def worker_for(
    order: Order, inputs: Inputs, device: torch.device, node: str = "local", gpu: str = "", rank: int | None = None
) -> Worker | FunctionWorker:
    """The user's training function picks its own device, among those that Ray shows it."""
    if "function" in next(iter(order.runs.values())):
        return FunctionWorker(order, node, gpu)
    return Worker(order, inputs, device, node, gpu, rank)

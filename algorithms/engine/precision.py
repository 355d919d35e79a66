"""Full float32 on CUDA, for the methods that subtract two evaluations."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep CUDA's float32 at full precision. By default its convolutions round their inputs to 10 bits.

    torch has an old and a new set of switches, and reading an old one raises while they disagree. So both are set,
    unless the caller has made them disagree already.
    """
    backends: Any = torch.backends
    switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    with ExitStack() as undo:
        for switch in (*switches, backends.mkldnn.matmul):  # the old switch for matrix products sets the last too
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            undo.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield

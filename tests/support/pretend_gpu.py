"""A GPU for machines that have none. Tensors stay on the CPU, but those sent to "cuda" say that they are there.

An operation that mixes them with others raises, as it would on a GPU, and each read by the host is recorded.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
#: These wait for the device, since their result or its size depends on its values.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "bincount", "_unique2"}
#: On a GPU these accept other arguments from the CPU, if their first is on the GPU.
INDEXING = {"index", "index_put_", "index_put"}


def tensors(*things):
    return [leaf for leaf in tree_leaves(things) if isinstance(leaf, torch.Tensor)]


def is_on_gpu(tensor):
    """The tag is on the storage, so that views have it too."""
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return not tensor._is_zerotensor() and hasattr(tensor.untyped_storage(), "on_gpu")


def tag(result, gpu):
    with torch._C.DisableTorchFunction():
        for tensor in tensors(result):
            if tensor.dtype == torch.float64 and not gpu.has_float64:
                raise TypeError("this device has no float64")
            if not torch._C._functorch.is_functorch_wrapped_tensor(tensor) and not tensor._is_zerotensor():
                tensor.untyped_storage().on_gpu = True
    return result


class Operations(TorchDispatchMode):
    """Sees every kernel, those of a backward pass too."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, given = function.overloadpacket.__name__, tensors(args, kwargs)
        there = [tensor for tensor in given if is_on_gpu(tensor)]
        here = [tensor for tensor in given if tensor.dim() and not is_on_gpu(tensor) and not tensor._is_zerotensor()]
        if there and here and name != "copy_" and not (name in INDEXING and is_on_gpu(args[0])):
            raise RuntimeError(f"{name} mixes tensors of the GPU and the CPU")
        if there and (name in WAITING or (name == "copy_" and not is_on_gpu(args[0]))):
            self.gpu.reads.append(name)
        result = function(*args, **(kwargs or {}))
        if name == "copy_" or self.gpu.leaving:
            return result
        made_there = there or (self.gpu.inside and (not given or name == "lift_fresh"))
        return tag(result, self.gpu) if made_there else result


class Calls(TorchFunctionMode):
    """Sees what Python asks for: where a tensor is, and where it should go."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        there = any(map(is_on_gpu, tensors(args, kwargs)))
        if name == "__get__" and there and function.__self__.__name__ in ("device", "is_cuda"):
            return GPU if function.__self__.__name__ == "device" else True
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu"):
            return self._moved(*args, **kwargs) if name == "to" else self._moved(args[0], "cpu")
        if name == "numpy" and there:
            raise TypeError("can't convert a tensor of the GPU to numpy")
        if name == "tolist" and there:
            self.gpu.reads.append(name)
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
        self.gpu.inside = there  # what such a call makes from nothing is on the GPU too
        try:
            return function(*args, **kwargs)
        finally:
            self.gpu.inside = False

    def _moved(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], torch.Tensor):
            wanted, dtype = is_on_gpu(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            wanted = is_on_gpu(tensor) if device is None else device.type == "cuda"
        crosses = wanted != is_on_gpu(tensor)
        if crosses and not wanted:
            self.gpu.reads.append("cpu")
        self.gpu.leaving = not wanted
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        self.gpu.leaving = False
        return tag(result, self.gpu) if wanted else result


@contextmanager
def pretend_gpu(memory=2**33, has_float64=True):
    """Without float64 it raises the TypeError of Apple's MPS."""
    gpu = SimpleNamespace(reads=[], inside=False, leaving=False, has_float64=has_float64)
    generator = torch.Generator()
    cuda = {
        "default_generators": (generator,),
        "get_rng_state": lambda device: generator.get_state(),
        "set_rng_state": lambda state, device: generator.set_state(state),
        "get_device_properties": lambda device: SimpleNamespace(total_memory=memory),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(Calls(gpu))
        stack.enter_context(Operations(gpu))
        yield gpu

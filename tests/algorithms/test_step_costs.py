"""What a step must not do. Each watcher is also shown to catch a step that does."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import EVERY_FORM, make_objective, run

from msvr.algorithms import Solver
from msvr.algorithms.methods import METHODS
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.trackers import Tracker

SMALL = {"lr": 0.05, "alpha": 0.3, "beta": 0.2, "blocks_per_step": 2, "samples_per_block": 4}
#: These touch only the indexed rows of their first argument.
INDEXED = {"index", "index_select", "index_copy_"}
#: On a GPU, each of these waits for the device.
READS = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "bincount", "_unique2", "tolist", "cpu", "numpy"}


class Operations(TorchDispatchMode):
    """Records the operations, and the largest tensor that one reads or writes whole."""

    def __init__(self):
        super().__init__()
        self.names, self.largest = set(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        self.names.add(name)
        touched = [args[name in INDEXED :], kwargs, None if name.endswith("_") else result]
        sizes = [leaf.numel() for leaf in tree_leaves(touched) if isinstance(leaf, torch.Tensor)]
        self.largest = max([self.largest, *([] if function.is_view else sizes)])
        return result


class Calls(TorchFunctionMode):
    """Records the methods that are called. On a CPU, `tolist` and `cpu` reach no operation."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.add(getattr(function, "__name__", ""))
        return function(*args, **(kwargs or {}))


def largest_tensor(method):
    solver = run(Solver(Planted(50_000, 2, 3), method, **SMALL), 2)
    with Operations() as operations:
        solver.step()
    return operations.largest


def reads(form):
    solver = run(Solver(make_objective(form), "msvr-v3", update="amsgrad", clip=1.0, snapshot_every=9, **SMALL), 1)
    with Operations() as operations, Calls() as calls:
        solver.step()
    return (operations.names | calls.names) & READS


def plant(monkeypatch, fault):
    write = Tracker.write
    monkeypatch.setattr(Tracker, "write", lambda tracker, *rest: (fault(tracker.state["u"]), write(tracker, *rest)))


@pytest.mark.parametrize("method", METHODS)
def test_a_step_does_no_work_in_proportion_to_the_blocks(method):
    assert 0 < largest_tensor(method) < 10_000


@pytest.mark.parametrize("fault", [torch.clone, torch.sum, lambda u: u.copy_(u), lambda u: u.mul_(1)])
def test_work_on_the_whole_tracker_is_caught(monkeypatch, fault):
    plant(monkeypatch, fault)
    assert largest_tensor("msvr-v2") >= 50_000


@pytest.mark.parametrize("form", EVERY_FORM)
def test_a_step_never_reads_a_value_back_from_the_device(form):
    assert reads(form) == set()


@pytest.mark.parametrize("read", ["tolist", "cpu", "numpy", "item", "__bool__", "nonzero"])
def test_a_read_is_caught(monkeypatch, read):
    plant(monkeypatch, lambda u: getattr(u.sum(), read)())
    assert reads("auc")

"""A step does no work in proportion to the blocks. The watcher is also shown to catch one that does."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import run

from msvr.algorithms import Solver
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.parts.trackers import Tracker

SMALL = {"lr": 0.05, "alpha": 0.3, "beta": 0.2, "blocks_per_step": 2, "samples_per_block": 4}
#: These touch only the indexed rows of their first argument.
INDEXED = {"index", "index_select", "index_copy_"}


class Operations(TorchDispatchMode):
    """Records the largest tensor that an operation reads or writes whole."""

    def __init__(self):
        super().__init__()
        self.largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        touched = [args[name in INDEXED :], kwargs, None if name.endswith("_") else result]
        sizes = [leaf.numel() for leaf in tree_leaves(touched) if isinstance(leaf, torch.Tensor)]
        self.largest = max([self.largest, *([] if function.is_view else sizes)])
        return result


def largest_tensor(method):
    solver = run(Solver(Planted(50_000, 2, 3), method, **SMALL), 2)
    with Operations() as operations:
        solver.step()
    return operations.largest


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

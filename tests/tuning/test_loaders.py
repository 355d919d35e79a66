"""`data.loaders`: a user's dataset loads in other processes, and gives the same results."""

import os
import random
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from processes import wait_for
from toys import flat, run

from msvr.algorithms import Solver
from msvr.tuning import build_problem

X = torch.randn(120, 4, generator=torch.Generator().manual_seed(0))


def dataset_of(make_input):
    """Its class is local, so it travels to the loaders whole, as one from a notebook does."""
    labels = (X[:, 0] > 0).long().tolist()

    class Rows:
        targets = labels

        def __len__(self):
            return len(labels)

        def __getitem__(self, row):
            return make_input(row), labels[row]

    return lambda: Rows()


def solver_on(make_input, model=None, **data):
    job = {"data": {"dataset": dataset_of(make_input), **data}} | ({"model": model} if model else {})
    return Solver(build_problem(job, "cpu"), "msvr-v2", lr=0.1, samples_per_block=9)


@pytest.mark.parametrize(
    ("make_input", "data"),
    [
        (lambda row: X[row], {}),
        (lambda row: X[row] + 0.1 * (torch.randn(4) + np.random.normal() + random.random()), {}),
        (lambda row: Image.new("RGB", (8, 8), (row, 2 * row, 9)), {"size": 8}),
    ],
    ids=["plain", "random", "images"],
)
def test_loaders_change_no_result_and_a_run_resumes_with_others(make_input, data):
    alone, shared, resumed = (solver_on(make_input, "linear", loaders=count, **data) for count in (0, 2, 0))
    resumed.load_state_dict(run(shared, 3).state_dict())
    assert shared.problem.data.source.items.loaders.count == 2
    for solver in (run(shared, 3), run(resumed, 3)):
        assert torch.equal(flat(solver.problem), flat(run(alone, 6 - alone.t).problem))
    scores = []
    for solver in (shared, alone):
        torch.manual_seed(0)  # random transforms act on the validation rows too
        scores.append(solver.problem.evaluate("val"))
    assert scores[0] == scores[1]


def test_slow_items_load_in_other_processes_by_default_and_quick_ones_here():
    def process_ids(seconds):
        solver = solver_on(lambda row: time.sleep(seconds) or torch.tensor([float(os.getpid())]))
        return set(solver.problem.data.features(slice(40)).flatten().tolist())

    assert process_ids(0) == {os.getpid()}
    assert os.getpid() not in process_ids(0.003)


def test_a_dataset_that_cannot_be_sent_loads_here_with_a_note(capsys):
    lock = threading.Lock()
    assert run(solver_on(lambda row: X[row] * (not lock.locked()), loaders=2), 2).t == 2
    assert capsys.readouterr().err.count("is loaded by the process that trains") == 1


def test_an_error_in_a_loader_reaches_the_caller(tmp_path):
    def make_input(row):
        if (tmp_path / "broken").exists():
            raise OSError("the disk is gone")
        return X[row]

    solver = solver_on(make_input, loaders=1)
    (tmp_path / "broken").touch()
    with pytest.raises(OSError, match="the disk is gone"):
        run(solver, 2)


def test_loaders_end_with_a_process_that_is_killed(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import torch
from msvr.tuning import build_problem

def rows():
    return [(torch.ones(2) * row, row % 2) for row in range(60)]

problem = build_problem({"data": {"dataset": rows, "loaders": 2}}, "cpu")
print(problem.data.source.loaders, flush=True)
input()
""")
    with psutil.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"2\n"
        family = process.children(recursive=True)
        process.kill()

    def alive():
        return [each for each in psutil.wait_procs(family, 0)[1] if each.status() != psutil.STATUS_ZOMBIE]

    assert len(family) >= 2
    wait_for(lambda: not alive(), "the loaders to end", 30)

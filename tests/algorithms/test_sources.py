import threading

import pytest
import torch
from torch import nn
from toys import FORMS, flat, make_objective, make_rows, run

from msvr.algorithms import Solver
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.rows import Rows

SMALL = {"lr": 0.05, "gamma_scale": 0.1, "blocks_per_step": 2, "samples_per_block": 4, "snapshot_every": 3}


class Fetched:
    fingerprint = "fetched"

    def __init__(self, x, wrap=lambda rows: rows.numpy()):
        self.x, self.wrap, self.calls = x, wrap, []

    def __len__(self):
        return len(self.x)

    def fetch(self, indices):
        self.calls.append((threading.current_thread(), indices))
        return self.wrap(self.x[indices])


def streamed(**options):
    rows = make_rows()
    return Rows(Fetched(rows.x, **options), rows.y, time=rows.time, event=rows.event, group=rows.group)


@pytest.mark.parametrize("method", ["sox", "msvr-v3"])
@pytest.mark.parametrize("form", FORMS)
def test_rows_from_a_source_train_as_rows_in_memory_do(form, method):
    memory, source = (run(Solver(make_objective(form, rows=r), method, **SMALL), 7) for r in (None, streamed()))
    assert torch.equal(flat(source.problem), flat(memory.problem))
    assert (measure(source), source.samples) == (measure(memory), memory.samples)


def test_a_batch_is_loaded_once_and_ahead_of_its_step_in_another_thread():
    solver = Solver(make_objective("auc", rows=streamed()), "msvr-v2", **SMALL)
    calls = solver.problem.data.source.calls
    solver.start()
    calls.clear()
    run(solver, 5)
    for thread in threading.enumerate():
        if thread.name.startswith("msvr-loader"):
            thread.join()
    assert len(calls) == 5 + solver.problem.steps_ahead > 5
    assert threading.current_thread() not in {thread for thread, _ in calls}


def test_batches_that_were_drawn_early_change_neither_a_resume_nor_a_step_on_given_blocks():
    memory, early = (run(Solver(make_objective("ap", rows=r), **SMALL), 4) for r in (None, streamed()))
    resumed = Solver(make_objective("ap", rows=streamed()), **SMALL)
    resumed.load_state_dict(early.state_dict())
    for solver in (memory, early, resumed):
        run(solver, 2).step(torch.tensor([0, 1]))
        run(solver, 2)
    assert torch.equal(flat(early.problem), flat(memory.problem))
    assert torch.equal(flat(resumed.problem), flat(memory.problem))


class Keyed(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.net = mlp((5,), outputs, hidden=[6])

    def forward(self, inputs):
        assert inputs["mask"].dtype == torch.bool
        return self.net(inputs["values"] * inputs["mask"])


@pytest.mark.parametrize("form", FORMS)
def test_inputs_may_be_a_dict_of_tensors(form):
    rows = streamed(wrap=lambda x: {"values": x, "mask": x.isfinite()})
    keyed, plain = (run(Solver(make_objective(form, *own), "msvr-v3", **SMALL), 4) for own in ((Keyed, rows), ()))
    assert torch.equal(flat(keyed.problem), flat(plain.problem))


@pytest.mark.parametrize("name", [name for name in OBJECTIVES if name in FORMS])
def test_an_embedding_trains_on_integer_inputs(name):
    tokens = torch.arange(200) % 10
    outcomes = {"time": 10 - tokens, "event": torch.ones(200), "group": tokens % 2}
    problem = OBJECTIVES[name].load()(nn.Embedding(10, 1), Rows(tokens, tokens > 5, **outcomes))
    nn.init.zeros_(problem.model.weight)
    run(Solver(problem, "sox", update="adam", lr=0.05), 150)
    assert problem.evaluate("train") > 0.8  # from 0.5

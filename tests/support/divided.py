"""Runs every objective. As a program, it is one of several processes, and saves its results."""

import sys
from pathlib import Path

import torch
from toys import EVERY_FORM, flat, in_turn, make_objective, make_rows, run

from msvr.algorithms import Solver
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.rows import Rows

CASES = in_turn((*EVERY_FORM, "planted"), ("msvr-v3", "sox", "msvr-v3", "msvr-v2"))
STEPS = 5
#: Some steps' rows divide by three processes and some do not, and planted's two leave the third process none.
SETTINGS = {"lr": 0.02, "alpha": 0.3, "beta": 0.3, "gamma_scale": 0.01, "blocks_per_step": 2, "samples_per_block": 7}


def trained(form, method, **more):
    problem = Planted(6, 8, 3) if form == "planted" else make_objective(form)
    solver = run(Solver(problem, method, snapshot_every=3, **SETTINGS | more), STEPS)
    return torch.cat([flat(problem), torch.tensor(measure(solver)[0], dtype=torch.float64)])


class Counted:
    """A source that counts the rows that it loads."""

    fingerprint, rows = "", 0

    def __init__(self, x):
        self.x = x

    def __len__(self):
        return len(self.x)

    def fetch(self, indices):
        self.rows += len(indices)
        return self.x[indices]


def rows_loaded(**more):
    rows = make_rows()
    source = Counted(rows.x)
    problem = make_objective("cross-entropy", rows=Rows(source, rows.y))
    source.rows, problem.steps_ahead = 0, 0
    run(Solver(problem, "msvr-v3", **SETTINGS | {"samples_per_block": 12} | more), 4)
    return source.rows


def with_batch_norm_and_dropout(**more):
    def network(shape, outputs):
        return cnn(shape, outputs, channels=[3], dropout=0.3, batch_norm=True)

    problem = make_objective("auc", network, make_rows(shape=(1, 4, 4)))
    run(Solver(problem, "msvr-v2", steps=8, warm_start=0.5, **SETTINGS | more), 8)
    return problem.state_dict()


if __name__ == "__main__":
    folder, rank, processes = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=processes)
    results = {" ".join(case): trained(*case, over_processes=True) for case in CASES}
    results["both"] = trained("ap", "msvr-v2", over_processes=True, micro_batch=2)
    results["loaded"] = rows_loaded(over_processes=True)
    results["norm"] = with_batch_norm_and_dropout(over_processes=True)
    torch.save(results, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()

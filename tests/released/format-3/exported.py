"""Trains an exported msvr-tune config with a bare Solver."""

import torch

from msvr.algorithms import Solver
from msvr.algorithms.monitor import score
from msvr.tuning import build_problem, model_weights

SETTINGS = {'method': 'bsgd',
 'rule': 'stagewise',
 'update': 'adamw',
 'blocks_per_step': 3,
 'samples_per_block': 128,
 'lr': 0.04578775739155647,
 'alpha': 0.03212921495937769,
 'weight_decay': 0.2555010094889955,
 'stages': 4,
 'growth': 2.0,
 'batch_growth': 1.0,
 'reference': {'blocks_per_step': 3, 'samples_per_block': 128, 'samples': 4000}}
JOB = {'data': {'path': '/project/churn.csv',
          'labels': ['plan'],
          'numbers': 'robust',
          'drop': ['months']},
 'model': {'name': 'mlp',
           'hidden': [4],
           'dropout': 0.0,
           'freeze': [],
           'augment': False,
           'head_only': False},
 'metric': {'name': 'auc'},
 'objective': {'name': 'softmax'},
 'seed': 0}

torch.set_num_threads(1)
problem = build_problem(JOB)  # or any msvr.algorithms.Problem of your own
solver = Solver(problem, seed=0, samples=4000, **SETTINGS)
best = None
for mark in solver.schedule.marks(min(2, solver.steps), over_steps=True):
    while solver.steps_done < mark:
        solver.step()
    loss = score(problem, "val") * (-1 if problem.mode == "max" else 1)
    if best is None or loss < best:
        best, kept = loss, {name: tensor.clone() for name, tensor in problem.state_dict().items()}
problem.load_state_dict(kept)
print(problem.metric, "val", score(problem, "val"), "test", score(problem, "test"))
torch.save(problem.state_dict(), "problem.pt")
torch.save(model_weights(problem), "trained.pt")

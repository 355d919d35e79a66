"""Trains an exported msvr-tune config with a bare Solver."""

import torch

from msvr.algorithms import Solver
from msvr.algorithms.monitor import score
from msvr.tuning import build_problem

SETTINGS = {'method': 'msvr-v2',
 'rule': 'stagewise',
 'update': 'adam',
 'blocks_per_step': 1,
 'samples_per_block': 64,
 'lr': 0.013421811834966943,
 'alpha': 0.12802913906045657,
 'beta': 0.191241633219478,
 'gamma_scale': 0.06461858240853131,
 'stages': 2,
 'growth': 2.0,
 'reference': {'blocks_per_step': 1, 'samples_per_block': 128, 'samples': 4000}}
JOB = {'data': {'path': '/project/churn.csv', 'labels': ['left'], 'drop': ['months', 'site']},
 'model': {'name': 'mlp', 'hidden': [4], 'dropout': 0.0, 'freeze': [], 'augment': False},
 'metric': {'name': 'auc'},
 'objective': {'name': 'auc', 'margin': 1.0, 'sampling': 'shared'},
 'seed': 0}

torch.set_num_threads(1)
problem = build_problem(JOB)  # or any msvr.algorithms.Problem of your own
solver = Solver(problem, seed=0, samples=4000, **SETTINGS)
for _ in range(solver.steps):
    solver.step()
print(problem.metric, "val", score(problem, "val"), "test", score(problem, "test"))
torch.save(problem.state_dict(), "problem.pt")

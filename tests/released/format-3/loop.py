"""A training loop that takes the steps of a run that msvr-tune found.

To train on batches of your own, put msvr.algorithms.losses.AUCLoss in the place of ObjectiveLoss.
"""

import torch

from msvr.algorithms.losses import ObjectiveLoss, StudyBatches
from msvr.algorithms.monitor import score
from msvr.algorithms.optim import MSVR
from msvr.tuning import build_problem, model_weights

JOB = {'data': {'path': '/project/churn.csv', 'labels': ['plan'], 'numbers': 'robust', 'drop': ['months']},
 'model': {'name': 'mlp', 'hidden': [4], 'dropout': 0.1, 'freeze': [], 'augment': False, 'head_only': False},
 'metric': {'name': 'auc'},
 'objective': {'name': 'auc', 'margin': 0.5, 'sampling': 'shared'},
 'seed': 0}
# Ordinary training comes first, unless this is None.
WARM_START = None
TUNED = {'solver': {'method': 'sox',
            'rule': 'stagewise',
            'lr': 0.0021237853476632758,
            'alpha': 0.23739005310598923,
            'beta': 0.235050201810874,
            'blocks_per_step': 3,
            'samples_per_block': 64,
            'update': 'adamw',
            'weight_decay': 0.06235398388569183,
            'stages': 4,
            'reference': {'blocks_per_step': 3, 'samples_per_block': 128, 'samples': 4000}},
 'budget': {'samples': 4000},
 'seed': 0}
# The model is judged after so many steps, and the best one is kept.
EVALUATIONS = [30, 61]

torch.set_num_threads(1)  # rounding depends on it
problem = build_problem(JOB)  # the study's rows, after PREPROCESSING below, and its starting weights
model, augment = problem.model, problem.augment or torch.nn.Identity()
phases = [(problem.warm_problem(), WARM_START), (problem, TUNED)] if WARM_START else [(problem, TUNED)]


def backward(batch):
    loss = loss_fn(model(augment(batch.x)), batch)
    loss.backward()
    return loss


step, best, kept = 0, float("inf"), None
for objective, config in phases:
    loss_fn = ObjectiveLoss(objective)
    optimizer = MSVR.from_config(config, objective.parameters(), loss_fn)
    batches = StudyBatches(objective, optimizer.schedule, config["seed"])
    optimizer.start(backward, batches.opening())

    for batch in batches.steps(optimizer.steps):
        optimizer.zero_grad()
        optimizer.step(lambda: backward(batch))
        step += 1
        if step in EVALUATIONS and (error := score(problem, "val") * (-1 if problem.mode == "max" else 1)) < best:
            best, kept = error, {name: tensor.clone() for name, tensor in problem.state_dict().items()}

problem.load_state_dict(kept or problem.state_dict())
print(problem.metric, "val", score(problem, "val"), "test", score(problem, "test"))
torch.save(model_weights(problem), "trained.pt")

# What was fitted on the training rows to turn a file's columns into the model's input. New rows need the same:
# msvr.datasets.load.load_features("new.csv", PREPROCESSING) gives it for a table. `msvr predict` also prepares texts
# and images.
PREPROCESSING = {'dialect': {'format': None,
             'header': True,
             'delimiter': None,
             'decimal': None,
             'thousands': None,
             'skip_rows': None,
             'encoding': 'utf-8-sig',
             'missing': [],
             'not_missing': [],
             'channels': None},
 'kind': 'table',
 'columns': ['age', 'plan', 'left', 'months', 'site'],
 'named': True,
 'outcomes': ['plan'],
 'case_sensitive': False,
 'numbers': 'robust',
 'features': [{'name': 'age',
               'limits': [-98.60000000000002, 179.50000000000003],
               'fill': 39.693251533742334,
               'marks_missing': True,
               'mean': 39.693251533742334,
               'scale': 9.722739955877367,
               'blank': 0.029761904761904767,
               'range': [9.0, 63.0]},
              {'name': 'left', 'categories': ['no', 'yes'], 'blank': 0.0},
              {'name': 'site', 'categories': ['north', 'south', 'west'], 'blank': 0.0}]}

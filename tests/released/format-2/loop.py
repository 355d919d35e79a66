"""A training loop with the settings that msvr-tune found. A loader draws other batches than the study did."""

import torch
from torch.utils.data import DataLoader, StackDataset

from msvr.algorithms import losses
from msvr.algorithms.monitor import score
from msvr.algorithms.optim import MSVR
from msvr.algorithms.outputs import scores_in
from msvr.tuning import build_problem, model_weights

STEPS, BATCH = 30, 128
SETTINGS = {'method': 'sox',
 'update': 'adamw',
 'rule': 'cosine',
 'lr': 0.010260743263155413,
 'alpha': 0.0659679466217031,
 'beta': 0.2956504807462294,
 'order': 'before',
 'weight_decay': 0.007253153683937584,
 'blocks_per_step': 3,
 'samples_per_block': 128}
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
 'objective': {'name': 'auc', 'margin': 1.0, 'sampling': 'shared'},
 'seed': 0}

torch.manual_seed(0)
problem = build_problem(JOB)  # the study's rows and starting weights; put your own in their place
model, train = problem.model, problem.data
best = {"loss": float("inf")}


def keep_if_best():
    if (loss := score(problem, "val") * (-1 if problem.mode == "max" else 1)) < best["loss"]:
        best.update(loss=loss, weights={name: tensor.clone() for name, tensor in model.state_dict().items()})


sampler = torch.utils.data.RandomSampler(train, num_samples=STEPS * BATCH)
loader = DataLoader(losses.Indexed(StackDataset(train, train.y)), BATCH, sampler=sampler)

groups = [{'params': model.parameters()}]
loss_fn = losses.AUCLoss(train.y, margin=1.0)
optimizer = MSVR([*groups, {'params': loss_fn.parameters()}], loss_fn, steps=STEPS, **SETTINGS)
for step, (x, y, index) in enumerate(loader, 1):

    def closure():
        optimizer.zero_grad()
        output = scores_in(model(x))
        loss = loss_fn(output, y)
        loss.backward()
        return loss

    optimizer.step(closure)
    if step % 15 == 0 or step == STEPS:
        keep_if_best()

model.load_state_dict(best["weights"])
print(problem.metric, "val", score(problem, "val"), "test", score(problem, "test"))
torch.save(model_weights(problem), "trained.pt")

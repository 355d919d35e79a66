"""Each loss on the rows of toys.py, and a loop round it. They need torch alone."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from toys import make_rows

from msvr.algorithms import losses
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.optim import MSVR

NAMES = ("auc", "ap", "pauc", "cox", "group-dro")
CLASSES = {"auc": losses.AUCLoss, "ap": losses.APLoss, "pauc": losses.PartialAUCLoss}


def make_loss(name, rows, **options):
    if name == "cox":
        return losses.CoxLoss(rows.time, rows.event, **options).double()
    if name == "group-dro":
        return losses.GroupDROLoss(rows.group, **options).double()
    return CLASSES[name](rows.y, **options).double()


def call(name, loss_fn, output, rows, index):
    if name == "cox":
        return loss_fn(output, index)
    if name == "group-dro":
        each = binary_cross_entropy_with_logits(output, rows.y[index].to(output), reduction="none")
        return loss_fn(each, rows.group[index])
    return loss_fn(output, rows.y[index], index)


def make_model(outputs, *layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 6), *layers, nn.Tanh(), nn.Linear(6, outputs)).double()


class Loop:
    def __init__(self, name, method="msvr-v2", layers=(), tasks=2, **settings):
        self.name, self.rows = name, make_rows(tasks=1 if name == "cox" else tasks)
        self.model, self.loss_fn = make_model(self.rows.y.shape[1], *layers), make_loss(name, self.rows)
        self.optimizer = MSVR(self.parameters(), self.loss_fn, method, **{"lr": 0.02} | settings)

    def parameters(self):
        return [*self.loss_fn.parameters(), *self.model.parameters()]

    def objective(self):
        """The study's objective on the same model."""
        return OBJECTIVES[self.name].load()(self.model, self.rows).double()

    def loss(self, index):
        return call(self.name, self.loss_fn, self.model(self.rows.x[index]), self.rows, index)

    def step(self, index):
        def closure():
            self.optimizer.zero_grad()
            loss = self.loss(index)
            loss.backward()
            return loss

        return self.optimizer.step(closure)

    def run(self, steps):
        for t in steps:
            torch.manual_seed(t)
            self.step(torch.randperm(60)[:16])
        return self

    def state(self):
        return {name: getattr(self, name).state_dict() for name in ("model", "loss_fn", "optimizer")}

    def load(self, state):
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)
        return self

    def result(self):
        """A copy of the weights, statistics and tracker."""
        return {name: value.clone() for name, value in (self.model.state_dict() | self.loss_fn.state_dict()).items()}


def noisy(name, method):
    layers = nn.BatchNorm1d(6), nn.Dropout(0.2)
    return Loop(name, method, layers, rule="anneal", steps=12, warmup=0.3, order="before")


class PairLoop(Loop):
    def __init__(self, name, method, **settings):
        self.model, self.loss_fn = make_model(4), losses.ContrastiveLoss(60, temperature=0.3)
        self.x = torch.randn(60, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        self.optimizer = MSVR(self.parameters(), self.loss_fn, method, **settings)

    def loss(self, index):
        return self.loss_fn(self.model(self.x[index]), self.model(self.x[index].roll(1, 1)), index)


def make_loop(name, method, settings):
    return (PairLoop if name == "contrastive" else Loop)(name, method, **settings)

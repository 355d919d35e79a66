"""`msvr export --format loop`: a run config as a plain torch loop, with one of our losses and `MSVR`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from pprint import pformat
from typing import Any, NamedTuple

import torch

from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.optim import FURTHER
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.schedules.costs import Planner
from msvr.algorithms.schedules.schedule import RATES, Schedule
from msvr.algorithms.settings import Settings, applies

from ..config import RunConfig, default_objective, transfer
from ..console import say
from ..errors import InputError, exit_is_failure
from ..training.inputs import Inputs
from ..training.problems import make_problem
from .export import note_functions, ranked_configs
from .scripts import loss_of

TEMPLATE = '''\
"""A training loop with the settings that msvr-tune found. A loader draws other batches than the study did."""

import torch
from torch.utils.data import DataLoader, StackDataset

from msvr.algorithms import losses
from msvr.algorithms.monitor import score
from msvr.algorithms.optim import MSVR
from msvr.algorithms.outputs import scores_in
from msvr.tuning import build_problem, model_weights

STEPS, BATCH = {steps}, {batch}
SETTINGS = {settings}
JOB = {job}

torch.manual_seed({seed})
problem = build_problem(JOB)  # the study's rows and starting weights; put your own in their place
model, train = problem.model, problem.data
{keeping}{warm_start}{sampler}
{loader}

{setup}
for step, (x, {names}index) in enumerate(loader, 1):

    def closure():
        optimizer.zero_grad()
        output = scores_in(model({inputs}))
        loss = {call}
        loss.backward()
        return loss

    optimizer.step(closure)
{evaluation}
print(problem.metric, "val", score(problem, "val"), "test", score(problem, "test"))
torch.save(model_weights(problem), "trained.pt")
'''
KEEPING = """best = {{"loss": float("inf")}}


def keep_if_best():
    if (loss := {loss}) < best["loss"]:
        best.update(loss=loss, weights={{name: tensor.clone() for name, tensor in model.state_dict().items()}})


"""
EVALUATION = """    if step % {every} == 0 or step == STEPS:
        keep_if_best()

model.load_state_dict(best["weights"])"""
WARM_START = """# The warm start is ordinary cross-entropy training.
{groups}
optimizer = MSVR(groups, steps={steps}, **{settings})
for step in range(1, {steps} + 1):
    index = torch.randint(len(train), (BATCH,), device=train.y.device)
    x, y = train.features(index), train.y[index]
    optimizer.zero_grad()
    output = scores_in(model({inputs}))
    {call}.backward()
    optimizer.step()
{evaluation}
"""
EVENLY = """kind = train.{}.flatten().long().cpu()  # each is drawn equally often
sampler = torch.utils.data.WeightedRandomSampler(1 / kind.bincount()[kind], STEPS * BATCH)"""
AT_RANDOM = "sampler = torch.utils.data.RandomSampler(train, num_samples=STEPS * BATCH)"
GROUPS = """backbone = problem.backbone_parameters()
head = [p for p in model.parameters() if all(p is not other for other in backbone)]
groups = [{{"params": head}}, {{"params": backbone, "lr": {lr!r}}}]"""
BINARY = "torch.nn.functional.binary_cross_entropy_with_logits(output.view(y.shape), y.to(output){})"


class Form(NamedTuple):
    """An objective in a loop. Each of `columns` comes from the loader; the first is what is sampled evenly."""

    loss: str | None
    built_from: str
    call: str
    columns: tuple[str, ...] = ("y",)


FORMS = {
    "auc": Form("AUCLoss", "train.y", "loss_fn(output, y)"),
    "ap": Form("APLoss", "train.y", "loss_fn(output, y, index)"),
    "pauc": Form("PartialAUCLoss", "train.y", "loss_fn(output, y, index)"),
    "cox": Form("CoxLoss", "train.time, train.event", "loss_fn(output, index)", ("event",)),
    "group-dro": Form("GroupDROLoss", "train.group", "loss_fn({}, group)", ("group", "y")),
    "cross-entropy": Form(None, "", BINARY.format("")),
    "contrastive": Form(
        "ContrastiveLoss", "len(train), sides=train.sides.T", "loss_fn(*output.chunk(2, 1), index)", ()
    ),
    "infonce": Form(None, "", "within_batch(*output.chunk(2, 1))", ()),
}


@exit_is_failure()
def export_loop(location: str | Path, *, method: str | None = None, overrides: Iterable[str] = ()) -> str:
    """For the best trial whose method a loop can run. This reads the data, on which the number of steps depends."""
    overrides = list(overrides)
    for place, found in enumerate(ranked_configs(location, method)):
        config, run, _ = transfer.move(found, overrides)
        if not run.supervised:
            raise InputError("a loop needs a model on rows of data; use --format python for this study")
        if not METHODS[run.solver.method].snapshots:
            if place:
                say(f"note: a loop cannot run a -v3 method, so this is the best other trial, of {run.solver.method}")
            note_functions(run)
            return as_loop(config, run)
    raise InputError("a loop cannot run a -v3 method, and no other trial is complete; use --format python")


def as_loop(config: dict[str, Any], run: RunConfig) -> str:
    """Every value is written with `repr`, so a user's text stays text."""
    inputs = Inputs(run)
    inputs.defers_features = True
    problem = make_problem(run, inputs, torch.device("cpu"))
    assert isinstance(problem, Supervised)
    schedule = Planner(problem).schedule(replace(run.solver, warmup=0), samples=run.budget.samples)
    if run.solver.backbone_lr_scale != 1:
        parameters = GROUPS.format(lr=schedule.rates(0)[0] * run.solver.backbone_lr_scale)
    else:
        parameters = "groups = [{'params': model.parameters()}]"
    objective = run.objective or default_objective(run.data)
    form = FORMS[objective.name]
    options = "".join(f", {k}={v!r}" for k, v in objective.options.items() if k not in ("sampling", "max_fpr"))
    setup = "optimizer = MSVR(groups, steps=STEPS, **SETTINGS)"
    if form.loss:
        setup = (
            f"loss_fn = losses.{form.loss}({form.built_from}{options})\n"
            "optimizer = MSVR([*groups, {'params': loss_fn.parameters()}], loss_fn, steps=STEPS, **SETTINGS)"
        )
    if objective.name == "infonce":
        setup += f"\nwithin_batch = losses.ContrastiveLoss(len(train){options}).eval()"
    softmax = 'torch.nn.functional.cross_entropy(output, y.to(output), reduction="none")'
    even = form.loss and form.columns and (problem.tasks == 1 or "group" in form.columns)
    job = {key: value for key, value in config.items() if key not in ("solver", "budget", "threads")}
    x, best = "problem.augment(x)" if problem.augment else "x", run.budget.keep == "best"
    every = max(1, (schedule.total_steps or 1) // run.budget.evaluations)
    warm_start = WARM_START.format(
        groups=parameters,
        steps=schedule.warm_steps,
        settings=_warm_settings(run.solver, schedule),
        inputs=x,
        call=BINARY.format(""),
        evaluation=f"    if step % {every} == 0:\n        keep_if_best()\n" if best else "",
    )
    return TEMPLATE.format(
        keeping=KEEPING.format(loss=loss_of(run)) if best else "",
        warm_start=warm_start if schedule.warm_steps else "",
        evaluation=EVALUATION.format(every=every) if best else "",
        steps=schedule.steps,
        batch=schedule.costs.step,
        settings=pformat(_settings(run.solver, schedule, problem), sort_dicts=False, width=100),
        job=pformat(job, sort_dicts=False, width=100),
        seed=run.seed,
        sampler=EVENLY.format(form.columns[0]) if even else AT_RANDOM,
        loader=_loader(form, problem),
        setup=f"{parameters}\n{setup}",
        names="".join(f"{name}, " for name in form.columns),
        inputs=x,
        call=form.call.format(softmax if problem.exclusive else BINARY.format(', reduction="none"')),
    )


def _loader(form: Form, problem: Supervised) -> str:
    if problem.data.source is None and form.columns:
        columns = ", ".join(f"train.{name}" for name in form.columns)
        return f"loader = DataLoader(losses.Indexed(StackDataset(train, {columns})), BATCH, sampler=sampler)"
    columns = "".join(f"train.{name}[index], " for name in form.columns)  # texts are padded a batch at a time
    batches = "DataLoader(range(len(train)), BATCH, sampler=sampler)"
    return f"loader = ((train.features(index), {columns}index) for index in {batches})"


def _warm_settings(solver: Settings, schedule: Schedule) -> dict[str, Any]:
    inherited = {name: getattr(solver, name) for name in ("update", "weight_decay", "clip", "warmup")}
    return {"method": "bsgd", "rule": "cosine", "lr": schedule.rates(0)[0], **inherited}


def _settings(solver: Settings, schedule: Schedule, problem: Supervised) -> dict[str, Any]:
    """With the rates at which the run began, so that the loop needs no reference shape."""
    rates = dict(zip(RATES, schedule.rates(0), strict=True))
    if schedule.rule.anneals:
        rates["beta"] = solver.beta
    chosen = {"method": solver.method, "update": solver.update, "rule": solver.rule_name, **rates}
    chosen |= {"order": solver.order or problem.default_order, "gamma_scale": solver.gamma_scale}
    names = [name for name in ("weight_decay", *FURTHER) if name not in (*chosen, "reference")]
    chosen |= {name: value for name in names if (value := getattr(solver, name)) != getattr(Settings, name)}
    return {name: value for name, value in chosen.items() if applies(name, solver.method, solver.rule)}

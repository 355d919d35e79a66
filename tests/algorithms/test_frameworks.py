"""The losses and the optimiser under Lightning, Accelerate, Hugging Face's Trainer and `torch.distributed`."""

import subprocess
import sys
from pathlib import Path

import lightning
import means
import pytest
import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from lightning.pytorch.callbacks import LearningRateMonitor, WeightAveraging
from lightning.pytorch.loggers import CSVLogger
from loops import NAMES, Loop, make_model
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.utils.data import DataLoader, TensorDataset
from toys import make_rows
from transformers import Trainer, TrainingArguments

from msvr.algorithms import SettingError
from msvr.algorithms.losses import APLoss, Indexed
from msvr.algorithms.metrics import average_precision
from msvr.algorithms.optim import MSVR

pytestmark = pytest.mark.filterwarnings("ignore:::lightning.*")
ROWS, HELD_OUT = make_rows(tasks=1), make_rows(40, tasks=1, seed=1)


class Ranker(lightning.LightningModule):
    def __init__(self, **settings):
        super().__init__()
        self.settings = {"lr": 0.03} | settings
        self.model, self.loss_fn = make_model(1, torch.nn.BatchNorm1d(6)), APLoss(ROWS.y)

    def training_step(self, batch):
        x, y, index = batch
        loss = self.loss_fn(self.model(x), y, index)
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val", self.loss_fn(self.model(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = MSVR(self.parameters(), self.loss_fn, **self.settings)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def fit(folder, epochs, checkpoint=None, settings=(), **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=epochs, default_root_dir=folder, accelerator="cpu", **quiet | options)
    train = DataLoader(Indexed(TensorDataset(ROWS.x, ROWS.y)), batch_size=20)
    module = Ranker(**dict(settings))
    trainer.fit(module, train, DataLoader(TensorDataset(HELD_OUT.x, HELD_OUT.y), batch_size=13), ckpt_path=checkpoint)
    return trainer, module


def test_lightning_fits_checkpoints_and_resumes(tmp_path):
    _, whole = fit(tmp_path / "whole", 8)
    assert average_precision(whole.model.eval()(HELD_OUT.x).T, HELD_OUT.y.T) > 0.7
    half, _ = fit(tmp_path / "half", 3)
    trainer, resumed = fit(tmp_path / "half", 8, half.checkpoint_callback.best_model_path)
    assert trainer.global_step == 24
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(SettingError, match="accumulated"):
        fit(tmp_path / "accumulated", 1, accumulate_grad_batches=2)


class Generating(lightning.LightningModule):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.matcher = kind, means.Matcher()

    def training_step(self, batch):
        return self.matcher(batch)

    def configure_optimizers(self):
        return means.OPTIMIZERS[self.kind](self.matcher)


@pytest.mark.parametrize("kind", means.OPTIMIZERS)
def test_lightning_corrects_tracked_means_while_it_accumulates_and_resumes_them(tmp_path, kind):
    def generator(epochs, checkpoint=None, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=epochs, default_root_dir=tmp_path, accelerator="cpu", **quiet | options)
        loader = DataLoader([means.noise(t) for t in range(24)], batch_size=None)
        trainer.fit(module := Generating(kind), loader, ckpt_path=checkpoint)
        return module.matcher, trainer.checkpoint_callback.best_model_path

    torch.testing.assert_close(generator(1)[0].state_dict(), means.trained(kind, range(24))[0].state_dict())
    whole, _ = generator(3, accumulate_grad_batches=3)
    resumed, _ = generator(3, generator(1, accumulate_grad_batches=3)[1], accumulate_grad_batches=3)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert whole.distance() < means.Matcher().distance() / 4


def test_lightning_logs_one_loss_under_every_method(tmp_path):
    logged = [
        fit(tmp_path, 1, settings={"method": method, "lr": 1e-9})[0].callback_metrics["loss"].item()
        for method in ("sox", "msvr-v1", "msvr-v2")
    ]
    assert logged == pytest.approx([logged[0]] * 3, rel=1e-5)


def test_lightning_monitors_momentum_and_averages_weights(tmp_path):
    callbacks = [LearningRateMonitor(log_momentum=True), WeightAveraging(use_buffers=True)]
    trainer, averaged = fit(tmp_path, 2, callbacks=callbacks, logger=CSVLogger(tmp_path), log_every_n_steps=1)
    assert trainer.callback_metrics["lr-MSVR-momentum"] == pytest.approx(0.9)
    torch.testing.assert_close(averaged.loss_fn.state_dict(), fit(tmp_path, 2)[1].loss_fn.state_dict())


def test_momentum_follows_an_alpha_that_is_set_later():
    built, changed = Loop("ap", alpha=0.5), Loop("ap")
    changed.optimizer.param_groups[0]["alpha"] = 0.5
    torch.testing.assert_close(changed.run(range(3)).result(), built.run(range(3)).result())
    assert changed.optimizer.param_groups[0]["momentum"] == 0.5


def test_accelerate_takes_the_same_steps_and_its_accumulation_is_refused():
    try:
        accelerator, loop = Accelerator(cpu=True), Loop("ap")
        loop.optimizer = accelerator.prepare(loop.optimizer)
        loop.run(range(3))
        accelerator.gradient_accumulation_steps = 4
        torch.testing.assert_close(loop.result(), Loop("ap").run(range(3)).result())  # this one is not wrapped
        with pytest.raises(SettingError, match="accumulates gradients over 4 batches"):
            loop.run(range(1))
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()


class RankingTrainer(Trainer):
    def compute_loss(self, model, inputs, **options):
        output = model(inputs["input"])
        return sum(loss_fn(output, inputs["labels"], inputs.get("index")) for loss_fn in self.losses)


@pytest.fixture
def make_trainer(tmp_path):
    def make(way, **options):
        model, losses = make_model(1), [APLoss(ROWS.y)]
        if way == "two losses":
            losses.append(APLoss(ROWS.y, margin=0.5))
        if way == "in the model":
            model[0].loss_fn = losses[0]
        optimizer = MSVR(model.parameters(), losses[0], "sox", lr=0.03) if way == "MSVR" else None
        quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "per_device_train_batch_size": 20}
        arguments = TrainingArguments(tmp_path, max_steps=9, save_steps=3, learning_rate=0.03, **quiet, **options)
        rows = Indexed([{"input": x, "labels": y} for x, y in zip(ROWS.x, ROWS.y, strict=True)])
        trainer = RankingTrainer(model, arguments, train_dataset=rows, optimizers=(optimizer, None))
        trainer.losses = losses
        return trainer

    yield make
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("way", ["two losses", "in the model", "MSVR"])
def test_hugging_faces_trainer_resumes_the_tracker(make_trainer, tmp_path, way):
    def result(checkpoint):
        trainer = make_trainer(way, remove_unused_columns=False)
        trainer.train(resume_from_checkpoint=checkpoint and str(tmp_path / checkpoint))
        return [part.state_dict() for part in (trainer.model, *trainer.losses)]

    whole = result(None)
    torch.testing.assert_close(result("checkpoint-3"), whole, rtol=0, atol=0)
    if way == "two losses":  # the resumed run has written this checkpoint anew
        torch.testing.assert_close(result("checkpoint-6"), whole, rtol=0, atol=0)


def test_an_index_that_hugging_faces_trainer_has_dropped_is_explained(make_trainer):
    with pytest.raises(SettingError, match="set remove_unused_columns=False"):
        make_trainer("one loss", label_names=["labels"]).train()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize(
    ("name", "method", "steps", "flat"),
    [("auc", "sox", 3, False), ("cox", "msvr-v2", 3, False), ("ap", "msvr-v2", 3, True), ("ap", "msvr-v2", 0, False)],
)
def test_a_distributed_checkpoint_resumes_exactly(tmp_path, name, method, steps, flat):
    first, second, whole = (Loop(name, method, rule="cosine", steps=6) for _ in range(3))
    options = StateDictOptions(flatten_optimizer_state_dict=flat)

    def both(loop):
        return torch.nn.ModuleList([loop.model, loop.loss_fn]), loop.optimizer

    def state(loop):
        return dict(zip(("model", "optim"), get_state_dict(*both(loop), options=options), strict=True))

    dcp.save(state(first.run(range(steps))), checkpoint_id=tmp_path)
    dcp.load(read := state(second), checkpoint_id=tmp_path)
    set_state_dict(*both(second), model_state_dict=read["model"], optim_state_dict=read["optim"], options=options)
    whole.run(range(6))
    for loop in (first, second):
        torch.testing.assert_close(loop.run(range(steps, 6)).result(), whole.result(), rtol=0, atol=0)


PROCESS = """
import sys, torch
from loops import NAMES, Loop
from msvr.algorithms.optim import MSVR
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from toys import in_turn
import means

folder, rank, results = sys.argv[1], int(sys.argv[2]), {}
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
for name, method in in_turn(NAMES, ("msvr-v2", "msvr-v1", "sox")):
    loop = Loop(name, method)
    model = loop.model
    loop.model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    for t in range(8):
        torch.manual_seed(t)
        loop.step(torch.randperm(60)[:16].tensor_split([1 + t])[rank])
    if rank == 0:  # one process may validate alone
        with torch.no_grad():
            loop.model = model
            loop.loss(torch.arange(60))
    loop.model = model
    results[name, method] = loop.result()
for kind, make in means.OPTIMIZERS.items():
    matcher = means.Matcher()
    optimizer, shared = make(matcher), DistributedDataParallel(matcher)
    for t in range(8):
        means.step(shared, optimizer, means.noise(t).tensor_split([1 + t])[rank])
    results["means", kind] = matcher.state_dict()
for method in ("sox", "msvr-v1", "msvr-v2"):
    loop = Loop("auc", method)
    fully_shard(loop.model, mesh=init_device_mesh("cpu", (2,)))
    loop.optimizer = MSVR(loop.parameters(), loop.loss_fn, method, clip=0.01, update="plain", lr=5)
    for t in range(3):
        loop.step(torch.arange(10 * t, 10 * t + 30).chunk(2)[rank])
        with torch.no_grad():  # validation leaves the weights gathered
            loop.model(loop.rows.x)
    results["sharded", method] = {name: w.full_tensor() for name, w in loop.model.state_dict().items()}
torch.save(results, f"{folder}/{rank}.pt")
torch.distributed.destroy_process_group()
"""


def test_two_processes_equal_one_with_the_joined_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    support = Path(__file__).parents[1] / "support"
    processes = [subprocess.Popen([sys.executable, "-c", PROCESS, tmp_path, rank], cwd=support) for rank in "01"]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for method in ("sox", "msvr-v1", "msvr-v2"):
        whole = Loop("auc", method, clip=0.01, update="plain", lr=5)
        for t in range(3):
            whole.step(torch.arange(10 * t, 10 * t + 30))
        torch.testing.assert_close(first.pop(("sharded", method)), whole.model.state_dict(), rtol=0, atol=1e-9)
    for kind in means.OPTIMIZERS:
        torch.testing.assert_close(first.pop(("means", kind)), means.trained(kind)[0].state_dict(), rtol=0, atol=1e-8)
    assert {name for name, _ in first} == set(NAMES)
    torch.testing.assert_close(first, {case: Loop(*case).run(range(8)).result() for case in first}, rtol=0, atol=1e-9)

"""The losses and the optimiser under Lightning and `DistributedDataParallel`."""

import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
from loops import NAMES, Loop, make_model
from torch.utils.data import DataLoader, TensorDataset
from toys import make_rows

from msvr.algorithms import SettingError
from msvr.algorithms.losses import APLoss, Indexed
from msvr.algorithms.metrics import average_precision
from msvr.algorithms.optim import MSVR

pytestmark = pytest.mark.filterwarnings("ignore:::lightning.*")
ROWS, HELD_OUT = make_rows(tasks=1), make_rows(40, tasks=1, seed=1)


class Ranker(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.loss_fn = make_model(1, torch.nn.BatchNorm1d(6)), APLoss(ROWS.y)

    def training_step(self, batch):
        x, y, index = batch
        return self.loss_fn(self.model(x), y, index)

    def validation_step(self, batch):
        self.log("val", self.loss_fn(self.model(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = MSVR(self.parameters(), self.loss_fn, lr=0.03, order="before")
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def fit(folder, epochs, checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=epochs, default_root_dir=folder, accelerator="cpu", **quiet, **options)
    train = DataLoader(Indexed(TensorDataset(ROWS.x, ROWS.y)), batch_size=20)
    module = Ranker()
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


PROCESS = """
import sys, torch
from loops import NAMES, Loop
from torch.nn.parallel import DistributedDataParallel

folder, rank, results = sys.argv[1], int(sys.argv[2]), {}
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
for name in NAMES:
    for method in ("sox", "msvr-v1", "msvr-v2"):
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
    assert {name for name, _ in first} == set(NAMES)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, {case: Loop(*case).run(range(8)).result() for case in first}, rtol=0, atol=1e-9)

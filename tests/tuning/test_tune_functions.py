"""Functions that were written for Ray Tune. tests/cluster has one that goes on from its checkpoint."""

from pathlib import Path

import pytest
from commands import elsewhere, own_study  # noqa: F401
from ray import tune
from ray.tune.examples.pbt_function import pbt_function

from msvr.tuning import load
from msvr.tuning.commands.tune import run_here

pytestmark = pytest.mark.usefixtures("without_reports", "elsewhere")


def test_rays_endless_example_ends_when_it_says_done_and_its_best_checkpoint_is_kept():
    def train(config, *, example):
        assert tune.get_context().get_trial_resources().required_resources == {"CPU": 0.5}
        assert Path(tune.get_context().get_trial_dir()).samefile(".")
        report = tune.report
        tune.report = lambda metrics, checkpoint: report(
            metrics | {"done": metrics["mean_accuracy"] > 10}, checkpoint=checkpoint
        )
        example(config)

    trainable = tune.with_resources(tune.with_parameters(train, example=pbt_function), {"cpu": 0.5})
    study = {"function": trainable, "metric": {"name": "mean_accuracy", "mode": "min"}, "budget": {"trials": 1}}
    run_here(study | {"space": {"lr": tune.loguniform(1e-3, 2e-3), "seed": 3}}, "out")
    record = load("out")
    *earlier, last = record.steps.mean_accuracy
    assert max(earlier) <= 10 < last
    assert (record.study["seed"], record.trials.state[0]) == (3, "complete")
    kept = {f"tune_checkpoint_{n}" for n in (record.trials.kept_evaluation[0], len(record.steps))}
    assert {folder.parent.name for folder in Path("out/trials/0").rglob("checkpoint.json")} == kept


LIGHTNING = """
    import lightning, torch
    from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback

    class Line(lightning.LightningModule):
        def __init__(self, x):
            super().__init__()
            self.x, self.layer = x, torch.nn.Linear(1, 1)
        def training_step(self, batch):
            return self.layer(batch).square().mean()
        def validation_step(self, batch):
            self.log("val_loss", self.x + 1 / (1 + self.current_epoch))
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(config):
        callback = TuneReportCheckpointCallback({"e": "val_loss"})
        batches = torch.utils.data.DataLoader(torch.ones(2, 1))
        trainer = lightning.Trainer(max_epochs=2, callbacks=[callback], logger=False, enable_checkpointing=False)
        trainer.fit(Line(config["x"]), batches, batches)
"""


def test_a_lightning_module_reports_through_rays_callback_and_is_pruned():
    record = own_study(LIGHTNING, space={"x": [0, 1, 2, 3]}, search={"start": [{"x": x} for x in range(4)]})
    assert record.trials.state.tolist() == ["complete"] * 3 + ["pruned"]
    assert record.steps.query("trial == 0").e.tolist() == [1, 0.5]
    assert Path("out/trials/0/tune_checkpoint_2/checkpoint").exists()

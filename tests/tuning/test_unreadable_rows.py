"""A row of the user's dataset that cannot be read, and is first needed when training is over. The model is kept."""

import pandas as pd
import pytest
import torch

from msvr.tuning import train
from msvr.tuning.commands.tune import run_here

pytestmark = pytest.mark.usefixtures("without_reports")


def job_with_a_lost_test_row():
    x = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))

    class Rows:
        targets = (x[:, 0] > 0).long().tolist()

        def __init__(self, scale, lost=None):
            self.scale, self.lost = scale, lost

        def __len__(self):
            return len(x)

        def __getitem__(self, row):
            if row == self.lost:
                raise FileNotFoundError(2, "No such file or directory", "scans/77.npy")
            return self.scale * x[row], self.targets[row]

    return {"data": {"dataset": lambda: {"train": Rows(1), "val": Rows(2), "test": Rows(3, 77)}}, "model": "linear"}


@pytest.mark.parametrize(("command", "budget"), [(train, {}), (run_here, {"trials": 2})])
def test_the_row_is_named_and_the_model_is_kept_with_its_calibration(command, budget, tmp_path, capsys):
    summary = command(job_with_a_lost_test_row() | {"budget": budget | {"samples": 2000, "evaluations": 2}}, tmp_path)
    assert summary["test"] is None
    assert "scans/77.npy" in capsys.readouterr().err
    assert (tmp_path / "model.pt").exists()
    assert "calibration" in (tmp_path / "model.json").read_text()
    assert set(pd.read_parquet(tmp_path / "outputs.parquet").split) == {"val"}

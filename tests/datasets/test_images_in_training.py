"""What a model gets of images, from files and from a user's dataset."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from msvr.tuning import predict, train

#: So faint that 8 bits of the whole 16 would make both black.
FAINT = {
    "bright": np.arange(60, 124, dtype=np.uint16).reshape(8, 8),
    "dim": np.arange(64, dtype=np.uint16).reshape(8, 8),
}


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3 * 8 * 8, 1)

    def forward(self, x):
        return self.linear(x.view(len(x), -1))


def viewing(input_shape, outputs):
    return Viewing()


def faint_images():
    return [(Image.fromarray(FAINT[name]), int(name == "dim")) for name in FAINT for _ in range(10)]


def permuted_tensors():
    return [(torch.full((8, 8, 3), float(y)).permute(2, 0, 1), y) for y in (0, 1) for _ in range(10)]


def trained(data, out):
    solver = {"method": "sox", "update": "adamw", "lr": 0.02, "samples_per_block": 8}
    budget = {"samples": 300, "evaluations": 1}
    return train({"data": data, "model": f"{__name__}:viewing", "solver": solver, "budget": budget}, out)


@pytest.mark.parametrize("source", ["files", "dataset"])
def test_faint_deep_images_train_and_predict_in_a_model_that_calls_view(source, tmp_path):
    for name, values in FAINT.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(values).save(tmp_path / f"photos/{name}/{number}.png")
    data = {"path": tmp_path / "photos", "positive": "dim"}
    data = data if source == "files" else {"dataset": f"{__name__}:faint_images"}
    assert trained(data | {"size": 8}, tmp_path / "run")["test"] == 1
    bright, dim = (predict(tmp_path / "run", tmp_path / f"photos/{name}/0.png", model=viewing) for name in FAINT)
    assert dim.iloc[0, 1] > bright.iloc[0, 1]


def test_permuted_tensors_reach_a_model_that_calls_view(tmp_path):
    assert trained({"dataset": f"{__name__}:permuted_tensors"}, tmp_path / "run")["test"] == 1

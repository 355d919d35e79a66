"""Training on image files, texts, raw arrays and a user's dataset."""

import io
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import reviews, write_classes
from torch import nn
from torch.utils.data import Dataset, TensorDataset
from toys import flat, run

from msvr.algorithms import Solver
from msvr.algorithms.parts.methods import METHODS
from msvr.datasets.spec import DataError
from msvr.tuning import InputError, build_problem, cli, predict, train
from msvr.tuning.config.config_file import read_study
from msvr.tuning.training.inputs import Inputs

CASES = Path(__file__).parents[1] / "cases"
ADAM = {"method": "sox", "update": "adamw", "lr": 0.02, "samples_per_block": 16}


def trained(job, out, samples=1500, **solver):
    return train(job | {"solver": ADAM | solver, "budget": {"samples": samples, "evaluations": 1}}, out)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("photos"))


def test_a_folder_of_images_trains_and_is_scored_by_file_name(photos, tmp_path, monkeypatch, capsys):
    assert trained({"data": {"path": photos, "size": 8}}, tmp_path / "run", 500, blocks_per_step=3)["test"] == 1
    new = shutil.copytree(photos, tmp_path / "new")
    (new / "red/0.png").rename(new / "=cmd.png")
    scores = predict(tmp_path / "run", new).set_index("file")
    assert scores.idxmax(axis=1).tolist() == ["red", *(name.split("/")[0] for name in scores.index[1:])]
    monkeypatch.setattr("sys.argv", ["msvr", "predict", str(tmp_path / "run"), str(new)])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert printed.file.tolist()[:2] == ["'=cmd.png", "blue/0.png"]
    frame = pd.DataFrame({"file": [str(new / "blue/0.png")]})
    np.testing.assert_allclose(predict(tmp_path / "run", frame).iloc[0, 1:].astype(float), scores.iloc[1], rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_exactly_on_augmented_image_files(photos, method):
    job = {"data": {"path": photos, "size": 8}, "model": {"name": "cnn", "channels": [2], "augment": True}}
    whole, half, resumed = (Solver(build_problem(job, "cpu"), **ADAM | {"method": method}) for _ in range(3))
    seen = []
    whole.problem.augment.register_forward_hook(lambda _, given, out: seen.append(out))
    resumed.load_state_dict(run(half, 2).state_dict())
    assert torch.equal(flat(run(resumed, 2).problem), flat(run(whole, 4).problem))
    assert torch.equal(seen[-1], seen[-2]) == METHODS[method].looks_back


def test_a_text_column_trains_with_no_download_and_long_texts_are_counted(tmp_path, capsys):
    table = reviews()
    table.loc[0, "review"] *= 200
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    data = {"path": tmp_path / "t.jsonl", "text": "review", "labels": "liked"}
    assert trained({"data": data}, tmp_path / "run")["test"] == 1
    assert "1 of 120 texts are cut at 512 words" in capsys.readouterr().err
    scores = predict(tmp_path / "run", pd.DataFrame({"Review": ["GREAT!", "simply awful", None]})).liked
    assert scores[0] > scores[2] > scores[1]
    flipped = {"table": pd.concat([table, *[table.query("liked == 1")] * 3]), "text": "review", "labels": "liked"}
    again = {"data": flipped, "model": {"name": "bag-of-words", "weights": str(tmp_path / "run/model.pt")}}
    assert trained(again, tmp_path / "again", 100, lr=1e-9)["test"] == 1  # its commonest words are others
    with pytest.raises(InputError, match="go with the models bag-of-words and pretrained"):
        build_problem({"data": data, "model": "mlp"})


@pytest.mark.parametrize(("case", "options", "floor"), [("token-ids", {}, 0.95), ("sequences", {"adapt": False}, 0.9)])
def test_raw_arrays_reach_token_and_sequence_models(tmp_path, case, options, floor):
    file = CASES / case / "t.npz"
    job = {"data": {"path": file, "numbers": "raw"}, "model": {"name": "net:make", **options}, "imports": CASES / case}
    assert trained(job, tmp_path / "run", 12_000, samples_per_block=32)["test"] > floor
    x = np.load(file)["x"]
    assert build_problem(job, "cpu").data.x.numpy().dtype == x.dtype
    assert len(predict(tmp_path / "run", file)) == len(x)
    np.savez(tmp_path / "short.npz", x=x[:, 1:])
    with pytest.raises(DataError, match="rows of shape"):
        predict(tmp_path / "run", tmp_path / "short.npz")


X = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0.5).long()


class Jittered(Dataset):
    def __init__(self, noise=np.random.normal):
        self.noise = noise

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + 0.1 * (torch.randn(4) + self.noise() + random.random()), int(Y[row])


class Keyed(nn.Linear):
    def forward(self, x):
        return super().forward(torch.stack([x["a"], x["b"]], 1))


def test_a_torch_dataset_trains_with_its_own_splits_and_dict_inputs(tmp_path):
    def splits():
        return {"train": TensorDataset(X[:150], Y[:150]), "Test": TensorDataset(X[150:], Y[150:])}

    assert len(build_problem({"data": {"dataset": splits}}, "cpu").held_out["test"]) == 50
    assert trained({"data": {"dataset": splits}}, tmp_path / "plain")["test"] > 0.97
    np.savez(tmp_path / "new.npz", x=X.numpy())
    assert len(predict(tmp_path / "plain", tmp_path / "new.npz")) == 200
    job = {"data": {"dataset": lambda: [{"a": x[0], "b": x[1], "label": y} for x, y in zip(X, Y, strict=True)]}}
    with pytest.raises(InputError, match="a row is a dict of tensors"):
        build_problem(job)
    assert trained(job | {"model": lambda *_: Keyed(2, 1)}, tmp_path / "keyed", method="msvr-v3")["test"] > 0.97


@pytest.mark.parametrize(
    "make_input", [lambda x: x, lambda x: x + torch.randn(6), lambda x: {"x": x}, lambda x: str(x)]
)
def test_copies_in_a_dataset_stay_in_one_split(make_input):
    x = torch.randn(60, 6, generator=torch.Generator().manual_seed(0))

    class Thrice(Dataset):
        def __len__(self):
            return 180

        def __getitem__(self, row):
            return make_input(x[row % 60]), row % 2

    data = Inputs(read_study({"data": {"dataset": Thrice, "loaders": 0}})).dataset
    train_rows, val_rows, test_rows = (set(split.row % 60) for split in (data.train, data.val, data.test))
    assert len(train_rows) + len(val_rows) + len(test_rows) == 60


@pytest.mark.parametrize("of_hugging_face", [False, True])
def test_a_datasets_key_that_may_name_a_person_is_refused_until_a_key_settles_it(of_hugging_face):
    import datasets

    items = [{"text": f"visit {row}", "patient_id": row // 4, "y": row // 4 % 2} for row in range(200)]
    data = {"dataset": lambda: datasets.Dataset.from_list(items) if of_hugging_face else items, "text": "text"}
    with pytest.raises(InputError, match="'patient_id'"):
        Inputs(read_study({"data": data}))
    for key in ("split_by", "keep"):
        assert Inputs(read_study({"data": data | {key: "patient_id"}})).dataset.tasks == ["y"]


def test_a_datasets_equal_rows_of_coarse_numbers_are_split_like_any_others():
    x = torch.randint(3, (600, 5), generator=torch.Generator().manual_seed(0)).float()
    job = {"data": {"dataset": lambda: TensorDataset(x[:, :4], x[:, 4] > 0)}}
    assert Inputs(read_study(job)).dataset.notes == []


def test_a_datasets_random_transforms_repeat_and_leave_the_callers_streams_alone():
    whole, half, resumed = (Solver(build_problem({"data": {"dataset": Jittered}}, "cpu"), lr=0.1) for _ in range(3))
    seen, before = [], random.getstate()
    whole.problem.model.register_forward_hook(lambda _, given, out: seen.append(given[0]))
    resumed.load_state_dict(run(half, 2).state_dict())
    assert torch.equal(flat(run(resumed, 2).problem), flat(run(whole, 4).problem))
    assert torch.equal(seen[-1], seen[-2])
    assert random.getstate() == before


def test_hugging_face_datasets_of_texts_and_images_train(photos, tmp_path):
    import datasets

    texts = datasets.Dataset.from_pandas(reviews()).train_test_split(0.2, seed=0)
    data = {"dataset": lambda: texts, "text": "review", "labels": "liked"}
    assert trained({"data": data}, tmp_path / "texts")["test"] == 1
    tagged = datasets.Dataset.from_dict({"x": X.tolist(), "labels": [[0, 1], [2], [], [1, 2]] * 50})
    tagged = tagged.cast_column("labels", datasets.List(datasets.ClassLabel(names=["a", "b", "c"])))
    assert build_problem({"data": {"dataset": lambda: tagged}}, "cpu").data.y.sum(0).tolist() == [35, 70, 70]
    files = sorted(photos.glob("*/*"))
    images = datasets.Dataset.from_dict({"image": [*map(str, files)], "label": [file.parent.name for file in files]})
    images = images.cast_column("image", datasets.Image()).class_encode_column("label")
    trained({"data": {"dataset": lambda: images, "size": 8}}, tmp_path / "images", 500, blocks_per_step=3)
    assert predict(tmp_path / "images", photos / "red").set_index("file").idxmax(axis=1).eq("red").all()


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (iter([]), "not a stream"),
        ({"training": [1]}, "a dict with the key train"),
        (Jittered(np.random.default_rng().normal), "other inputs each time"),
        ([(1, 2, 3)], r"must be \(x, y\) or a dict"),
        ([(torch.zeros(n), n % 2) for n in range(30)], "an input of one shape"),
    ],
)
def test_a_dataset_that_cannot_serve_is_named(made, message):
    with pytest.raises(DataError, match=message):
        build_problem({"data": {"dataset": lambda: made}})


LARGE = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
import numpy as np
from msvr.tuning import train

class OnDisk:
    rows, width = 2500, 250_000
    targets = np.arange(rows) % 2
    def __len__(self):
        return self.rows
    def __getitem__(self, row):
        return np.fromfile(sys.argv[1], np.float32, self.width, offset=4 * self.width * row), self.targets[row]

with open(sys.argv[1], "wb") as file:  # a sparse file, with one number in each row
    file.truncate(25 * 10**8)
    for row, y in enumerate(OnDisk.targets):
        file.seek(4 * OnDisk.width * row)
        file.write(np.float32(2 * y - 1).tobytes())
data = {"dataset": OnDisk, "val_fraction": 0.02, "test_fraction": 0.02}
solver = {"method": "msvr-v2", "update": "adamw", "samples_per_block": 16}
config = {"data": data, "model": "linear", "solver": solver, "budget": {"samples": 400, "evaluations": 1}}
print(train(config, sys.argv[2])["test"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_a_source_of_2_5_gb_trains_under_a_cap_of_2_gb(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", LARGE, tmp_path / "rows", tmp_path / "run"], capture_output=True, text=True
    )
    (tmp_path / "rows").unlink()
    assert done.stdout == "1.0\n", done.stderr

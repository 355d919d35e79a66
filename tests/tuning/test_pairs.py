"""Pairs, from a file to embeddings."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from models import MINILM
from PIL import Image

from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig, DataError
from msvr.tuning import InputError, build_problem, cli, export, export_encoder, load, predict, train
from msvr.tuning.commands.loops import export_loop
from msvr.tuning.commands.tune import run_here

SOLVER = {
    "method": "sox",
    "rule": "anneal",
    "update": "adamw",
    "lr": 0.02,
    "blocks_per_step": 16,
    "samples_per_block": 1,
}


def questions(count=400):
    codes = np.random.default_rng(0).permutation(1000)[:count]
    words = [(f"x{n // 100}", f"y{n // 10 % 10}", f"z{n % 10}") for n in codes]
    return pd.DataFrame(
        {
            "q": ["what is {} {} {}?".format(*w) for w in words],
            "a": ["a{} b{} c{}".format(*w) for w in words],
            "topic": codes % 97,
        }
    )


def test_a_default_study_on_texts_learns_predicts_and_exports(tmp_path, monkeypatch):
    frame = questions()
    study = {
        "data": {"table": frame, "pairs": ["q", "a"], "split_by": "topic"},
        "budget": {"trials": 8, "samples": 6000, "evaluations": 2},
    }
    summary = run_here(study, tmp_path / "study")
    assert summary["metric"] == "ndcg"
    assert summary["test"] > 0.9
    trials = load(tmp_path / "study").trials
    assert trials["objective.temperature"].nunique() > 1
    assert set(trials.objective) == {"contrastive", "infonce"}
    both = predict(tmp_path / "study", frame[:40])
    a, b = both.filter(regex="^q_").to_numpy(), both.filter(regex="^a_").to_numpy()
    assert np.linalg.norm(a, axis=1) == pytest.approx(1, abs=1e-5)
    assert ((a @ b.T).argmax(1) == np.arange(40)).mean() > 0.9
    pd.testing.assert_frame_equal(predict(tmp_path / "study", frame[["a"]][:40]), both.filter(regex="^a_"))
    with pytest.raises(DataError, match="lacks 'q'"):
        predict(tmp_path / "study", frame[["topic"]])
    assert train(export(tmp_path / "study")[0], tmp_path / "again")["val"] == pytest.approx(summary["val"], abs=0.01)
    monkeypatch.chdir(tmp_path)
    loop = {}
    exec(export_loop(tmp_path / "study"), loop)
    assert loop["problem"].evaluate("test") > 0.8


def test_equal_sides_are_found_and_empty_ones_left_out():
    frame = questions(100)
    frame.loc[1:40, "q"], frame.loc[50, "a"], frame.loc[51, "q"] = " WHAT is  it", None, " "
    frame.loc[0, "q"] = "what is it"
    data = load_dataset(DataConfig(table=frame, pairs=["q", "a"]))
    assert np.bincount(np.concatenate([split.sides[:, 0] for split in (data.train, data.val, data.test)])).max() == 41
    assert "2 pairs with an empty side" in data.notes[0]
    assert "split_by" in data.notes[1]


def test_images_with_captions_get_a_tower_each(tmp_path):
    colours = np.random.default_rng(0).integers(4, size=(120, 3))
    for number, colour in enumerate(colours):
        Image.new("RGB", (12, 9), tuple(80 * colour)).save(tmp_path / f"{number}.png")
    table = pd.DataFrame(
        {"photo": [f"{n}.png" for n in range(120)], "caption": ["r{} g{} b{}".format(*c) for c in colours]}
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    config = {
        "data": {"path": tmp_path / "t.csv", "pairs": ["photo", "caption"], "size": 8},
        "metric": {"name": "recall", "k": 3},
    }
    summary = train(
        config | {"solver": SOLVER | {"lr": 0.005}, "budget": {"samples": 1200, "evaluations": 1}}, tmp_path / "run"
    )
    assert summary["test"] > 0.8
    folder, listed = predict(tmp_path / "run", tmp_path / "7.png"), predict(tmp_path / "run", tmp_path / "t.csv")
    assert (listed.shape, folder.file[0]) == ((120, 129), "7.png")
    assert folder.filter(like="photo").iloc[0].to_numpy() == pytest.approx(
        listed.filter(like="photo").iloc[7], abs=1e-5
    )


@pytest.mark.parametrize(
    ("width", "model", "towers"), [(6, "mlp", 1), (4, "mlp", 2), (6, {"name": "mlp", "shared": False}, 2)]
)
def test_two_arrays_share_a_tower_if_they_are_alike(tmp_path, width, model, towers):
    x = np.random.default_rng(0).normal(size=(300, 6))
    np.savez(tmp_path / "t.npz", left=x, right=100 * x[:, :width] + 5)
    config = {"data": {"path": tmp_path / "t.npz", "pairs": ["left", "right"]}, "model": model}
    assert len(build_problem(config).model.towers) == towers
    assert train(config | {"solver": SOLVER, "budget": {"samples": 2000}}, tmp_path / "run")["test"] > 0.85
    np.savez(tmp_path / "new.npz", right=x[:3, :width])
    assert predict(tmp_path / "run", tmp_path / "new.npz").shape == (3, 64)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"objective": "auc"}, "pairs take contrastive"),
        ({"metric": "ap"}, "pairs take contrastive"),
        ({"objective": {"name": "contrastive", "temperature": 0.001}}, "at least 0.003"),
        ({"data": {"name": "digits"}, "objective": "infonce"}, r"set data\.pairs"),
        ({"data": {"name": "digits"}, "model": {"name": "mlp", "shared": True}}, "is for pairs"),
        ({"data": {"path": "t.csv", "pairs": ["q", "q"]}}, "two different columns"),
        ({"model": "mlp"}, "bag-of-words and pretrained"),
    ],
)
def test_what_does_not_go_with_pairs_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        build_problem({"data": {"table": questions(40), "pairs": ["q", "a"]}} | keys)


@pytest.mark.parametrize("head", [{}, {"embedding_size": 8}])
def test_sentence_transformers_loads_a_tuned_encoder_and_gives_the_same_vectors(tmp_path, monkeypatch, head):
    from sentence_transformers import SentenceTransformer

    released = Path(__file__).parents[1] / "released/format-3"
    frame = pd.read_csv(released / "texts.csv")[:30].rename(columns={"question": "q", "answer": "a"})
    frame.loc[0, "a"] = "card lost fee " * 20
    model = {"name": "pretrained", "id": str(released / "encoder"), "max_length": 8, **head}
    solver = SOLVER | {"lr": 0.1, "blocks_per_step": 4}
    config = {
        "data": {"table": frame, "pairs": ["q", "a"]},
        "model": model,
        "solver": solver,
        "budget": {"samples": 8, "evaluations": 1},
    }
    train(config, tmp_path / "run")
    if head:
        export_encoder(tmp_path / "run", tmp_path / "encoder")
    else:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(
            "sys.argv", ["msvr", "export", "run", "--format", "sentence-transformers", "--out", "encoder"]
        )
        with pytest.raises(SystemExit, match="0"):
            cli.main()
    ours = predict(tmp_path / "run", frame[["a"]]).to_numpy()
    assert SentenceTransformer(str(tmp_path / "encoder")).encode(list(frame.a)) == pytest.approx(ours, abs=1e-5)
    assert (
        head
        or np.abs(
            SentenceTransformer(model["id"]).encode(list(frame.a), normalize_embeddings=True)[1:] - ours[1:]
        ).max()
        > 1e-3
    )
    with pytest.raises(InputError, match="not empty"):
        export_encoder(tmp_path / "run", tmp_path / "encoder")


def test_the_example_loop_trains_sentence_transformers_own_class(published):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/sentence_transformers_loop.py"))
    model, frame = example["SentenceTransformer"](str(published(MINILM))), questions(16)

    def loss():
        with torch.no_grad():
            return example["ContrastiveLoss"](16)(*(example["embed"](model.eval(), frame[side]) for side in "qa"))

    before = loss()
    example["fine_tune"](model, list(frame.q), list(frame.a), epochs=3)
    assert loss() < 0.9 * before

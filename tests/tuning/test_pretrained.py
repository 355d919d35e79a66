"""Published weights and encoders, on the real models."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from models import DINO, MINILM, RESNET
from pictures import reviews, write_classes
from sklearn.metrics import roc_auc_score
from toys import flat, make_objective, run

from msvr.algorithms import Pack, Settings, Solver
from msvr.algorithms.models.densenet import densenet121
from msvr.algorithms.models.resnet import resnet18
from msvr.algorithms.monitor import measure
from msvr.tuning import InputError, build_problem, export, load, predict, train
from msvr.tuning.commands.loops import export_loop
from msvr.tuning.commands.scripts import as_script
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.notes import note_log
from msvr.tuning.training import features
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.workloads.solver.space import SolverSpace

EXAMPLES = Path(__file__).parents[2] / "examples"
RESNET18 = {"name": "resnet18", "weights": f"hf://{RESNET}"}
BUDGET = {"trials": 4, "samples": 2000, "evaluations": 2}


@pytest.fixture
def backbone_rows(monkeypatch):
    """The sizes of the batches that a frozen backbone sees."""
    sizes, head_inputs = [], features.head_inputs
    monkeypatch.setattr(
        features, "head_inputs", lambda *given: (made := head_inputs(*given), sizes.append(len(made)))[0]
    )
    return sizes


def test_clothing_is_learnt_and_the_backbone_sees_each_row_once(shared_data, published, tmp_path, monkeypatch):
    revision, rows = published(RESNET).name, []
    count = lambda module, given: rows.append(len(given[0])) if getattr(module, "kernel_size", 0) == (7, 7) else None  # noqa: E731
    for name in ("hat", "shorts", "dress"):
        shutil.copytree(shared_data / "clothing" / name, tmp_path / "clothing" / name)
    study = read_study(
        EXAMPLES / "clothing.yaml", [f"data.path={tmp_path / 'clothing'}", "budget.trials=10", "budget.samples=8000"]
    )
    tmp_path /= "out"
    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        assert run_here(study, tmp_path)["test"] > 0.9
        run_here(read_study(study, ["budget.trials=12"]), tmp_path)
    record = load(tmp_path)
    assert sum(rows) == 57
    assert record.trials.groupby("pack").size().max() > 1
    assert record.study["record"]["revisions"] == {f"hf://{RESNET}": revision}
    assert export(tmp_path)[0]["model"]["weights"] == f"hf://{RESNET}@{revision}"
    scores = predict(tmp_path, shared_data / "clothing/hat").set_index("file")
    assert scores.idxmax(axis=1).eq("hat").mean() > 0.8


def test_a_frozen_text_encoder_gives_its_own_embeddings_and_its_model_needs_no_hub(published, tmp_path, backbone_rows):
    folder, table = shutil.copytree(published(MINILM), tmp_path / "encoder"), reviews()
    table.loc[0, "review"] *= 50
    model = {"name": "pretrained", "id": str(folder), "head_only": True}
    job = {"data": {"table": table, "text": "review", "labels": "liked"}, "model": model}
    assert run_here(job | {"budget": BUDGET}, tmp_path / "out")["test"] > 0.95
    assert sum(backbone_rows) == 120

    (stored,) = (tmp_path / "out/features").iterdir()
    saved = torch.load(stored, weights_only=True)
    np.testing.assert_allclose((saved["val"] * saved["scale"] + saved["mean"]).norm(dim=1), 1, atol=1e-5)
    with note_log() as log:
        inputs = Inputs(read_study(job))
        inputs.feed.encoding(read_study(job).network)
    assert log.notes == ["1 of 120 texts are cut at 256 tokens; see model.max_length"]

    shutil.rmtree(folder)
    held_out = inputs.dataset.val
    scores = predict(tmp_path / "out", pd.DataFrame({"review": held_out.x.fetch(list(range(len(held_out.x))))}))
    weight, bias = torch.load(next((tmp_path / "out/weights").iterdir())).values()
    np.testing.assert_allclose(scores, saved["val"] @ weight.T + bias, atol=2e-3)
    assert roc_auc_score(held_out.y, scores) == pytest.approx(load(tmp_path / "out").summary["val"])


def test_an_image_encoder_gets_its_own_preprocessing(published, tmp_path):
    from PIL import Image
    from transformers import AutoImageProcessor

    photos = write_classes(tmp_path / "photos", 4)
    config = {"data": {"path": photos}, "model": {"name": "pretrained", "id": DINO, "head_only": True}}
    solver = {"method": "sox", "update": "adamw", "blocks_per_step": 3}
    processor = AutoImageProcessor.from_pretrained(published(DINO))
    assert train(config | {"solver": solver, "budget": {"samples": 1000}}, tmp_path / "run")["test"] > 0.8
    assert predict(tmp_path / "run", photos / "red/0.png").set_index("file").idxmax(axis=1).tolist() == ["red"]
    inputs = Inputs(job := read_study(config))
    expected = processor(Image.open(inputs.dataset.val.x.paths[0]), return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(inputs.rows("val", torch.device("cpu"), job.network).features(slice(1)), expected)


@pytest.mark.parametrize(("name", "method"), [(RESNET, "msvr-v2"), (MINILM, "sox")])
def test_both_networks_fine_tune_whole(shared_data, published, name, method):
    published(name)
    if name == RESNET:
        job = {"data": {"path": shared_data / "clothing", "size": 48, "max_rows": 40}, "model": RESNET18}
    else:
        table = pd.read_csv(shared_data / "banking77/test.csv.gz").query("category < 'b'").groupby("category").head(8)
        job = {
            "data": {"table": table, "text": "text", "labels": "category"},
            "model": {"name": "pretrained", "id": name},
        }
    problem = build_problem(job, "cpu")
    rates = {
        "update": "adamw",
        "lr": 0.01,
        "backbone_lr_scale": 0.01,
        "alpha": 0.5,
        "start": "lazy",
        "gamma_scale": 0.1,
    }
    solver = Solver(problem, method, blocks_per_step=problem.tasks, samples_per_block=16, **rates)
    before, first = measure(solver, validate=False)[0].train_objective, next(problem.model.parameters()).clone()
    assert measure(run(solver, 8), validate=False)[0].train_objective < before - 0.01
    assert not torch.equal(next(problem.model.parameters()), first)


def test_fine_tuning_has_defaults_of_its_own_and_published_weights_their_statistics(published):
    published(RESNET)
    study = read_study({"data": {"name": "digits", "size": 32}, "model": RESNET18})
    space = SolverSpace(study, Inputs(study))
    filled = space.filled(1).space
    assert (filled["update"], filled["start"], filled["samples_per_block"]) == (["adamw"], "lazy", [16, 32, 64])
    assert filled["backbone_lr_scale"].high < 1
    assert (space.problem.data.mean.flatten() / 255).tolist() == pytest.approx([0.485, 0.456, 0.406])
    assert space.problem.data.features(slice(2)).shape == (2, 3, 32, 32)


def test_the_backbone_takes_a_smaller_step_than_the_head_for_each_member():
    members = [Settings(method="sox", backbone_lr_scale=scale) for scale in (1, 0.1)]
    pack = Pack(make_objective("auc"), members)
    full, scaled = run(pack, 1).state.w - flat(pack.problem)
    expected = torch.cat(
        [torch.full((p.numel(),), 0.1 if "layers.0" in n else 1.0) for n, p in pack.problem.named_parameters()]
    )
    torch.testing.assert_close(scaled, full * expected)


@pytest.mark.parametrize("form", ["safetensors", "checkpoint", "lightning", "old densenet"])
def test_weights_load_as_people_save_them(tmp_path, form):
    name, options = ("densenet121", {"growth": 2}) if form == "old densenet" else ("resnet18", {"width": 2})
    state = (resnet18 if name == "resnet18" else densenet121)((3, 224, 224), 7, **options).state_dict()
    file = tmp_path / ("w.safetensors" if form == "safetensors" else "w.pth")
    old = {key.replace("norm1.", "norm.1.").replace("conv2.", "conv.2."): value for key, value in state.items()}
    saved = {
        "checkpoint": {"epoch": 3, "model_state_dict": {f"module.{key}": value for key, value in state.items()}},
        "lightning": {"state_dict": {"loss.a": torch.ones(1)} | {f"net._orig_mod.{k}": v for k, v in state.items()}},
        "old densenet": old,
    }
    safetensors.torch.save_file(state, file) if form == "safetensors" else torch.save(saved[form], file)
    config = {"data": {"name": "digits", "max_rows": 40}, "model": {"name": name, "weights": str(file), **options}}
    first, second, *_ = build_problem(config, "cpu").model.state_dict().items()
    torch.testing.assert_close(first[1], state[first[0]].sum(1, keepdim=True))  # digits are grey
    assert torch.equal(second[1], state[second[0]])
    train(config | {"solver": {"method": "sox"}, "budget": {"samples": 400, "evaluations": 1}}, tmp_path / "run")
    np.savez(tmp_path / "new.npz", x=np.zeros((2, 8, 8), np.uint8))
    assert predict(tmp_path / "run", tmp_path / "new.npz").shape == (2, 10)


def test_what_cannot_be_loaded_is_one_line_and_no_code_is_run(published, tmp_path, monkeypatch):
    def refusal(name, message):
        with pytest.raises(InputError, match=message):
            build_problem({"data": data, "model": {"name": "pretrained", "id": str(name)}})

    data = {"table": reviews(), "text": "review", "labels": "liked"}
    folder = shutil.copytree(published(MINILM), tmp_path / "own")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(own))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    refusal(folder, "code of its own, which is never run")
    assert not (tmp_path / "ran").exists()
    refusal("nobody/nothing", "cannot get nobody/nothing from the Hugging Face hub")
    monkeypatch.setitem(sys.modules, "transformers", None)
    refusal(MINILM, r"needs transformers: pip install transformers$")


def test_damaged_features_are_made_again_and_an_export_repeats_its_trial(tmp_path, backbone_rows):
    data = {"path": write_classes(tmp_path / "photos"), "size": 8}
    study = {"data": data, "model": {"name": "cnn", "head_only": True}, "budget": BUDGET, "search": {"pack": 1}}
    summary = run_here(study, tmp_path / "out")
    next((tmp_path / "out/features").iterdir()).write_bytes(b"cut")
    assert run_here(study, tmp_path / "out")["test"] == summary["test"]
    assert sum(backbone_rows) == 2 * 42
    steps = load(tmp_path / "out").steps.query(f"trial == {summary['best_trial']}")
    assert (
        train(export(tmp_path / "out")[0], tmp_path / "run")["train_objective"]
        == steps.train_objective[steps.value.idxmax()]
    )


def test_the_exported_scripts_of_a_head_save_the_whole_network(tmp_path, monkeypatch, capsys):
    study = {
        "data": {"path": write_classes(tmp_path / "photos"), "size": 8},
        "model": {"name": "cnn", "head_only": True},
    }
    run_here(study | {"budget": BUDGET, "methods": "sox", "search": {"pack": 1}}, tmp_path / "out")
    assert "a backbone that is still random" in capsys.readouterr().err
    monkeypatch.chdir(tmp_path)
    kept = torch.load("out/model.pt")
    exec(export_loop("out"), {})
    assert torch.load("trained.pt").keys() == kept.keys()
    exec(as_script(export("out")[0]), {})
    torch.testing.assert_close(torch.load("trained.pt"), kept)

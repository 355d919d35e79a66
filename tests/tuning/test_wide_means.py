"""Studies of losses on wide means: their defaults, budgets in passes and seconds, and pictures of the winner."""

import io
import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from commands import TINY, in_process
from PIL import Image
from plans import space_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from msvr.algorithms import Pack, SettingError, Settings
from msvr.tuning import InputError, export, load, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import RunConfig
from msvr.tuning.config.config_file import DIGITS, read_study
from msvr.tuning.training import length
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.loop import Training
from msvr.tuning.training.problems import build_problem

EXAMPLES = Path(__file__).parents[2] / "examples"
LABELLED = {"data": {"name": "digits", "max_rows": 300}, "model": "linear"}


def own(name, **options):
    return {"problem": {"name": f"means:{name}", **options}, "imports": Path(__file__).parents[1] / "support"}


@pytest.mark.parametrize(
    ("shape", "is_wide"),
    [
        ({"blocks": 26, "width": 64}, True),
        ({"blocks": 40, "width": 1, "shared": True}, True),
        ({"blocks": 40, "width": 2}, False),
        ({"blocks": 600, "width": 64}, False),
    ],
)
def test_the_shape_of_a_problem_decides_its_defaults(shape, is_wide):
    space = space_of(own("Blocks", **shape))
    point = space.centre({"method": "msvr-v1"})
    assert (space.domain("beta", point).low == 0.001) == is_wide
    if is_wide:
        whole = {"blocks_per_step": shape["blocks"], "gamma_scale": 1, "order": "each", "start": "average"}
        assert point.items() >= whole.items()
        assert space.centre({"method": "bsgd"})["samples_per_block"] == 4 * point["samples_per_block"]
        assert space.run_config(point)["budget"]["passes"] == 600_000


def test_what_a_study_says_stands_above_those_defaults():
    sets = ("space.samples_per_block=[3, 300]", "space.order=before", "methods=msvr-v2", "rules=constant")
    space = space_of(own("Kernel"), *sets, "budget.samples=30000")
    point = space.centre({})
    assert (point["order"], point["rule"], space.domain("samples_per_block", point)) == ("before", "constant", [3, 300])
    assert space.run_config(point)["budget"]["samples"] == 30_000
    assert space_of(own("Kernel"), "budget.passes=10000").methods == ["msvr-v1", "sox", "bsgd"]
    assert read_study(None, ["budget.samples=5000"]).budget.length == {"samples": 5000}


def test_with_no_file_msvr_wins_and_the_report_and_tensorboard_show_its_digits(tmp_path):
    summary = run_here(DIGITS | {"budget": {"trials": 12, "passes": 36_000, "evaluations": 2}}, tmp_path, workers=1)
    best = load(tmp_path).trials.groupby("method").value.min()
    assert best["msvr-v1"] == summary["val"] < 0.7 * best[["sox", "bsgd"]].min()
    ((title, png),) = load(tmp_path).pictures
    assert Image.open(io.BytesIO(png)).size == (445, 445)
    assert f'<figcaption>{title}</figcaption><img src="data:image/png' in (tmp_path / "report.html").read_text()
    events = EventAccumulator(str(tmp_path / f"tensorboard/winner-{summary['best_trial']:04d}")).Reload()
    assert events.Images(title)[0].encoded_image_string == png
    assert read_study(None).imports is None


@pytest.mark.parametrize(("shape", "size"), [([8, 3], (180, 480)), ([5, 3, 8, 3], (308, 476)), ([2, 8, 3], None)])
def test_a_run_keeps_its_pictures_and_a_wrong_one_costs_only_a_note(tmp_path, shape, size):
    summary = train(own("Kernel", picture=shape) | {"budget": {"samples": 320}}, tmp_path, device="cpu")
    assert [Image.open(file).size for file in tmp_path.glob("pictures/*")] == ([size] if size else [])
    assert any("1 or 3 channels" in note for note in summary["notes"]) == (size is None)
    page = Path(in_process("report", tmp_path).stdout.strip()).read_text()
    assert ("&lt;b&gt;weights" in page, "<b>weights" in page) == (size is not None, False)


@pytest.mark.usefixtures("without_reports")
def test_the_simulator_example_is_calibrated(tmp_path):
    study = read_study(EXAMPLES / "simulator.yaml", ["budget={trials: 2, passes: 20000, evaluations: 1}"])
    summary = run_here(study.model_copy(update={"methods": ["msvr-v1"]}), tmp_path)
    assert summary["test"] < summary["start_value"] / 3


@pytest.mark.parametrize(
    "solver",
    [
        {"method": "sox"},
        {"method": "msvr-v2", "correction": "single-point"},
        {"method": "msvr-v3", "rule": "stagewise", "stages": 2},
        {"method": "msvr-v1", "warm_start": 0.5, "rule": "stagewise", "batch_growth": 2},
    ],
    ids=str,
)
def test_a_budget_in_passes_is_spent_to_within_a_step(solver):
    problem, settings = build_problem(LABELLED, "cpu"), Settings(**solver, samples_per_block=16)
    budget = RunConfig.model_validate(LABELLED | {"budget": {"passes": 9000}}).budget
    pack = Pack(problem, [settings], samples=length.samples_of(budget, problem, settings))
    for _ in range(pack.schedules[0].total_steps):
        pack.step()
    assert pack.passes == pack.schedules[0].passes
    assert 9000 - 2 * (problem.rows_per_pass + pack.schedules[0].largest_step) < pack.passes <= 9000


@pytest.mark.usefixtures("without_reports")
def test_methods_are_compared_at_equal_passes_and_an_export_repeats_its_trial(tmp_path):
    assert space_of(TINY | {"budget": {}, "compare": {}}).feasible.length == {"passes": 200_000}
    assert space_of(TINY | {"budget": {}, "compare": {"by": "rule"}}).feasible.length == {"samples": 100_000}
    study = TINY | {"methods": ["sox", "msvr-v2"], "rules": "cosine", "compare": {"seeds": 2}}
    run_here(study | {"budget": {"trials": 1, "passes": 4000, "evaluations": 2}}, tmp_path / "study")
    trials = load(tmp_path / "study").trials.set_index("method")
    assert trials.passes.between(3900, 4000).all()
    assert trials.samples["sox"] > 1.8 * trials.samples["msvr-v2"]
    (config,) = export(tmp_path / "study", method="msvr-v2")
    assert "passes" not in config["budget"]
    assert train(config, tmp_path / "again", device="cpu")["val"] == trials.value["msvr-v2"]
    longer = train(config, tmp_path / "longer", device="cpu", overrides=["budget.passes=8000"])
    assert 7900 < longer["passes"] <= 8000
    run_here(study | {"budget": {"trials": 2, "evaluations": 2}}, tmp_path / "study")
    assert load(tmp_path / "study").trials.passes.max() <= 4000
    with pytest.raises(InputError, match=r"budget\.passes was 4000"):
        run_here(study | {"budget": {"trials": 2, "samples": 2000, "evaluations": 2}}, tmp_path / "study")


@pytest.mark.usefixtures("without_reports")
def test_seconds_buy_a_slow_method_fewer_samples_and_a_resumed_run_keeps_its_length(tmp_path, monkeypatch):
    cost = {"sox": 1e-3, "msvr-v2": 4e-3}
    monkeypatch.setattr(length, "_timed", lambda problem, settings, samples: cost[settings.method] * samples)
    study = TINY | {"methods": list(cost), "rules": "cosine", "budget": {"trials": 2, "seconds": 2, "evaluations": 2}}
    run_here(study, tmp_path)
    trials = load(tmp_path).trials
    assert [json.loads(config)["budget"]["samples"] for config in trials.config] == pytest.approx([2000, 500], abs=1)

    run = RunConfig.model_validate({"data": TINY["data"], "solver": {"method": "sox"}, "budget": {"seconds": 2}})
    first = Training({0: run}, Inputs(run), torch.device("cpu"))
    first.advance()
    cost["sox"] *= 2
    second = Training({0: run}, Inputs(run), torch.device("cpu"))
    second.restore(first.checkpoint())
    assert second.advance()[0].value == first.advance()[0].value


def test_timing_a_run_leaves_the_problem_as_it_was():
    problem = build_problem(LABELLED | {"model": {"name": "cnn", "batch_norm": True}}, "cpu")
    before = {name: tensor.clone() for name, tensor in problem.state_dict().items()}
    budget = RunConfig.model_validate(LABELLED | {"budget": {"seconds": 1e-6, "evaluations": 2}}).budget
    assert length.samples_of(budget, problem, Settings(method="sox", samples_per_block=8)) == 32
    torch.testing.assert_close(problem.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["budget.passes=9000", "budget.samples=9000"], "only one of samples and passes"),
        (["budget={seconds: 5}", "search.pack=4"], "times each trial alone"),
        (["budget={passes: 9000}", "ladder=auto"], "sized in samples"),
        (["budget={passes: 50}"], r"raise budget\.passes"),
    ],
)
def test_a_length_that_cannot_be_honoured_is_refused(sets, message):
    with pytest.raises((InputError, SettingError), match=message):
        space_of(TINY, *sets)


@pytest.mark.usefixtures("without_reports")
def test_on_labelled_rows_the_corrections_get_one_small_pack_unless_they_are_asked_for(tmp_path):
    budget = {"trials": 48, "samples": 2600, "evaluations": 1}
    # All trials tie at this step size, so the first stays the leader.
    study = LABELLED | {"budget": budget, "space": {"lr": 1e-30, "warm_start": 0}, "objective": "auc"}
    run_here(study, tmp_path)
    counts = Counter(load(tmp_path).trials.method)
    assert {method: count for method, count in counts.items() if "msvr" in method} == {"msvr-v1": 3}
    asked = space_of(study, "methods=[sox, msvr-v1, msvr-v2]")
    assert [opening["method"] for opening in asked.openings({})] == ["sox", "msvr-v1", "msvr-v2"]

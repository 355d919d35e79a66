"""Studies of the user's own methods, updates, rules and objectives."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from commands import TINY, in_process, msvr, write_yaml

from msvr.algorithms.objectives.ranking import AveragePrecision
from msvr.algorithms.parts import Average, Method, Option, Rule, Update
from msvr.tuning import InputError, export, load, predict, train
from msvr.tuning.commands.launchers import script
from msvr.tuning.commands.scripts import as_script
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.report import report

EXAMPLES = Path(__file__).parents[2] / "examples"
CHURN = Path(__file__).parents[1] / "released/format-2/churn.csv"
SMALL = [
    f"data={{path: {CHURN}, labels: [left]}}",
    "model={name: mlp, hidden: [8]}",
    "budget={trials: 16, samples: 6000, evaluations: 2}",
]
ALL_OWN = ["methods=own_method:geometric", "rules=own_method:plateau", "space.update=own_method:Lion"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("own_method.py", "own_objective.py", "own-parts.yaml"):
        shutil.copy(EXAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.ray
def test_the_examples_race_on_ray_and_the_winner_trains_again_and_predicts(project):
    sets = [f"--set={each}" for each in (*SMALL, "budget.trials=8", "search.pack=1", "search.sampler=random")]
    msvr("tune", "own-parts.yaml", "--out", "race", *sets)
    record = load("race")
    assert set(record.trials.state) <= {"complete", "pruned"}
    assert [record.trials[key].nunique() for key in ("method", "rule", "update")] == [2, 2, 2]
    assert record.summary["val"] > 0.7

    Path("best.yaml").write_text(in_process("export", "race").stdout)
    assert json.loads(msvr("train", "best.yaml", "--out", "again").stdout)["val"] == record.summary["val"]
    pd.testing.assert_frame_equal(predict("again", CHURN), predict("race", CHURN))


def test_options_are_searched_where_they_act_and_packs_repeat_alone(project, monkeypatch):
    overrides = [*SMALL, "search={pack: 2, sampler: random}", "space.update.mix=[0.2, 0.3]"]
    run_here(read_study("own-parts.yaml", overrides), "out")
    trials = load("out").trials
    assert (trials["update.mix"].notna() == (trials["update"] == "own_method:Lion")).all()
    assert (trials["rule.tail"].notna() == (trials["rule"] == "own_method:plateau")).all()
    assert set(trials["update.mix"].dropna()) <= {0.2, 0.3}
    assert trials["objective.over_positives"].between(0.3, 3).all()
    assert trials.groupby("pack").size().max() == 2

    own = trials.query("state == 'complete' and method != 'sox' and update != 'adamw'").iloc[0]
    config = json.loads(own.config)
    assert config["solver"]["update_options"] == {"mix": own["update.mix"]}
    assert train(config, "alone")["val"] == pytest.approx(own.value, abs=0.01)
    Path("script.py").write_text(as_script(config))
    assert runpy.run_path("script.py")["best"] == pytest.approx(-own.value, abs=0.01)


def test_reading_a_result_imports_no_part(project):
    run_here(read_study("own-parts.yaml", [*SMALL, *ALL_OWN, "budget.trials=2"]), "out")
    for name in ("own_method", "own_objective"):
        Path(f"{name}.py").write_text("raise RuntimeError('imported')")
        del sys.modules[name]
    assert export("out")[0]["solver"]["method"] == "own_method:geometric"
    assert "own_method:geometric" in report(["out"]).read_text()
    assert len(predict("out", CHURN)) == 240
    assert {folder.name.split("-")[-2] for folder in Path("out/tensorboard").iterdir()} == {"own_method.geometric"}


def test_a_comparison_and_a_trainable_take_own_parts(project):
    from msvr.tuning import MSVRTrainable

    overrides = [*SMALL, "budget.trials=2", "compare={by: update, seeds: 2}"]
    summary = run_here(read_study("own-parts.yaml", overrides), "out")
    assert {arm["name"] for arm in summary["comparison"]["arms"]} == {"update=adamw", "update=own_method:Lion"}
    trainable = MSVRTrainable(export("out", method="own_method:geometric")[0])
    assert trainable.step()["value"] > 0.5


def test_a_launcher_carries_the_modules_of_parts(project):
    text = script(Path("own-parts.yaml"), None, [])
    assert "class Lion" in text
    assert "class TwoWayPartialAUC" in text


def test_from_python_the_objects_will_do(tmp_path):
    class Sign(Update):
        damping = Option(1, choices=(1, 2))

        def direction(self, w, z, target):
            return z.sign() / self.damping

    fade = Rule(lambda shape, t, knobs: (1 - t / shape.steps, 1, 1), varies=True)
    study = TINY | {"methods": ["sox", Method(Average)], "rules": [fade]}
    study["space"] = TINY["space"] | {"update": Sign}
    assert run_here(study, tmp_path)["val"] < 0.1
    trials = load(tmp_path).trials
    assert trials["method"].nunique() == trials["update.damping"].nunique() == 2
    assert yaml.safe_load((tmp_path / "best.yaml").read_text())["solver"]["update"].startswith("__main__:Sign_")


def test_a_biased_objective_runs_with_a_note(tmp_path, capsys):
    class Squared(AveragePrecision):
        def from_outputs(self, blocks, batch, h):
            return super().from_outputs(blocks, batch, h).square()

    budget = {"trials": 1, "samples": 4000, "evaluations": 1}
    run_here({"data": {"path": CHURN, "labels": ["left"]}, "objective": Squared, "budget": budget}, tmp_path)
    assert "note: the objective Squared: for block" in capsys.readouterr().err


FAULTY = """
from msvr.algorithms.objectives.ranking import Ranking
from msvr.algorithms.objectives.ranking import AveragePrecision
from msvr.algorithms.parts import Method, Rule, Tracker, Update

class Flat(Tracker):
    def move(self, u, fresh, change, rates):
        return fresh.flatten()

flat = Method(Flat)
nan = Rule(lambda shape, t, knobs: (float("nan"), 1, 1))
late = Rule(lambda shape, t, knobs: (1 if shape.m == 5 or t < 3 else -1, 1, 1), varies=True)

class Idle(Update):
    pass

class NoOuter(Ranking):
    def from_outputs(self, blocks, batch, h):
        return self.pair_losses(blocks, h).mean(-1, keepdim=True)

class NoAxis(NoOuter):
    def from_outputs(self, blocks, batch, h):
        return self.pair_losses(blocks, h).mean(-1)
"""


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": ["sox", "faulty:flat"]}, r"the method faulty:flat: move\(\) must return a tensor of shape"),
        ({"methods": "faulty:Flat"}, "faulty:Flat is not a Method"),
        ({"methods": "faulty:absent"}, "cannot load faulty:absent"),
        ({"rules": ["faulty:nan"]}, r"faulty:nan must return three finite scales.* \(nan, 1, 1\)"),
        ({"rules": ["faulty:late"]}, r"faulty:late must return three finite scales.* \(-1, 1, 1\)"),
        ({"space": {"update": "faulty:Idle"}}, r"Idle needs direction\(w, z, target\)"),
        ({"space": {"update": "own_method:Lion", "update.mixx": 0.1}}, "space.update.mixx: .* did you mean 'mix'"),
        ({"space": {"update": "own_method:Lion", "update.mix": "much"}}, "mix must be a number"),
        ({"space": {"update.mix": 0.1}}, "of your own has options"),
        ({"objective": "faulty:NoOuter"}, r"NoOuter needs outer\(blocks, u\)"),
        ({"objective": "faulty:NoAxis"}, r"must return shape \(16, p\)"),
        ({"objective": "faulty:Idle"}, "is not a subclass of"),
        ({"objective": {"name": "own_objective:TwoWayPartialAUC", "margins": 1}}, "did you mean 'margin'"),
    ],
)
def test_a_wrong_part_is_refused_in_one_line_before_anything_is_written(project, keys, message):
    Path("faulty.py").write_text(FAULTY)
    study = write_yaml(project / "study.yaml", {"data": {"path": str(CHURN), "labels": ["left"]}, **keys})
    with pytest.raises(ValueError, match=message) as caught:
        run_here(study, "out")
    assert isinstance(caught.value, InputError) or type(caught.value).__name__ == "SettingError"
    assert "\n" not in str(caught.value)
    assert not Path("out").exists()

"""Studies of a command, in this process. tests/cluster has one on Ray."""

import ast
import re
import sys
from pathlib import Path

import pytest
import yaml
from commands import elsewhere, in_process, own_study, write_yaml  # noqa: F401

from msvr.tuning import InputError, StudyError, load
from msvr.tuning.commands import launchers
from msvr.tuning.commands.results import show
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import command
from msvr.tuning.storage import job_files
from msvr.tuning.workloads.function import reading

pytestmark = pytest.mark.usefixtures("without_reports", "elsewhere")
#: Python starts many times faster without its installed packages.
PYTHON = f"{sys.executable} -S"
METRIC = {"name": "e", "mode": "min"}
SCRIPT = """
    import argparse, signal, sys, time
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=int)
    parser.add_argument("--out")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("cleaned up"))
    for epoch in range(1, 9):
        print(f"epoch {epoch} val_loss {args.x + float(open('rows').read()) / epoch}")
        time.sleep(600 * (args.x == 9))
    open(f"{args.out}/model", "w").close()
"""


def test_an_argparse_script_is_tuned_and_pruned_by_what_it_prints(capsys):
    Path("rows").write_text("8")
    values = [0, 1, 2, 9]
    record = own_study(
        SCRIPT,
        command=f"{PYTHON} mine.py --x {{x}} --out {{folder}}",
        metric=METRIC | {"pattern": r"epoch (?P<epoch>\d+) val_loss (\S+)"},
        space={"x": values},
        search={"start": [{"x": x} for x in values]},
    )
    assert record.trials.state.tolist() == ["complete"] * 3 + ["pruned"]
    assert record.steps.query("trial == 0")[["epoch", "e"]].to_numpy().tolist() == [[n, 8 / n] for n in range(1, 9)]
    assert sorted(file.name for file in Path("out/trials/0").iterdir()) == ["model", "trial-output.log"]
    assert Path("out/trials/3/trial-output.log").read_text() == "epoch 1 val_loss 17.0\ncleaned up\n"
    show("out")
    assert "Winner: trial 0, e 1" in capsys.readouterr().out
    assert "a study of your own command" in in_process("predict", "out", "rows", code=2).stderr


def test_the_folder_that_a_command_is_given_for_its_output_has_none_of_the_projects_files():
    Path("model.pt").write_text("1")
    Path("mine.sh").write_text("""cat "$1"/*.pt && exit 1; cp model.pt "$1"; touch notes; echo '{"e": 1}'""")
    own_study("", command="sh mine.sh {folder}")
    assert sorted(file.name for file in Path("out/trials/0").iterdir()) == ["model.pt", "notes", "trial-output.log"]


def test_a_hydra_script_runs_and_its_configs_count_as_code():
    Path("conf").mkdir()
    write_yaml(Path("conf/config.yaml"), {"model": {"hidden": [1]}, "offset": 1})
    script = """
        import json, logging, hydra
        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(config):
            logging.info(json.dumps({"e": sum(config.model.hidden) + config.offset}))
        main()
    """
    study = {"command": "python mine.py model.hidden={model.hidden}", "space": {"model": {"hidden": [[2, 3]]}}}
    assert own_study(script, **study).summary["val"] == 6
    assert list(Path("out/trials/0/outputs").rglob("mine.log"))
    write_yaml(Path("conf/config.yaml"), {"model": {"hidden": [1]}, "offset": 0})
    with pytest.raises(InputError, match=r"conf/config\.yaml has changed"):
        own_study(script, **study)


def test_a_command_that_never_prints_its_metric_says_so_early_and_may_be_mended():
    study = {"command": "echo loss={x}", "space": {"x": {"low": 0, "high": 1}}}
    with pytest.raises(StudyError, match=r"first 3 trials have given no e.*never printed e.*its log ends: loss=0\."):
        own_study("", **study)
    study |= {"metric": METRIC | {"pattern": "loss=(.*)"}, "budget": {"trials": 4}}
    assert own_study("", **study).summary["best_trial"] == 3
    with pytest.raises(InputError, match=r"command was echo loss=\{x\} and is echo loss=1\{x\}"):
        own_study("", **study | {"command": "echo loss=1{x}"})


def test_a_command_that_always_fails_ends_the_study_early():
    with pytest.raises(StudyError, match=r"first 6 trials .* exited with code 3; its log ends: no such flag"):
        own_study("", command="sh -c 'echo no such flag; exit 3'", space={"x": {"low": 0, "high": 1}})


@pytest.mark.parametrize("is_absolute", [False, True])
def test_an_edit_while_the_study_runs_reaches_no_trial(is_absolute):
    script = Path("mine.sh")
    script.write_text("""echo '{"e": 1}'""")
    study = {"command": f"sh {script.absolute() if is_absolute else script}", "metric": METRIC, "space": {"x": [1, 2]}}
    try:
        run_here(study, "out", callbacks=[lambda _: script.write_text("""echo '{"e": 0}'""")])
    except StudyError as error:
        assert "mine.sh has changed while the study ran" in str(error)  # noqa: PT017
    assert load("out").trials.value.tolist() == [1] * (2 - is_absolute)


def test_a_command_climbs_a_ladder_of_a_nested_size():
    space = {"lr": {"low": 0.01, "high": 1.0, "log": True}, "model": {"width": 64}}
    space["optimizer"] = [{"name": "adam"}, {"name": "sgd", "decay": {"low": 0.01, "high": 1.0, "log": True}}]
    study = {"command": """echo '{"e": {lr}, "width": {model.width}}'""", "space": space}
    record = own_study("", **study, ladder=[{"model": {"width": 2}}], budget={"trials": 3, "full_runs": 100})
    assert set(record.steps.width) == {2, 64}
    assert yaml.safe_load(Path("out/best.yaml").read_text())["model"] == {"width": 64}


def test_a_launcher_carries_all_that_a_command_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("src").mkdir()
    Path("run.sh").write_text(f'#!/bin/sh\n{PYTHON} src/train.py "$@"')
    Path("src/train.py").write_text("import sys, scale; print('e', scale.BY * int(sys.argv[1]))")
    Path("src/scale.py").write_text("BY = 3")
    study = {"command": "./run.sh {x}", "metric": METRIC | {"pattern": "e (.*)"}, "space": {"x": 2}}
    text = launchers.script(write_yaml(Path("study.yaml"), study), None, ())
    monkeypatch.chdir(tmp_path)
    files = ast.literal_eval(re.search(r"FILES = (.*)\n\ntry", text, re.DOTALL)[1])
    assert run_here(job_files.unpack(files) / "study.yaml", "out")["val"] == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"command": "no-such-program {x}"}, "cannot start no-such-program"),
        ({"command": "./mine.py"}, "make it executable"),
        ({"command": "python absent.py"}, "there is no absent.py"),
        ({"command": "echo {y}"}, "unknown placeholder 'y'"),
        ({"command": "echo 'a"}, "no closing quotation"),
        ({"command": "echo {x} | cat"}, "no shell runs it"),
        ({"command": "A=1"}, "names no program"),
        ({"metric": METRIC | {"pattern": "(a"}}, "no regular expression"),
        ({"metric": METRIC | {"pattern": "a"}}, "needs a group"),
        ({"function": "mine:train"}, "not both"),
        ({"resources": {"gpu": 1.5}}, "a whole number"),
    ],
)
def test_a_wrong_command_is_refused_before_its_folder_is_made(change, message):
    with pytest.raises(InputError, match=message):
        own_study("", **{"command": "echo {x}"} | change)
    assert not Path("out").exists()


def test_a_value_stays_one_argument_and_a_setting_that_does_not_apply_takes_its_flag_along():
    words = command.words_of("run {a} --m {opt.m} m={opt.m} --on={b} {c.d} ${a} {{a}} --opt {opt.name}")
    config = {"a": "x y; $HOME {b}", "b": True, "c": {"d": [1, 1.0]}, "opt": {"name": "adam"}}
    expected = ["run", "x y; $HOME {b}", "--on=true", "[1,1.0]", "${a}", "{a}", "--opt", "adam"]
    assert command.filled(words, config) == expected


def test_a_count_that_is_written_as_a_power_of_ten_arrives_as_a_whole_number():
    assert command.filled(["{a}", "{b}", "{c}"], {"a": 8e6, "b": 1.0, "c": 1e30}) == ["8000000", "1.0", "1e+30"]


@pytest.mark.parametrize(
    ("line", "pattern", "numbers"),
    [
        ('50%|#|\r[rank0] {"e": 1, "a": {"b": 2}, "c": "x"}', None, {"e": 1, "a/b": 2}),
        ('{"e": "mse"}', None, None),
        ('{"e": true}', None, None),
        ('{"other": 1}', None, None),
        ("e=3\re=\x1b[1m2e-1\x1b[0m, done", r"e=(\S+)", {"e": 0.2}),
        ("e=n/a", r"e=(\S+)", None),
        ("e=1_0", r"e=(\S+)", None),
    ],
)
def test_a_line_counts_only_if_it_has_the_metric_as_a_number(line, pattern, numbers):
    assert reading.in_line(line, "e", pattern) == numbers

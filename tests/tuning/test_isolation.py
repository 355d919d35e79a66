"""Each trial of the user's function has its own process and folder, and runs the code that the study began with."""

import math
import time
from decimal import Decimal
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from commands import elsewhere, own_study  # noqa: F401

from msvr.tuning import InputError, StudyError, load, stop
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.storage.live import LocalLive
from msvr.tuning.training import own_sources
from msvr.tuning.workloads.function import reading, trial_folder
from msvr.tuning.workloads.function.curve import TrialCurve

pytestmark = pytest.mark.usefixtures("without_reports", "elsewhere")
STUDY = {"function": "mine:train", "metric": {"name": "e", "mode": "min"}, "space": {"x": 1}}


def in_order(*values):
    return {"space": {"x": list(values)}, "search": {"start": [{"x": x} for x in values]}}


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def files(folder):
    return {file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if not file.is_dir()}


def test_trials_read_the_projects_data_and_keep_what_they_write_to_themselves(monkeypatch):
    for name in ("data/rows", "work/data/rows", "work/best.txt", "work/models/best.txt"):
        write(name, "7")
    monkeypatch.chdir("work")
    code = """
        from pathlib import Path
        def train(c):
            seen = [Path(name).read_text() for name in ("best.txt", "models/best.txt", "data/rows", "../data/rows")]
            assert seen == ["7"] * 4 and not Path("models/new.txt").exists()
            for name in ("best.txt", "models/best.txt", "models/new.txt"):
                Path(name).write_text(str(c["x"]))
            Path(__file__).with_name("beside.txt").touch()
            return c["x"]
    """
    assert own_study(code, **in_order(1, 2)).trials.value.tolist() == [1, 2]
    assert files("out/trials/1") == {"trial-output.log", "best.txt", "models/best.txt", "models/new.txt"}
    assert (Path("out/trials/1/best.txt").read_text(), Path("best.txt").read_text()) == ("2", "7")
    assert Path("beside.txt").exists()


def test_a_large_folder_is_linked_whole_and_a_write_to_a_large_file_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(trial_folder, "MOST_ENTRIES", {True: 3, False: 3})
    monkeypatch.setattr(trial_folder, "MOST_BYTES", {True: 3, False: 3})
    for name in ("photos/a/1", "photos/a/2", "photos/b/1", "model.pt", "nohup.out"):
        write(name, "large")
    mirror = trial_folder.Mirror(tmp_path, [Path.cwd()], {}, "train('photos', 'model.pt')")
    assert files(tmp_path / "photos") == {"a/1", "a/2", "b/1"}
    for name in ("model.pt", "nohup.out"):
        (tmp_path / name).write_text("changed")
    mirror.tidy()
    assert mirror.changed_in_project() == [Path("model.pt").absolute()]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("code", ["torch.save(state, 'models/net.pt')", "add('--out', default='models/net.pt')"])
def test_a_large_model_of_the_project_is_not_overwritten_by_a_trial_that_saves_its_own(code, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_folder, "MOST_BYTES", {True: 3, False: 3})
    write("models/net.pt", "the user's")
    write("rows.csv", "large")
    mirror = trial_folder.Mirror(tmp_path, [Path.cwd()], {}, f"read('rows.csv')\n{code}")
    assert (tmp_path / "rows.csv").is_symlink()
    write(tmp_path / "models/net.pt", "the trial's")
    mirror.tidy()
    assert (Path("models/net.pt").read_text(), files(tmp_path)) == ("the user's", {"models/net.pt"})


def test_a_file_that_cannot_be_copied_whole_is_linked(tmp_path, monkeypatch):
    def copy_half(source, place):
        place.write_text("1")
        raise OSError("No space left on device")

    monkeypatch.setattr(trial_folder.shutil, "copy2", copy_half)
    write("rows", "12")
    trial_folder.Mirror(tmp_path, [Path.cwd()], {}, "")
    assert (tmp_path / "rows").read_text() == "12"


def test_a_pruned_trial_cleans_up_where_it_was_and_leaves_no_process():
    code = """
        import os, subprocess
        def train(c):
            os.mkdir("own"), os.chdir("own")
            subprocess.run("setsid sleep 600 & echo $! > daemon", shell=True)
            try:
                for epoch in range(8):
                    yield c["x"]
            finally:
                open("model", "w").close()
    """
    assert own_study(code, **in_order(*range(5))).trials.state[4] == "pruned"
    for trial in range(5):
        assert files(f"out/trials/{trial}") == {"trial-output.log", "own/model", "own/daemon"}
        assert not psutil.pid_exists(int(Path(f"out/trials/{trial}/own/daemon").read_text()))


def test_a_crash_fails_its_trial_alone_and_the_error_quotes_the_log():
    code = """
        import argparse, os, signal
        def train(c):
            parser = argparse.ArgumentParser()
            parser.add_argument("--epochs", type=int, default=2, required=c["x"] == "exit")
            print("about to", c["x"])
            if c["x"] == "memory":
                bytearray(2**60)
            if c["x"].startswith("SIG"):
                os.kill(os.getpid(), getattr(signal, c["x"]))
            return parser.parse_args().epochs + len(os.environ["CUDA_VISIBLE_DEVICES"])
    """
    trials = own_study(code, **in_order("SIGKILL", "memory", "exit", "work")).trials.set_index("x")
    assert trials.value["work"] == 2
    assert trials.error["SIGKILL"].endswith("lack of memory; its log ends: " + " | ".join(["about to SIGKILL"] * 3))
    assert trials.error["memory"] == "MemoryError: (mine.py, line 8); its log ends: about to memory"
    assert trials.error["exit"].endswith("mine.py: error: the following arguments are required: --epochs")
    assert Path("out/trials/2/trial-output.log").read_text().count("about to") == 1


def test_a_function_that_exits_with_no_error_is_complete():
    code = "import sys\ndef train(c):\n    yield 1\n    sys.exit(c['x'])"
    assert own_study(code, **in_order(0, None, 1)).trials.state.tolist() == ["complete", "complete", "failed"]


def test_a_trial_that_hangs_fails_at_its_time_limit_after_cleaning_up(monkeypatch):
    code = "import time\ndef train(c):\n try:\n  yield 1\n  time.sleep(600)\n finally:\n  print('cleaned up')"
    write("mine.py", code)

    def let_an_hour_pass(event):
        clock = SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + 3600)
        monkeypatch.setattr("msvr.tuning.workloads.function.worker.time", clock)

    with pytest.raises(StudyError, match=r"longer than budget.trial_minutes, 30; its log ends: cleaned up"):
        run_here(STUDY | {"budget": {"trial_minutes": 30}}, "out", callbacks=[let_an_hour_pass])


def test_a_function_that_begins_again_replaces_its_first_attempt_and_is_not_charged_for_it(monkeypatch):
    monkeypatch.setattr(LocalLive, "interval", 0)
    code = """
        import os, time
        def train(c):
            assert not os.path.exists("best.pt")
            open("best.pt", "w").close()
            if os.path.exists("again"):
                yield from [0.5] * 2
                return
            time.monotonic = lambda now=time.monotonic: now() + 3600
            yield from [0.1] * 8
    """
    write("mine.py", dedent(code))

    def interrupt(event):
        if event["evaluation"] == 4:
            write("again")
            stop("out", wait=False)

    with pytest.raises(StudyError, match="before `msvr stop`"):
        run_here(STUDY, "out", callbacks=[interrupt])
    assert load("out").steps.seconds.min() > 3600
    steps_before = Path("out/steps.parquet").read_bytes()
    assert run_here(STUDY | {"budget": {"trial_minutes": 30}}, "out")["val"] == 0.5
    assert load("out").steps.value.tolist() == [0.5, 0.5]
    assert load("out").trials.seconds[0] < 3600
    Path("out/steps.parquet").write_bytes(steps_before)  # as if the driver had been killed before it wrote the table
    assert run_here(STUDY, "out")["val"] == 0.5


def test_an_edit_is_refused_with_its_files_unless_the_scores_stay_comparable():
    code = "def train(c):\n    from parts.scores import SCALE\n    return c['x'] * SCALE\n"
    write("parts/scores.py", "SCALE = 1")
    own_study(code, space={"x": [1]})
    write("plots.py", "# no part of the function")
    own_study(code, space={"x": [1, 2]})
    write("parts/scores.py", "SCALE = 2")
    with pytest.raises(InputError, match=r"the code of parts/scores.py has changed\. .* --set same_scores=true"):
        own_study(code, space={"x": [1, 2, 3]})
    record = own_study(code, space={"x": [1, 2, 3]}, same_scores=True)
    assert record.trials.value.tolist() == [1, 2, 6]
    assert "the code of parts/scores.py" in [edit["key"] for edit in record.summary["edits"]]
    with pytest.raises(InputError, match=r"the code of mine.py has changed"):
        own_study(code + "\n", **{key: record.study[key] for key in ("space", "budget", "search")})


@pytest.mark.parametrize(
    ("study", "code", "file"),
    [
        ({}, "open('config.yaml')", "config.yaml"),
        ({}, "subprocess.run(['python', 'src/score.py'])", "src/score.py"),
        ({"space": {"x": ["a.toml", "b.toml"]}}, "open(c['x'])", "b.toml"),
        ({"command": "python mine.py --config config.json"}, "...", "config.json"),
        ({"command": "python mine.py --config=nets/{x}.yaml", "space": {"x": ["a", "b"]}}, "...", "nets/b.yaml"),
    ],
)
def test_the_scripts_and_configs_that_the_code_or_the_space_names_count_as_code(study, code, file):
    write("mine.py", f"def train(c): {code}")
    write(file), write("unused.yaml")
    checked = read_study(STUDY | study | ({"function": None} if "command" in study else {}))
    assert own_sources.of_study(checked).digests.keys() == {"mine.py", file}


def test_a_study_file_its_results_and_a_namesake_beside_a_config_are_not_taken_for_code():
    write("mine.py", "FILES = 'study.yaml', 'out/best.yaml', 'nets/a.yaml'\nimport net\ndef train(c): ...")
    write("study.yaml", "function: mine:train\nspace: {x: 1}")
    for name in ("out/best.yaml", "out/optuna.journal", "nets/a.yaml", "nets/net.py", "net.py"):
        write(name)
    assert own_sources.of_study(read_study(STUDY)).digests.keys() == {"mine.py", "nets/a.yaml", "net.py"}


def test_an_edit_while_the_study_runs_reaches_no_trial():
    write("mine.py", "def train(c): return c['x']")
    run_here(STUDY | in_order(1, 2), "out", callbacks=[lambda _: write("mine.py", "def train(c): return 0")])
    assert load("out").trials.value.tolist() == [1, 2]


def test_a_function_in_memory_is_known_by_all_that_it_uses_and_not_by_its_script():
    def digests(scale, trials):
        script = {"__name__": "__main__"}
        exec(f"TRIALS = {trials}\ndef scaled(x): return {scale} * x\ndef train(c): return scaled(c['x'])", script)
        return own_sources.of_study(read_study(STUDY | {"function": script["train"]})).digests

    assert digests(1, 8) == digests(1, 16) != digests(2, 8)


def test_a_module_that_cannot_be_imported_ends_the_study_early_and_may_be_mended():
    space = {"x": {"low": 0, "high": 1}}
    with pytest.raises(StudyError, match=r"the first 3 trials have given no e.*No module named 'absent'"):
        own_study("import absent\ndef train(c): return 1", space=space)
    assert own_study("def train(c): return 1", space=space, budget={"trials": 4}).summary["best_trial"] == 3


@pytest.mark.parametrize("rest", ["os.environ['OMP_NUM_THREADS'] = '4'\nimport torch", "def unused(): import torch"])
def test_a_library_is_not_imported_ahead_of_a_variable_that_it_may_read_nor_if_it_is_unused(rest):
    write("mine.py", f"import os\nimport numpy\n{rest}\ndef train(c): ...")
    assert own_sources.of_study(read_study(STUDY)).libraries == ["numpy"]


def test_a_plain_folder_with_the_name_of_a_library_does_not_hide_it():
    write("numpy/baseline.py")
    code = "import numpy\nfrom importlib import import_module\ndef train(c): return numpy.ones(2).sum()"
    assert own_study(code).summary["val"] == 2


NO_NUMBERS = [True, "0.1", None, 1j, [0.1], np.True_, np.array("0.1"), np.timedelta64(0), np.ma.masked, np.zeros(2)]


@pytest.mark.parametrize(
    "value", [*NO_NUMBERS, torch.tensor(False), torch.tensor(1j), np.datetime64(0, "ns")], ids=repr
)
def test_what_is_no_number_does_not_become_one(value):
    assert reading.in_result({"e": value}, "e") == reading.in_result(value, "e") == {}


def test_numbers_of_any_library_are_read():
    result = {"a": torch.ones(1, dtype=torch.bfloat16), "b": {"c": np.int8(2)}, "d": Decimal("0.5"), "f": 10**400}
    assert reading.in_result(result, "e") == {"a": 1, "b/c": 2, "d": 0.5, "f": math.inf}


def test_a_number_with_the_name_of_one_of_ours_has_only_its_own_values():
    steps = own_study("def train(c):\n    yield 1\n    yield {'e': 1, 'busy': 77}").steps
    assert steps["yielded/busy"].fillna(-1).tolist() == [-1, 77]


def test_a_long_curve_is_thinned_and_keeps_its_best_and_its_last():
    curve, rows = TrialCurve(), []
    for report in range(1, 100_004):
        rows += curve.add({}, 0.0 if report == 54_321 else 1.0, 1.0)
    numbers = [row["evaluation"] for row in rows + curve.flush()]
    assert numbers[:1000] == list(range(1, 1001))
    assert {54_321, 100_003} < set(numbers)
    assert len(set(numbers)) == len(numbers) == curve.recorded < 1900


def test_a_function_is_not_cut_at_a_thousand_yields(monkeypatch):
    monkeypatch.setattr("msvr.tuning.workloads.function.curve.ALL_UP_TO", 8)
    record = own_study("def train(c):\n    for step in range(1, 1204):\n        yield abs(step - 1111)")
    assert (record.summary["val"], record.trials.kept_evaluation[0]) == (0, 1111)
    assert record.steps.evaluation.max() == 1203
    assert len(record.steps) < 30
    assert run_here(STUDY, "out")["val"] == 0

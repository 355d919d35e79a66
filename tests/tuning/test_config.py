import subprocess
import sys
from pathlib import Path

import pytest
from commands import in_process, write_yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from msvr.tuning import InputError, RunConfig, Study
from msvr.tuning.config import config_file
from msvr.tuning.config.config_file import read_study

EXAMPLES = Path(__file__).parents[2] / "examples"
DIGITS = "data: {name: digits}\n"


def from_text(tmp_path, text, *overrides):
    (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_study(tmp_path / "study.yaml", overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DIGITS + "budgte: {}", "unknown key 'budgte'; did you mean 'budget'?"),
        (DIGITS + "budget: {trails: 3}", "'trails'; did you mean 'trials'?"),
        (DIGITS + "search: {confirm: {tpo: 3}}", "did you mean 'top'?"),
        (DIGITS + "shapes: [{blocks_per_stp: 3}]", "did you mean 'blocks_per_step'?"),
        ("data: {name: digits, lables: [a]}", "did you mean 'labels'?"),
        (DIGITS + "methods: [msvr-2]", "unknown method 'msvr-2'; did you mean 'msvr-v2'?"),
        (DIGITS + "model: {name: mlp, hiden: [3]}", "did you mean 'hidden'?"),
        (DIGITS + "model: {name: mlp, hidden: [0]}", "hidden must be a whole number"),
        (DIGITS + "objective: {name: pauc, temperature: 0.001}", "overflows"),
        (DIGITS + "objective: pauc\nspace: {objective.margin: [1, 5], objective.temperature: [1, 0.01]}", "overflows"),
        (DIGITS + "space: {learning: 1}", "space.learning: unknown key"),
        (DIGITS + "space: {beta: {low: 0.1, high: 2}}", "space.beta: beta must be"),
        (DIGITS + "space: {lr: {low: 1, high: 0.1}}", "above high"),
        (DIGITS + "space: {lr: {low: 0.1, hihg: 1}}", "did you mean 'high'?"),
        (DIGITS + "space: {lr: []}", "at least one value"),
        (DIGITS + "space: {method: [sox]}", "top-level key methods"),
        (DIGITS + "space: {model.depth: 2}", "unknown key of mlp 'depth'"),
        (DIGITS + "space: {lr: {low: 0.1, high: 1}}\nsearch: {sampler: grid}", "a grid needs a list"),
        (DIGITS + "space: {model: {dropout: 0.1}}", "such as model.dropout"),
        (DIGITS + "space: {model.name: [linear, mlp]}", "a study has one model"),
        (DIGITS + "objective: pauc\nspace: {objective.max_fpr: 0.5}", "give it under metric"),
        (DIGITS + "metric: objective\nspace: {objective.margin: [0.1, 1]}", "cannot judge"),
        (DIGITS + "search: {start: [{objective: {name: auc}}]}", "unknown objective"),
        ("data: digits", "such as {name: digits}"),
        (DIGITS + "budget: {trials: 0}", "budget.trials: input should be greater"),
        (DIGITS + "budget: {trials: 1e9}", "100000"),
        (DIGITS + "budget: 100", "budget: must hold keys and values"),
        (DIGITS + "resources: {gpu: 2}", "one GPU at most"),
        (DIGITS + "search: {pack: many}", "search.pack"),
        (DIGITS + "seed: 1\nseed: 2", "line 3: the key 'seed' stands twice"),
        (DIGITS + "budget:\n\ttrials: 3", "indent with spaces"),
        ("data: {name: planted}\nmodel: mlp", "leave those keys out"),
        ("model: mlp", "data is missing"),
        ("", "must hold keys and values"),
        ("data: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("a: &a [1]\nb: [" + "*a, " * 30 + "]", "aliases"),
        (b"data: {name: caf\xe9}", "not UTF-8"),
    ],
)
def test_a_fault_is_named_in_one_line(tmp_path, text, message):
    with pytest.raises(InputError) as caught:
        from_text(tmp_path, text)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_numbers_words_and_paths_are_read_as_meant(tmp_path, encoding):
    text = "data: {path: rows/a.csv, labels: [no, 2024-01-01]}\r\nspace: {lr: 1e-3}\r\nbudget: {samples: 1e5}\r\n"
    study = from_text(tmp_path, text.encode(encoding))
    assert (study.space["lr"], study.budget.samples) == (0.001, 100_000)
    assert study.data.labels == ["no", "2024-01-01"]
    assert study.data.path == tmp_path / "rows/a.csv"


def test_set_reaches_any_key_and_its_paths_start_at_the_working_directory(tmp_path):
    sets = ["model.hidden=[8, 8]", "space.model.dropout=[0, 0.1]", "space.lr.high=1", "data.path=b.csv"]
    text = "data: {path: a.csv}\nmodel: mlp\nobjective: [auc, ap]\nspace: {lr: {low: 0.1, high: 0.2}}"
    study = from_text(tmp_path, text, *sets, "objective.margin=0.5")
    assert study.model.options["hidden"] == [8, 8]
    assert (study.space["model.dropout"], study.space["lr"].high) == ([0, 0.1], 1)
    assert [objective.options["margin"] for objective in study.objective] == [0.5, 0.5]
    assert study.data.path == Path.cwd() / "b.csv"
    with pytest.raises(InputError, match=r"key\.path=value"):
        from_text(tmp_path, text, "budget.trials")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.text() | st.sampled_from(["1e3", "no", "tRue", "null", "0x1"]) | st.floats(allow_nan=False), max_size=4)
)
def test_what_is_dumped_reads_back_the_same(values):
    assert config_file.parse(config_file.dump({"values": values}), "text") == {"values": values}


def test_an_empty_key_is_its_default_and_a_new_name_drops_the_old_options(tmp_path):
    study = from_text(tmp_path, DIGITS + "space:\nmodel: {name: mlp, hidden: [3]}", "model.name=linear")
    assert (study.space, study.model.name) == ({}, "linear")


def test_a_study_object_is_taken_as_it_is():
    study = Study(data={"name": "digits"}, model="linear", space={"lr": {"low": 0.1, "high": 1}}, methods="sox")
    assert read_study(study) == study


def test_a_run_config_names_an_unknown_solver_key():
    with pytest.raises(InputError, match="did you mean 'alpha'"):
        config_file.validate(RunConfig, {"data": {"name": "digits"}, "solver": {"alpah": 1}})


@pytest.mark.parametrize("file", [*EXAMPLES.glob("*.yaml"), *EXAMPLES.glob("paper/*.yaml")], ids=lambda file: file.name)
def test_the_examples_are_valid(file):
    study = read_study(file)
    assert study.data or study.problem or study.function or study.command


@pytest.mark.parametrize(("command", "code"), [("--help", 0), ("tune", 2), ("train", 2), ("compare", 2)])
def test_help_and_config_errors_import_neither_torch_nor_ray(tmp_path, command, code):
    file = write_yaml(tmp_path / "bad.yaml", {"data": {"name": "digits"}, "sed": 1})
    arguments = [sys.executable, "-X", "importtime", "-m", "msvr.tuning", command, str(file)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == code
    assert "typer" in imported
    assert not imported & {"torch", "ray", "numpy", "optuna"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"blocks_per_step": [5, 11]}}, "only 10 blocks"),
        ({"data": {"name": "fashion-mnist", "root": "nowhere"}}, "nowhere"),
        ({"methods": ["msvr-v3"], "budget": {"samples": 1200}}, "one snapshot"),
    ],
)
def test_bad_input_exits_with_one_line_and_writes_nothing(tmp_path, changes, message):
    file = write_yaml(tmp_path / "bad.yaml", {"data": {"name": "digits"}} | changes)
    (line,) = in_process("tune", file, "--out", tmp_path / "out", code=2).stderr.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()

"""Inputs that gave a wrong score in silence, or an unclear refusal. The files are in tests/cases."""

import io
import resource
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import TINY, msvr, write_yaml

from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig, DataError
from msvr.tuning import InputError, load, predict, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import override, read_study

CASES = Path(__file__).parents[1] / "cases"
RUN = {
    "objective": "cross-entropy",
    "solver": {"method": "bsgd", "update": "adamw", "lr": 0.01, "samples_per_block": 128},
    "budget": {"samples": 40_000, "evaluations": 1},
}


def data(case, file="t.csv", **keys):
    return {"path": CASES / case / file, "labels": "y"} | keys


def loaded(*place, **keys):
    return load_dataset(DataConfig(**data(*place, **keys)))


def of_frame(frame, **keys):
    return load_dataset(DataConfig(table=frame, **{"labels": "y"} | keys))


def note(dataset, words):
    (found,) = (each for each in dataset.notes if words in each)
    return found


def refusal(*place, **keys):
    with pytest.raises(DataError) as caught:
        loaded(*place, **keys)
    return str(caught.value)


def test_repeated_subjects(tmp_path):
    assert "'patient_id'" in refusal("repeated-subjects")
    assert loaded("repeated-subjects", split_by="patient_id").notes == []
    low, high = train(RUN | {"data": data("repeated-subjects", split_by="patient_id")}, tmp_path)["test_interval"]
    assert low < 0.5 < high


def test_repeated_rows_of_noise_score_at_chance(tmp_path):
    low, high = train(RUN | {"data": data("repeated-rows")}, tmp_path / "apart")["test_interval"]
    assert low < 0.5 < high
    assert train(RUN | {"data": data("repeated-rows", checks="note")}, tmp_path / "mixed")["test_interval"][0] > 0.6


def test_outliers_cost_nothing_by_default(tmp_path):
    wild, clean = (train(RUN | {"data": data("outliers", f)}, tmp_path / f)["test"] for f in ("t.csv", "clean.csv"))
    assert wild > clean - 0.01 > 0.95
    assert note(loaded("outliers"), "so they are clipped")
    assert note(loaded("outliers", numbers="standard"), "set data.numbers to robust")


def test_string_codes_stay_apart(tmp_path):
    assert train(RUN | {"data": data("string-codes", "t.parquet")}, tmp_path)["test"] > 0.9
    assert np.ptp(predict(tmp_path, CASES / "string-codes/new.parquet").y) > 1
    pd.read_parquet(CASES / "string-codes/t.parquet").to_csv(tmp_path / "t.csv", index=False)
    assert "'code'" in note(load_dataset(DataConfig(path=tmp_path / "t.csv", labels="y")), "leading zeros")


@pytest.mark.parametrize("kind", [bool, int])
def test_a_truth_scores_the_same_in_any_spelling(tmp_path, kind):
    frame = pd.read_parquet(CASES / "boolean-spellings/t.parquet").astype({"member": kind})
    train(RUN | {"data": {"table": frame, "labels": "y"}}, tmp_path)
    first, *others = (list(predict(tmp_path, file).y) for file in (CASES / "boolean-spellings").glob("new_*.csv"))
    assert others == [first, first]
    assert np.ptp(first) > 1


def test_new_rows_that_the_model_cannot_use_are_counted_and_named(tmp_path, capsys):
    train(RUN | {"data": data("outliers", "clean.csv")}, tmp_path)
    rows = pd.read_csv(CASES / "outliers/clean.csv")[:40]
    capsys.readouterr()
    predict(tmp_path, rows)
    assert capsys.readouterr().err == ""
    assert np.isfinite(predict(tmp_path, rows.assign(a=np.nan, b=[3e38] * 10 + [0] * 30, c="mauve")).y).all()
    assert [line.partition(" rows")[0] for line in capsys.readouterr().err.splitlines()] == [
        "note: column 'a' has no value in 40 of 40",
        "note: column 'b' has a value far outside the training range in 10 of 40",
        "note: column 'c' has a value that training never saw in 40 of 40",
    ]


def test_new_texts_that_the_model_cannot_use_are_counted(tmp_path, capsys):
    texts = pd.DataFrame({"text": [f"word{i % 2} number {i}" for i in range(60)], "y": np.arange(60) % 2})
    train(RUN | {"data": {"table": texts, "labels": "y", "text": "text"}, "budget": {"samples": 1280}}, tmp_path)
    predict(tmp_path, pd.DataFrame({"text": ["word1", " ", "ganz andere Sprache"]}))
    told = capsys.readouterr().err
    assert "'text' has no value in 1 of 3" in told
    assert "1 of 3 texts have no word that training saw" in told


def test_labels_in_one_cell(tmp_path):
    assert "';'" in refusal("labels-in-one-cell", labels="tags")
    assert len(loaded("labels-in-one-cell", labels="tags", keep="tags").tasks) > 3
    parted = loaded("labels-in-one-cell", labels="tags", label_separator=";")
    assert parted.tasks == ["crack", "dent", "rust"]
    frame = pd.read_csv(CASES / "labels-in-one-cell/t.csv")
    lists = frame.assign(tags=frame.tags.str.split(";"))
    lists.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    lists.to_csv(tmp_path / "t.csv", index=False)
    for source in (
        {"table": lists},
        {"path": tmp_path / "t.jsonl"},
        {"path": tmp_path / "t.csv", "label_separator": ","},
    ):
        assert load_dataset(DataConfig(labels="tags", **source)).fingerprint == parted.fingerprint


def test_an_empty_list_has_no_label_and_a_missing_one_is_blank():
    tags = [["a"], ["b"], [], ["a", "b"], None] * 20
    dataset = of_frame(pd.DataFrame({"x": np.random.default_rng(0).normal(size=100), "y": tags}))
    assert sum(len(getattr(dataset, split).y) for split in ("train", "val", "test")) == 80
    assert set(dataset.train.y.sum(1)) == {0, 1, 2}


def test_a_class_named_na():
    assert "'NA'" in refusal("class-named-na")
    assert len(loaded("class-named-na", missing="NA").tasks) == 1
    kept = loaded("class-named-na", not_missing="NA")
    assert (kept.tasks, kept.notes) == (["APAC", "EU", "NA"], [])


@pytest.mark.parametrize("blanks", ["negative", "mask"])
def test_blank_labels(tmp_path, blanks):
    keys = {"labels": "f_*", "positive": 1}
    assert "347" in note(loaded("blank-labels", **keys), "data.blank_labels")
    train(RUN | {"objective": "auc", "data": data("blank-labels", **keys, blank_labels=blanks)}, tmp_path)
    dataset, outputs = (
        loaded("blank-labels", **keys, blank_labels=blanks),
        pd.read_parquet(tmp_path / "outputs.parquet"),
    )
    assert len(dataset.train.y) + len(outputs) == 400
    blank = pd.read_csv(CASES / "blank-labels/t.csv").f_0.isna()[outputs.row]
    assert outputs["label:f_0"].isna().tolist() == (blank & (blanks == "mask")).tolist()


def test_trials_that_all_tie_say_why(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=150), "y": random.integers(2, size=150), "site": np.arange(150) // 3})
    study = {"data": {"table": frame, "labels": "y", "group": "site"}, "objective": "group-dro", "methods": "sox"}
    (warning,) = run_here(study | {"budget": {"trials": 4, "samples": 4000}}, tmp_path)["warnings"]
    assert "tie at worst-group-accuracy 0" in warning
    assert "only 1 validation row" in warning


def test_a_folder_of_parquet_parts(tmp_path):
    frame = pd.read_parquet(CASES / "parquet-folder/t.parquet")
    assert loaded("parquet-folder", "t.parquet").fingerprint == of_frame(frame).fingerprint
    frame.to_parquet(tmp_path / "table", partition_cols=["y"])
    study = {"data": {"path": tmp_path / "table", "labels": "y"}, "budget": {"trials": 2, "samples": 8000}}
    assert run_here(study, tmp_path / "out")["test"] > 0.8
    assert load(tmp_path / "out").study["model"]["name"] == "mlp"
    assert len(predict(tmp_path / "out", tmp_path / "table")) == 300


def test_arff_comments_and_row_weights(tmp_path):
    plain, text = loaded("arff-comment", "no_comment.arff"), (CASES / "arff-comment/t.arff").read_text()
    assert loaded("arff-comment", "t.arff").fingerprint == plain.fingerprint
    (tmp_path / "t.arff").write_text(text.replace("'note 1'", "'5 % off'").replace("red',1\n", "red',1 % it's so\n"))
    assert load_dataset(DataConfig(path=tmp_path / "t.arff", labels="y")).fingerprint == plain.fingerprint
    (tmp_path / "t.arff").write_text(text.replace("red',1\n", "red',1, {2.5}\n"))
    with pytest.raises(DataError, match="row weight"):
        load_dataset(DataConfig(path=tmp_path / "t.arff", labels="y"))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("decimal", ","),
        ("delimiter", "|"),
        ("thousands", "'"),
        ("positive", "010"),
        ("positive", ">50K"),
        ("positive", "1.10"),
        ("missing", "-"),
        ("missing", "?"),
        ("labels", "a: b"),
        ("missing", "#N/A"),
    ],
)
def test_a_value_is_taken_as_typed(key, text):
    assert override({}, [f"data.{key}={text}"])["data"][key] == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("budget: {samples: 100,000}", "a comma ends a value"),
        ("budget: {trials: true}", "budget.trials: must be a number, not true"),
        ("resources: {cpu: true}", "resources.cpu: must be a number"),
        ("imports: ~nouser/x", "unknown user"),
    ],
)
def test_a_slip_in_a_study_file_is_named(tmp_path, line, message):
    (tmp_path / "study.yaml").write_text(f"data: {{name: digits}}\n{line}\n")
    with pytest.raises(InputError, match=message):
        read_study(tmp_path / "study.yaml")


def test_other_refusals_name_their_cause(tmp_path):
    with pytest.raises(InputError, match="unknown user"):
        run_here(TINY, "~nouser/x")
    with pytest.raises(DataError, match="the times are all equal"):
        of_frame(pd.DataFrame({"x": np.arange(50) % 7, "t": 3, "e": 1}), labels=[], time="t", event="e")
    write_yaml(tmp_path / "study.yaml", {"data": {"name": "digits"}, "model": {"name": "mlp", "hidden": [50_000] * 2}})
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (6 * 10**9,) * 2)
    (line,) = msvr("tune", "study.yaml", code=2, cwd=tmp_path, preexec_fn=cap).stderr.splitlines()
    assert "does not fit in memory" in line


def test_a_sparse_file_costs_what_it_holds(tmp_path):
    random = np.random.default_rng(0)
    lines = (f"{i % 2} {random.integers(1, 300)}:1 {100_000 - i % 50}:1\n" for i in range(2000))
    (tmp_path / "t.svm").write_text("".join(lines))
    dataset = load_dataset(DataConfig(path=tmp_path / "t.svm"))
    assert dataset.train.x.shape[1] < 350
    assert note(dataset, "never occur")
    (tmp_path / "small.svm").write_text("".join(f"{i % 2} 1:{i} 3000:{i % 7}\n" for i in range(40)))
    assert load_dataset(DataConfig(path=tmp_path / "small.svm")).train.x.shape[1] == 2
    assert load_dataset(DataConfig(path=tmp_path / "small.svm", keep_unused=True)).train.x.shape[1] == 3000


def test_an_array_past_the_limits_is_refused_by_its_header(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (10**9, 5)}
    )
    with zipfile.ZipFile(tmp_path / "t.npz", "w") as file:
        file.writestr("x.npy", header.getvalue())
    with pytest.raises(DataError, match="1,000,000,000 rows, above the limit"):
        load_dataset(DataConfig(path=tmp_path / "t.npz"))


def walks(rows=240):
    random = np.random.default_rng(0)
    return pd.DataFrame({"x": random.normal(size=rows).cumsum(), "y": random.integers(2, size=rows)})


@pytest.mark.parametrize(
    "form", ["%b-%y", "%m.%Y", "%d%m%Y", "%m/%d/%y", "%d.%m.%y", "%Y-%m-%d %I:%M %p", "%B %d, %Y", "%Y%m%d"]
)
def test_split_after_orders_dates_however_they_are_written(form):
    days = pd.date_range("2015-01-13", periods=240, freq="31D")
    dataset = of_frame(walks().assign(when=days.strftime(form)), split_after="when")
    assert dataset.train.row.max() < dataset.val.row.min() <= dataset.val.row.max() < dataset.test.row.min()


def test_held_out_rows_that_are_not_the_latest_get_a_note():
    frame = walks().assign(when=range(240), who=np.arange(240) % 40)
    assert note(of_frame(frame, split_after="when", split_by="who"), "of the test rows are earlier")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", np.arange(240) // 3),
        ("timestamp", 1.7e9 + np.random.default_rng(0).permutation(240) * 977),
        ("period", pd.date_range("2015-01-01", periods=240, freq="5D").strftime("%Y-%m")),
    ],
)
def test_a_time_that_is_no_date_gets_the_note(name, values):
    assert repr(name) in note(of_frame(walks().assign(**{name: values})), "data.split_after")
    assert of_frame(walks().sort_values("x")).notes == []


@pytest.mark.parametrize(
    ("cells", "separator", "tasks"),
    [
        ([[0, 1, 1], [1, 0, 0], [0, 0, 1]], None, ["y_0", "y_1", "y_2"]),
        (["('a', 'b')", "('a',)", "()"], ",", ["a", "b"]),
        (['c("a","b")', "a", "set()"], ",", ["a", "b"]),
        (["a b\nc", "c", "a b"], "\n", ["a b", "c"]),
    ],
)
def test_lists_of_labels_as_tools_write_them(cells, separator, tasks):
    assert of_frame(walks().assign(y=cells * 80), label_separator=separator).tasks == tasks


@pytest.mark.parametrize("positive", [[], [1]])
def test_a_label_in_mixed_spellings_is_one_task(positive):
    assert of_frame(walks().assign(y=["1", "TRUE", "0", "N"] * 60), positive=positive).train.y.mean() == 0.5


def test_another_unit_or_coding_in_new_rows_is_named(tmp_path, capsys):
    frame = walks().assign(
        pay=np.linspace(1e4, 9e4, 240)[np.random.default_rng(1).permutation(240)], ok=[True, False] * 120
    )
    train(RUN | {"data": {"table": frame, "labels": "y"}, "budget": {"samples": 1280}}, tmp_path)
    predict(tmp_path, frame.assign(pay=frame.pay / 1000, ok=[-1, 0] * 120, band=pd.cut(frame.x, 3)))
    told = capsys.readouterr().err
    assert "'pay' has a value outside the training range, perhaps in another unit, in 240 of 240" in told
    assert "'ok' has a value that training never saw" in told


def test_libsvm_rows_that_count_from_0_are_named(tmp_path, capsys):
    for name, first in (("t.svm", 1), ("new.svm", 0)):
        (tmp_path / name).write_text(
            "".join(f"{row.y} {first}:{row.x} {first + 1}:1\n" for row in walks().itertuples())
        )
    train(RUN | {"data": {"path": tmp_path / "t.svm"}, "budget": {"samples": 1280}}, tmp_path / "out")
    predict(tmp_path / "out", tmp_path / "new.svm")
    assert "feature numbers that training lacks, '0'" in capsys.readouterr().err


def test_a_folder_of_splits_is_not_pooled(tmp_path):
    (tmp_path / "README.md").write_text("A data set.")
    walks().to_parquet(tmp_path / "train-00000-of-00001.parquet")
    assert len(load_dataset(DataConfig(path=tmp_path, labels="y")).train.y) == 168
    walks().to_parquet(tmp_path / "test-00000-of-00001.parquet")
    with pytest.raises(DataError, match="holds the splits 'test', 'train'"):
        load_dataset(DataConfig(path=tmp_path, labels="y"))

"""Predictions for use: copied columns, probabilities, any format, and any length."""

import io
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from commands import MSVR, msvr

from msvr.datasets.spec import DataError
from msvr.tuning import InputError, cli, predict, train

RUN = {
    "solver": {"method": "sox", "update": "adamw", "lr": 0.01, "samples_per_block": 128},
    "budget": {"samples": 20_000, "evaluations": 1},
    "model": {"name": "mlp", "hidden": [8]},
}


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(6000, 2)).round(3), columns=["a", "b"])
    return frame.assign(y=(random.uniform(size=6000) < 1 / (1 + np.exp(4 - 2 * frame.a))).astype(int))


@pytest.fixture(scope="module")
def model(rows, tmp_path_factory):
    train(RUN | {"data": {"table": rows, "labels": "y"}}, out := tmp_path_factory.mktemp("model"))
    return out


def test_probabilities_are_near_the_true_ones_and_the_held_out_outputs_are_kept(model, rows):
    chances, outputs = predict(model, rows, probabilities=True).y, pd.read_parquet(model / "outputs.parquet")
    assert (chances - 1 / (1 + np.exp(4 - 2 * rows.a))).abs().mean() < 0.02
    assert outputs.split.value_counts().to_dict() == pytest.approx({"val": 900, "test": 900}, abs=1)
    assert outputs["label:y"].tolist() == rows.y[outputs.row].tolist()
    assert outputs["score:y"].to_numpy() == pytest.approx(predict(model, rows).y[outputs.row].to_numpy(), abs=1e-4)
    assert outputs["probability:y"].to_numpy() == pytest.approx(chances[outputs.row].to_numpy(), abs=1e-4)


def test_the_chances_of_exclusive_classes_add_up(rows, tmp_path):
    classes = rows.assign(y=np.digitize(rows.a, [-0.5, 0.5]) + 5)
    train(RUN | {"data": {"table": classes, "labels": "y", "max_rows": 500}}, tmp_path)
    assert predict(tmp_path, classes[:50], probabilities=True).sum(axis=1).to_numpy() == pytest.approx(1)


def test_copied_columns_stay_as_they_are_and_stay_text(model, tmp_path, monkeypatch, capsys):
    (tmp_path / "new.csv").write_text("id,a,b,y\n007,1,2,-1\n=cmd(),0,0,\n")
    options = ["--with", "id", "--with", "Y", "--probabilities"]
    monkeypatch.setattr("sys.argv", ["msvr", "predict", str(model), str(tmp_path / "new.csv"), *options])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    shown = capsys.readouterr().out
    result = pd.read_csv(io.StringIO(shown), dtype=str, keep_default_na=False)
    assert result.drop(columns="y").to_dict("list") == {"id": ["007", "'=cmd()"], "y (given)": ["-1", ""]}
    long_ids = pd.DataFrame({"a": [1, 2], "b": 0, "id": pd.array([2**62 + 1, None])}, index=[5, 9])
    assert predict(model, long_ids, with_columns="id").id[5] == 2**62 + 1
    with pytest.raises(DataError, match="has no column 'key'"):
        predict(model, tmp_path / "new.csv", with_columns=["key"])


def test_a_model_says_what_it_lacks(model, rows):
    released = Path(__file__).parents[1] / "released/format-1"
    with pytest.raises(InputError, match="this model has none yet"):
        predict(released / "train", released / "new.csv", probabilities=True)
    with pytest.raises(InputError, match="for a survival model"):
        predict(model, rows, times=[1])


def peak_megabytes(*arguments):
    """A child's peak is at least that of the process that forks it, so a small one stands between."""
    code = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", code, MSVR, *map(str, arguments)])) / 1024


def test_memory_does_not_grow_with_the_file(rows, tmp_path):
    wide = rows.assign(kind=[f"k{i % 200}" for i in range(len(rows))])
    train(RUN | {"data": {"table": wide, "labels": "y"}, "budget": {"samples": 2000}}, tmp_path / "model")
    peaks = []
    for copies in (10, 60):  # whole, the larger would be 290 MB of features
        pd.concat([wide] * copies).to_csv(tmp_path / "new.csv", index=False)
        peaks.append(
            peak_megabytes("predict", tmp_path / "model", tmp_path / "new.csv", "--out", tmp_path / "out.parquet")
        )
    scores = pd.read_parquet(tmp_path / "out.parquet").y.to_numpy().reshape(60, -1)
    assert scores == pytest.approx(np.tile(predict(tmp_path / "model", wide).y, (60, 1)), abs=1e-4)
    assert peaks[1] < peaks[0] + 150


def test_an_error_late_in_a_file_names_its_row_and_writes_nothing(model, tmp_path):
    (tmp_path / "new.csv").write_text("a,b\n" + "1.5,2\n" * 70_000 + "oops,1\n")
    done = msvr("predict", model, tmp_path / "new.csv", code=2)
    assert (done.stdout, "row 70001 has 'oops'" in done.stderr) == ("", True)


def test_a_large_array_of_new_rows_is_mapped(rows, tmp_path, monkeypatch):
    x = np.asfortranarray(rows[["a", "b"]])
    np.savez_compressed(tmp_path / "t.npz", x=x, y=rows.y)
    train(RUN | {"data": {"path": tmp_path / "t.npz"}}, tmp_path / "model")
    expected = predict(tmp_path / "model", tmp_path / "t.npz")
    monkeypatch.setattr("msvr.datasets.formats.npz.MOST_BYTES", 10)
    pd.testing.assert_frame_equal(predict(tmp_path / "model", tmp_path / "t.npz"), expected)


#: The types that can hold each column of `typed_table`.
TYPES = {
    "amount": [pa.float64(), pa.float32(), pa.float16(), pa.decimal128(12, 4)],
    "count": [pa.int64(), pa.uint8(), pa.float32(), pa.dictionary(pa.int32(), pa.int64())],
    "flag": [pa.bool_(), pa.int8(), pa.float64()],
    "colour": [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())],
    "shop": [pa.int64(), pa.float64(), pa.string(), pa.decimal128(24, 3)],
    "day": [pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("us", "UTC")],
    "wait": [pa.duration("s"), pa.duration("ms"), pa.duration("ns")],
}


def typed_table(random, count=240):
    def some(values):
        return pa.array(values, mask=random.uniform(size=count) < 0.1)

    columns = {
        "amount": some(random.integers(-40, 40, count) / 8),
        "count": some(random.integers(0, 9, count)),
        "flag": some(random.integers(2, size=count).astype(bool)),
        "colour": some(random.choice(["red", "dark blue", "grün"], count)),
        "shop": some(random.choice([7, 71, 12345678901], count)),
        "day": some(np.datetime64("2024-02-28") + random.integers(3, size=count)),
        "wait": some(random.integers(900, size=count).astype("timedelta64[s]")),
    }
    return pa.table(columns | {"y": random.integers(2, size=count)})


def retyped(cells, kind):
    if pa.types.is_dictionary(kind):
        return cells.dictionary_encode().cast(kind)
    if pa.types.is_decimal(kind):
        return pa.array([None if cell is None else Decimal(cell) for cell in cells.to_pylist()], kind)
    return cells.cast(kind, safe=False)


def write_everywhere(table, folder):
    """As Parquet in every type, and in the text formats, which hold a duration as seconds."""
    for turn in range(5):
        kinds = {name: each[turn % len(each)] for name, each in TYPES.items()}
        pq.write_table(
            pa.table({n: retyped(table[n], kinds.get(n, pa.int64())) for n in table.column_names}),
            folder / f"{turn}.parquet",
        )
    plain = table.set_column(6, "wait", table["wait"].cast(pa.int64()))
    pyarrow.csv.write_csv(plain, folder / "arrow.csv")
    frame = plain.to_pandas()  # which makes floats of whole numbers that have blanks
    frame.to_csv(folder / "pandas.csv", index=False)
    table.to_pandas().to_csv(folder / "spans.txt", index=False)
    frame.assign(flag=frame.flag.map({True: "Y", False: "N"})).to_csv(
        folder / "german.csv", index=False, sep=";", decimal=","
    )
    frame.assign(day=frame.day.map(str, na_action="ignore")).to_json(folder / "t.jsonl", orient="records", lines=True)
    kinds = {"flag": "{True,False}", "colour": "string", "day": 'date "yyyy-MM-dd"'}
    header = "".join(f"@attribute {name} {kinds.get(name, 'numeric')}\n" for name in frame)
    body = frame.assign(colour=frame.colour.map("'{}'".format, na_action="ignore")).to_csv(
        index=False, header=False, na_rep="?"
    )
    (folder / "t.arff").write_text(f"@relation t\n{header}@data\n{body}")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("seed", range(2))
def test_a_table_scores_the_same_in_every_format_and_type(tmp_path, seed, capsys):
    random = np.random.default_rng(seed)
    (tmp_path / "files").mkdir()
    files = write_everywhere(typed_table(random), tmp_path / "files")
    for source in (file for file in files if file.name != "spans.txt"):  # to train on, its durations are text
        data = {"path": source, "labels": "y", "categorical": ["shop", "day"], "numbers": ("standard", "bins")[seed]}
        train(RUN | {"data": data, "budget": {"samples": 1280, "evaluations": 1}}, out := tmp_path / source.name)
        expected = predict(out, source).y.to_numpy()
        capsys.readouterr()
        for file in files:
            assert predict(out, file).y.to_numpy() == pytest.approx(expected, abs=1e-5), (source.name, file.name)
        assert capsys.readouterr().err == ""

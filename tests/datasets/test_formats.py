"""Parquet, ARFF, libsvm and .npz give what the same rows give as CSV."""

import numpy as np
import pandas as pd
import pytest

from msvr.datasets.formats import table
from msvr.datasets.load import load_features
from msvr.datasets.spec import DataError

HEADER = """% a comment
@relation churn
@attribute age integer
@ATTRIBUTE\tbalance\tREAL
@attribute region {North,Süd,'New York'}
@attribute left {no,yes}
@data
"""


def write(kind, rows, folder):
    path = folder / f"table.{kind.split()[-1]}"
    frame = pd.DataFrame(rows[1:], columns=rows[0]).astype({"age": int, "balance": float})
    if kind == "parquet":
        frame.to_parquet(path)
    elif kind == "typed parquet":
        frame.assign(left=frame.left == "yes", region=frame.region.astype("category")).to_parquet(path)
    elif kind == "arff":
        path.write_text(HEADER + "".join(f"{a},{b},'{c}',{d}\n" for a, b, c, d in rows[1:]), encoding="utf-8")
    else:
        entries = ([f"{i} '{cell}'" for i, cell in enumerate(row) if cell not in ("North", "no")] for row in rows[1:])
        path.write_text(HEADER + "".join("{" + ",".join(row) + "}\n" for row in entries), encoding="utf-8")
    return path


KINDS = ["parquet", "typed parquet", "arff", "sparse arff"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_format_equals_csv(kind, rows, save, load, tmp_path):
    path, clean = write(kind, rows, tmp_path), save(rows)
    data = load(clean, labels="left")
    assert load(path, labels="left").fingerprint == data.fingerprint
    np.testing.assert_array_equal(load_features(path, data.preprocessing), load_features(clean, data.preprocessing))


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_off_file_is_refused(kind, rows, refusal, tmp_path):
    path = write(kind, rows, tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    assert "cut off" in refusal(path, labels="left")


def test_arff_dates_strings_and_missing_values(load, tmp_path):
    path = tmp_path / "a.arff"
    lines = [f"2024-01-{i % 28 + 1:02},'{'ab'[i % 2]} 5%',{'?' if i < 20 else i},{int(i % 3 == 0)}" for i in range(40)]
    header = "@relation r\n@attribute d date yyyy-MM-dd\n@attribute s string\n@attribute n numeric\n@attribute y {0,1}"
    path.write_text("\n".join([header, "@data", *lines]))
    data = load(path, labels="y")
    assert [recipe["name"] for recipe in data.preprocessing["features"]] == ["s", "n"]
    assert data.train.x.shape[1] == 4


def test_a_column_that_turns_to_text_late_keeps_its_early_cells(load, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_CELLS", 1)
    codes = ["07"] * 300 + ["a", "b"] * 350
    frame = pd.DataFrame(
        {"code": codes, "y": np.arange(1000) % 3 == 0} | {f"x{i}": np.arange(1000) % 7 for i in range(20)}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    data = load(tmp_path / "a.parquet", labels="y")
    assert data.preprocessing["features"][0]["categories"] == ["07", "a", "b"]
    assert sum(split.x[:, :3].sum(axis=0) for split in (data.train, data.val, data.test)).tolist() == [300, 350, 350]


def test_parquet_lists_must_be_dropped(load, refusal, tmp_path):
    pd.DataFrame({"v": [[1]] * 30, "x": np.arange(30) % 7, "y": [0, 1] * 15}).to_parquet(tmp_path / "a.parquet")
    assert "data.drop" in refusal(tmp_path / "a.parquet", labels="y")
    assert load(tmp_path / "a.parquet", labels="y", drop="v").train.x.shape[1] == 1


def test_libsvm_equals_csv_and_files_of_other_widths_line_up(rows, save, load, refusal, tmp_path):
    path, new = tmp_path / "a.libsvm", tmp_path / "b.libsvm"
    path.write_text("".join(f"{'+1' if d == 'yes' else -1} 1:{a} 2:{b}\n" for a, b, _, d in rows[1:]))
    data = load(path)
    assert data.fingerprint == load(save(rows), labels="left", drop="region").fingerprint
    new.write_text("1:30\n1:30 2:0 9:5\n")
    narrow, wide = load_features(new, data.preprocessing)
    np.testing.assert_array_equal(narrow, wide)
    assert "column 'label'" in refusal(path, test_path=new)
    assert "data.format: libsvm" in refusal(path.rename(tmp_path / "a.txt"))


def test_libsvm_with_several_labels_a_row(load, tmp_path):
    path = tmp_path / "a.svm"
    path.write_text("".join(f"{['1', '1,10', '2', '2,10'][i % 4]} 1:{i % 7} 3:{i % 5}\n" for i in range(40)))
    data = load(path)
    assert data.tasks == ["label_1", "label_2", "label_10"]
    assert sum(split.y.sum() for split in (data.train, data.val, data.test)) == 60


def test_npz_matrix_equals_csv(rows, save, load, tmp_path):
    x, y = np.array([row[:2] for row in rows[1:]], float), np.array([row[3] for row in rows[1:]])
    np.savez(tmp_path / "a.npz", X=x, y=y)
    data = load(tmp_path / "a.npz")
    assert data.fingerprint == load(save(rows), labels="left", drop="region").fingerprint
    np.savez(tmp_path / "b.npz", x=x[:2])
    np.testing.assert_array_equal(
        load_features(tmp_path / "b.npz", data.preprocessing), load_features(tmp_path / "a.npz", data.preprocessing)[:2]
    )


def test_npz_survival_groups_and_label_matrices(load, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savez(tmp_path / "a.npz", x=x, time=np.arange(60)[:, None], event=x[:, 0] > 0, group=np.arange(60) % 2)
    data = load(tmp_path / "a.npz")
    assert (data.train.y, data.groups, data.train.time.dtype, data.train.event.dtype) == (None, ["0", "1"], float, bool)
    np.savez(tmp_path / "b.npz", x=x, y=x > 0, classes=["a", "b", "c"])
    assert load(tmp_path / "b.npz").tasks == ["a", "b", "c"]


def test_npz_images(load, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (60, 5, 6, 3))
    y = np.arange(60) % 3
    np.savez(tmp_path / "a.npz", x_train=x[:45], y_train=y[:45], x_test=x[45:], y_test=y[45:], classes=["z", "b", "a"])
    data = load(tmp_path / "a.npz")
    assert (data.tasks, data.test.x.dtype) == (["z", "b", "a"], np.uint8)
    np.testing.assert_array_equal(data.test.x, x[45:].transpose(0, 3, 1, 2))
    np.testing.assert_allclose(data.mean, data.train.x.mean(axis=(0, 2, 3)))
    np.testing.assert_allclose(data.std, data.train.x.std(axis=(0, 2, 3)))
    np.testing.assert_array_equal(load(tmp_path / "a.npz", positive="b").test.y[:, 0], y[45:] == 1)
    np.savez(tmp_path / "new.npz", x=x[45:].astype(float))
    np.testing.assert_array_equal(load_features(tmp_path / "new.npz", data.preprocessing), data.test.x)
    for wrong, message in [(x / 255, "scaled pixels"), (x[:, :, :5], "shape")]:
        np.savez(tmp_path / "new.npz", x=wrong)
        with pytest.raises(DataError, match=message):
            load_features(tmp_path / "new.npz", data.preprocessing)


@pytest.mark.parametrize(("trained", "other"), [(1, 255), (255, 1)])
def test_float_images_on_another_scale_are_refused(load, tmp_path, trained, other):
    x = np.random.default_rng(0).uniform(size=(60, 5, 6))
    np.savez(tmp_path / "a.npz", x=trained * x, y=np.arange(60) % 2)
    preprocessing = load(tmp_path / "a.npz").preprocessing
    np.savez(tmp_path / "dark.npz", x=trained * x[:3] / 40)
    assert len(load_features(tmp_path / "dark.npz", preprocessing)) == 3
    np.savez(tmp_path / "new.npz", x=other * x[:3])
    with pytest.raises(DataError, match="scale them as those were"):
        load_features(tmp_path / "new.npz", preprocessing)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": np.ones((9, 2))}, "save either x and y"),
        ({"x": np.ones((9, 2))}, "either y or both time and event"),
        ({"x": np.ones((9, 2)), "y": np.ones(8)}, "has 9 rows"),
        ({"x": np.ones((9, 2)), "y": np.array([{}] * 9)}, "pickled"),
        ({"x": np.ones((9, 3, 8, 3)), "y": np.ones(9)}, "data.channels"),
        ({"x": np.full((9, 8, 8), np.nan), "y": np.ones(9)}, "NaN"),
    ],
)
def test_bad_npz_files(arrays, message, refusal, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    assert message in refusal(tmp_path / "a.npz")


def test_libsvm_files_that_count_their_features_differently_are_refused(tmp_path, refusal):
    for name, first in (("train.svm", 1), ("test.svm", 0)):
        (tmp_path / name).write_text("".join(f"{i % 2} {first}:{i} {first + 1}:{i % 7}\n" for i in range(40)))
    assert "number the features of both alike" in refusal(tmp_path / "train.svm", test_path=tmp_path / "test.svm")

"""Labels, features and the checks on them."""

import json

import numpy as np
import pytest

from msvr.datasets.load import load_features
from msvr.datasets.spec import LIMITS, DataError


def added(rows, name, cell):
    return [[*rows[0], name]] + [[*row, cell(index, row)] for index, row in enumerate(rows[1:])]


def relabelled(rows, yes, no):
    return [rows[0]] + [[*row[:3], yes if row[3] == "yes" else no] for row in rows[1:]]


@pytest.mark.parametrize(
    ("yes", "no", "keys"),
    [
        ("1", "0", {}),
        ("+1", "-1.0", {}),
        ("TRUE", "False", {}),
        ("Y", "N", {}),
        ("gone", "stayed", {}),
        ("gone", "stayed", {"positive": "Gone"}),
        ("yes", "no", {"positive": True}),
        ("2.0", "1", {"positive": 2}),
    ],
)
def test_binary_labels_are_one_task(yes, no, keys, rows, save, load):
    data = load(save(relabelled(rows, yes, no)), labels="left", **keys)
    assert data.tasks == ["left"]
    assert data.fingerprint == load(save(rows), labels="left").fingerprint


def test_classes_become_tasks(rows, save, load):
    data = load(save(rows), labels="region")
    assert data.tasks == ["New York", "North", "Süd"]
    assert (data.train.y.sum(axis=1) == 1).all()
    assert load(save(rows), labels=["left", "region"]).tasks[:2] == ["left", "region=New York"]


def test_letter_case_can_matter(rows, save, load):
    path = save(added(rows, "y", lambda i, _: "aAb"[i % 3]))
    assert any("data.case_sensitive" in note for note in load(path, labels="y").notes)
    assert load(path, labels="y", case_sensitive=True).tasks == ["A", "a", "b"]


@pytest.mark.parametrize(
    ("cell", "keys", "message"),
    [
        (lambda i, _: 0, {"labels": ["left", "z"]}, "task 'z': only one class in the training rows"),
        (lambda i, _: "a", {"labels": "z"}, "one class"),
        (lambda i, _: "x" * (i % 2), {"labels": "z"}, "empty cells"),
        (lambda i, _: i / 7, {"labels": "z"}, "like a measurement"),
        (lambda i, _: "ab"[i % 2], {"labels": "z", "positive": "c"}, "no value 'c'"),
        (lambda i, row: int(row[3] == "no"), {"labels": "left"}, "'z' is a copy of the outcome 'left'"),
        (lambda i, row: len(row[2]), {"labels": "region"}, "copy of the outcome 'region'"),
        (lambda i, row: row[2] == "North", {"labels": "region", "positive": "North"}, "copy of the outcome"),
        (lambda i, row: row[0], {"time": "age", "event": "left"}, "copy of the outcome 'age'"),
        (lambda i, _: f"${i % 30}", {"labels": "left"}, "numeric column 'z'"),
        (lambda i, _: 1 + i % 2, {"time": "age", "event": "z"}, "name the event in data.positive"),
        (lambda i, _: 0, {"time": "age", "event": "z"}, "no event"),
        (lambda i, _: i - 1, {"time": "z", "event": "left"}, "negative time"),
        (lambda i, _: i, {}, "set data.labels"),
        (lambda i, _: i, {"labels": "left", "drop": "*"}, "no feature columns"),
    ],
)
def test_bad_columns_are_named(cell, keys, message, rows, save, refusal):
    assert message in refusal(save(added(rows, "z", cell)), **keys)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("customerID", lambda i, _: 7 * i),
        ("", lambda i, _: i),
        ("key", lambda i, _: f"c-{i}"),
        ("joined", lambda i, _: f"2024-01-0{1 + i % 5}"),
    ],
)
def test_ids_and_dates_are_left_out_with_a_note(name, cell, rows, save, load):
    path = save(added(rows, name, cell), "more.csv")
    data = load(path, labels="left")
    assert data.fingerprint == load(save(rows), labels="left").fingerprint
    assert any(name in note and "data.keep" in note for note in data.notes)
    assert load(path, labels="left", keep=4).train.x.shape[1] > 5


def test_patterns_siblings_and_mulan_lists(rows, save, load, refusal, tmp_path):
    for period in (2, 3, 5):
        rows = added(rows, f"TAG_{period}", lambda i, _, period=period: int(i % period == 0))
    data = load(save(rows), labels="tag_*")
    assert (data.tasks, data.notes) == (["TAG_2", "TAG_3", "TAG_5"], [])
    (tmp_path / "a.xml").write_text('<labels xmlns="x"><label name="TAG_3"/><label name="TAG_2"/></labels>')
    assert "named like the labels: 'TAG_5'" in refusal(save(rows), labels_path=tmp_path / "a.xml")
    data = load(save(rows), labels_path=tmp_path / "a.xml", keep="TAG_5")
    assert (data.tasks, data.notes) == (["TAG_2", "TAG_3"], [])
    flags = added(added(rows, "is_new", lambda i, _: int(i % 9 < 4)), "is_fraud", lambda i, _: int(i % 7 < 2))
    assert "'is_new'" in load(save(flags), labels="is_fraud").notes[0]


def test_rows_without_a_label_are_left_out(rows, save, load):
    data = load(save([*rows, ["1", "2", "North", "NA"]], "more.csv"), labels="left")
    assert data.fingerprint == load(save(rows), labels="left").fingerprint
    assert "row 61" in data.notes[0]


def test_the_group_is_no_feature_and_is_in_every_split(rows, save, load):
    data = load(save(rows), labels="left", group="region")
    assert (data.groups, data.train.x.shape[1]) == (["New York", "North", "Süd"], 2)
    assert all(set(split.group) == {0, 1, 2} for split in (data.train, data.val, data.test))


def test_encoding_by_hand_from_the_training_rows_alone(save, load):
    header = ["n", "c", "flag", "same", "y"]
    train = save([header, [1, "a", 0, 5, 0], [3, "b", 1, 5, 1], [-999, "", 0, 5, 1]], "train.csv")
    held = save([header, [102, "new", 1, 9, 0], ["?", "B", "", 5, 1]], "held.csv")
    data = load(train, val_path=held, test_path=held, labels="y", missing=-999, checks="note")
    #           n, n missing, c: missing, a, b, flag, same
    expected = [[100, 0, 0, 0, 0, 1, 0], [0, 1, 0, 0, 1, 1 / 3, 0]]
    np.testing.assert_allclose(data.test.x, expected)
    np.testing.assert_array_equal(load_features(held, json.loads(json.dumps(data.preprocessing))), data.test.x)


def test_large_offsets_keep_their_detail(rows, save, load):
    data = load(save(added(rows, "stamp", lambda i, _: 1_700_000_000 + i % 7)), labels="left")
    assert len(np.unique(data.train.x[:, -1])) == 7


@pytest.mark.parametrize("what", [what for what in LIMITS if what != "pixels"])
def test_limits(what, rows, save, refusal, monkeypatch):
    monkeypatch.setitem(LIMITS, what, 2)
    message = refusal(save(rows), labels="region" if what == "tasks" else "left")
    assert f"{what}, above the limit of 2" in message


def test_new_rows_are_matched_by_name(rows, save, load):
    data = load(save(rows), labels="left")
    expected = load_features(save(rows), data.preprocessing)
    other = [[row[2], "extra" if row is rows[0] else "x", row[1], row[0]] for row in rows]
    np.testing.assert_array_equal(load_features(save(other), data.preprocessing), expected)
    np.testing.assert_array_equal(load_features(save(other[:2]), data.preprocessing), expected[:1])
    np.testing.assert_array_equal(load_features(save(rows[1:]), data.preprocessing, {"header": False}), expected)
    for bad, message in [([row[1:] for row in rows], "lacks 'age'"), ([rows[0], ["old", 1, "", ""]], "'old'")]:
        with pytest.raises(DataError, match=message):
            load_features(save(bad), data.preprocessing)
    with pytest.raises(DataError, match=r"data\.labels"):
        load_features(save(rows), data.preprocessing, {"labels": "left"})


def test_new_rows_without_names_are_matched_by_position(rows, save, load):
    rows = [row[::-1] for row in rows[1:]]
    data = load(save(rows), labels=0, header=False)
    expected = load_features(save(rows), data.preprocessing)
    np.testing.assert_array_equal(load_features(save([row[1:] for row in rows]), data.preprocessing), expected)
    for bad, message in [([row[2:] for row in rows], "3 or 4"), ([[*row[1:], ""] for row in rows], "ends in a delim")]:
        with pytest.raises(DataError, match=message):
            load_features(save(bad), data.preprocessing)


def test_the_training_file_settles_a_doubtful_mark_in_new_rows(rows, save, load):
    data = load(save(rows, delimiter="\t", edit=lambda text: text.replace(".", ",")), labels="left", thousands=".")
    german = save([rows[0], ["30", "1.250", "North", ""]], "a.csv", delimiter="\t")
    plain = save([rows[0], ["30", "1250.0", "North", ""]], "b.csv")
    np.testing.assert_array_equal(load_features(german, data.preprocessing), load_features(plain, data.preprocessing))

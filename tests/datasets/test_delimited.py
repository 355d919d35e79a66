import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from msvr.datasets.load import load_features
from msvr.datasets.spec import DataError


def commas(text):
    return text.replace(".", ",")


SAVED = {
    "semicolons and decimal commas": {"delimiter": ";", "edit": commas},
    "tabs": {"delimiter": "\t"},
    "bars": {"delimiter": "|"},
    "byte-order mark": {"encoding": "utf-8-sig"},
    "CRLF": {"lineterminator": "\r\n"},
    "CR": {"lineterminator": "\r"},
    "all quoted": {"quoting": csv.QUOTE_ALL},
    "quoted decimal commas": {"quoting": csv.QUOTE_ALL, "edit": commas},
    "blank rows": {"edit": lambda text: "\n" + text.replace("yes\n", "yes\n\n,,,\n  \n")},
    "title": {"edit": lambda text: "Churn, by region\n\n" + text},
    "padded title": {"edit": lambda text: "Churn,,,\nMade on,Monday,,\n,,,\n" + text},
    "sep line": {"delimiter": ";", "edit": lambda text: "sep=;\n" + text},
    "spaces": {"edit": lambda text: text.replace(",", " , ")},
    "upper case": {"edit": str.upper},
    "mixed case": {"edit": lambda text: text.replace("yes", "Yes", 3).replace("North", "NORTH", 2)},
    "trailing delimiter": {"lineterminator": ",\n"},
    "trailing delimiter on data only": {"lineterminator": ",\n", "edit": lambda text: text.replace(",\n", "\n", 1)},
    "no final newline": {"edit": str.rstrip},
    "minus sign": {"edit": lambda text: text.replace("-", "−")},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(form, rows, save, load):
    clean, path = save(rows, "clean.csv"), save(rows, **SAVED[form])
    data = load(clean, labels="left")
    assert load(path, labels="left").fingerprint == data.fingerprint
    np.testing.assert_array_equal(load_features(path, data.preprocessing), load_features(clean, data.preprocessing))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_key(encoding, rows, save, load, refusal):
    path = save(rows, encoding=encoding)
    assert "data.encoding" in refusal(path, labels="left")
    data = load(path, labels="left", encoding=encoding)
    assert data.fingerprint == load(save(rows, "clean.csv"), labels="left").fingerprint
    assert len(load_features(path, data.preprocessing)) == 60


@pytest.mark.parametrize(("delimiter", "mark"), [(";", "."), (";", ","), (",", ",")])
def test_a_doubtful_mark_needs_its_key(delimiter, mark, save, load, refusal):
    path = save([["x", "y"]] + [[f"{1 + i % 3}{mark}500", i % 2] for i in range(30)], delimiter=delimiter)
    assert "data.decimal or data.thousands" in refusal(path, labels="y")
    assert 1.5 < load(path, labels="y", decimal=mark).preprocessing["features"][0]["mean"] < 3.5
    assert 1500 < load(path, labels="y", thousands=mark).preprocessing["features"][0]["mean"] < 3500


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.splitlines()[0], "no rows"),
        (lambda text: text[:-8], "cut off"),
        (lambda text: text.replace("\n", "\nyears,EUR,,\n", 1), "line 2 has units"),
        (lambda text: text + text, "repeated header"),
        (lambda text: text.replace("age,", "", 1), "name every column"),
        (lambda text: text.replace("age", "region", 1), "several columns named 'region'"),
        (lambda text: text.replace("left", "lift"), "nearest is 'lift'"),
        (lambda text: text + "inf,1,North,no\n", "row 61 has inf in column 'age'"),
        (lambda text: text + "1e300,1,North,no\n", "infinite"),
        (lambda text: text + "4O,1,North,no\n", "row 61 has '4O' in the numeric column 'age'"),
        (lambda text: text + '40,"1,200.50",North,no\n', "data.thousands"),
        (lambda text: text + "40,1,North,ye\n", "row 61 is the only one with 'ye'"),
        (lambda text: text + '40,1,North,"no\n41,2,North,no\n', "never closed"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(edit, message, rows, save, refusal):
    assert message in refusal(save(rows, edit=edit), labels="left")


def test_a_missing_header_is_noticed(rows, save, load, refusal):
    path = save(rows[1:])
    assert "data.header: false" in refusal(path, labels=3)
    assert "position" in refusal(path, labels="left", header=False)
    assert load(path, labels=-1, header=False).fingerprint == load(save(rows, "b.csv"), labels="left").fingerprint


def test_numbers_can_be_names(rows, save, load):
    rows[0] = ["0", "1", "2", "3"]
    assert load(save(rows), labels=3).tasks == ["3"]
    rows[0] = ["7", "1", "30", "left"]
    assert load(save(rows), labels="left", skip_rows=0).train.x.shape[1] == 5


def test_compressed_files_whole_and_cut_off(rows, save, load, refusal, tmp_path):
    clean, path = save(rows), tmp_path / "table.csv.gz"
    path.write_bytes(gzip.compress(clean.read_bytes()))
    assert load(path, labels="left").fingerprint == load(clean, labels="left").fingerprint
    path.write_bytes(path.read_bytes()[:-40])
    assert "cut off" in refusal(path, labels="left")


def test_absent_files_and_folders(refusal, tmp_path):
    assert "does not exist" in refusal(tmp_path / "a.csv", labels="y")
    assert "has no images in sub-folders" in refusal(tmp_path, labels="y")


def test_a_row_of_totals_is_not_scored(rows, save, load):
    data = load(save(rows), labels="left", drop="age")
    with pytest.raises(DataError, match="totals"):
        load_features(save([*rows, ["Total", "9.5", "", ""]]), data.preprocessing)


@pytest.mark.parametrize("delimiter", [None, " "])
@pytest.mark.parametrize("line", ["{:>8}{:>10}{:>12}{:>6}", "{:<8}{:<10}{:<12}{:<6}"])
@pytest.mark.parametrize("decimal", ".,")
def test_columns_lined_up_with_spaces_get_advice_that_works(
    rows, tmp_path, load, refusal, save, line, delimiter, decimal
):
    (path := tmp_path / "t.dat").write_text("\n".join(line.format(*row) for row in rows).replace(".", decimal), "utf-8")
    assert "lined up with spaces" in refusal(path, labels="left", delimiter=delimiter)
    pd.read_fwf(path).to_csv(tmp_path / "new.csv", index=False)
    assert load(tmp_path / "new.csv", labels="left").fingerprint == load(save(rows), labels="left").fingerprint


def test_one_space_between_cells_is_a_delimiter_even_if_some_cells_are_empty(rows, save, load):
    rows = [row if i % 2 == 0 else [row[0], "", *row[2:]] for i, row in enumerate(rows)]
    spaced = load(save(rows, delimiter=" "), labels="left", delimiter=" ")
    assert spaced.fingerprint == load(save(rows), labels="left").fingerprint

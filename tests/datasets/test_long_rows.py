"""Delimited text is parsed in blocks: rows that cross or exceed one, and the threads that do it."""

import codecs
import csv
import threading
import weakref

import pyarrow.csv
import pytest

from msvr.datasets.formats import delimited_rows
from msvr.datasets.formats.delimited import DelimitedTable
from msvr.datasets.spec import LIMITS, Dialect


@pytest.mark.parametrize(("place", "line"), [(0, "word "), (0, 'a;b\t"c", ü\n'), (299, "a, b,\n"), (150, "7")])
def test_a_cell_of_5_mb_is_read_wherever_it_stands(place, line, save):
    texts = [f"text {number}" for number in range(300)]
    texts[place] = line * (5_000_000 // len(line)) + "end"
    limit = csv.field_size_limit()
    table = DelimitedTable(save([["y", "text"], *([i % 2, text] for i, text in enumerate(texts))]), Dialect())
    assert table.strings("text").to_pylist() == texts
    assert csv.field_size_limit() == limit


def test_a_long_cell_in_an_arff_file(load, tmp_path):
    lines = [f"{'a' * 200_000 if i == 3 else f'b{i}'},{i % 2}" for i in range(30)]
    (tmp_path / "t.arff").write_text("\n".join(["@relation r\n@attribute t string\n@attribute y {0,1}\n@data", *lines]))
    data = load(tmp_path / "t.arff", labels="y", text="t")
    assert max(len(text) for s in (data.train, data.val, data.test) for text in next(s.x.batches())) == 200_000


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r"), ("utf-8", "\n")])
def test_a_block_may_end_at_any_byte(encoding, end, tmp_path, monkeypatch):
    lines = ["Tïtle", "a,b", '"x\r\n""y"",",5" disk', "  ", '日本,"🙂"', ',"\n"', 'last,"é"']
    rows = [['x\r\n"y",', '5" disk'], ["日本", "🙂"], [None, "\n"], ["last", "é"]]
    (tmp_path / "t.csv").write_bytes(end.join(lines).encode(encoding))
    for size in range(1, 50):
        monkeypatch.setattr(delimited_rows, "_block_bytes", lambda _, size=size: size)
        batches = delimited_rows.read_rows(tmp_path / "t.csv", encoding, ",", 2, 2)
        assert [list(row.values()) for batch in batches for row in batch.to_pylist()] == rows


def test_an_open_quote_does_not_take_the_whole_file_into_memory(rows, save, refusal, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes in a row", 500)

    def edit(text):
        return text + '40,1,"North,no\n' + "41,2,North,no\n" * 50

    assert "limit of 500; shorten the row after line 61" in refusal(save(rows, edit=edit), labels="left")
    late = save([*rows, *rows[1:] * 150], edit=edit)
    assert "limit of 500; shorten the row '40,1,\"North" in refusal(late, labels="left")


def test_no_thread_of_pyarrow_runs_or_frees_python_objects(rows, save, monkeypatch):
    """Python does not wait for those threads, and one that asks for its lock as it exits aborts the process."""
    threads, options = [], pyarrow.csv.ParseOptions

    def record(*_):
        threads.append(threading.current_thread().name)

    def watched(**keys):
        weakref.finalize(keys["invalid_row_handler"], record)
        return options(**keys)

    def decode(self, content, final=False):
        record()
        return codecs.decode(content, "cp1252")

    monkeypatch.setattr(pyarrow.csv, "ParseOptions", watched)
    table = DelimitedTable(save(rows, encoding="cp1252"), Dialect(encoding="cp1252"))
    monkeypatch.setattr("encodings.cp1252.IncrementalDecoder.decode", decode)
    assert len(table.strings("region")) == 60
    assert threads
    assert not [name for name in threads if name.startswith("Dummy")]  # as Python calls a thread that is not its own

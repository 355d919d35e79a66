"""The image sets, on small files in the published layouts, and downloads from a server on loopback."""

import bz2
import gzip
import hashlib
import pickle
import struct
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from scipy.io import savemat

from msvr.datasets.images.catalogue import CATALOGUE


def write_set(name, folder, python=False):
    """Write the same images as the training and the test split, and return them with their classes."""
    entry = CATALOGUE[name]
    folder.mkdir(parents=True, exist_ok=True)
    y = np.arange(3 * len(entry.classes), dtype=np.uint8 if name != "cifar-100" else int) % len(entry.classes)
    x = np.random.default_rng(0).integers(0, 256, (len(y), *entry.shape), np.uint8)
    if name == "usps":
        x = (x // 32 / 4 - 1).astype(np.float32)
    for file in entry.files:
        path = folder / file
        if "idx3" in file:
            path.write_bytes(gzip.compress(struct.pack(">4I", 2051, len(y), 28, 28) + x.tobytes()))
        elif "idx1" in file:
            path.write_bytes(gzip.compress(struct.pack(">2I", 2049, len(y)) + y.tobytes()))
        elif name == "usps":
            pixels = [" ".join(f"{i}:{value}" for i, value in enumerate(image.ravel(), 1)) for image in x]
            path.write_bytes(bz2.compress("".join(f"{c + 1} {p}\n" for c, p in zip(y, pixels, strict=True)).encode()))
        elif name == "svhn":
            savemat(path, {"X": x.transpose(2, 3, 1, 0), "y": np.where(y == 0, 10, y)[:, None]})
        elif name == "stl-10":
            path.write_bytes(x.transpose(0, 1, 3, 2).tobytes() if "X" in file else (y + 1).tobytes())
        elif python:
            batch = {"data": x.reshape(len(y), -1), "labels" if name == "cifar-10" else "fine_labels": y.tolist()}
            path.with_suffix("").write_bytes(pickle.dumps(batch, protocol=4))
        else:
            labels = [y] if name == "cifar-10" else [y // 5, y]
            path.write_bytes(np.column_stack([*labels, x.reshape(len(y), -1)]).astype(np.uint8).tobytes())
    return x, y


def pack(folder, archive):
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        tar.add(folder, "inner")


@pytest.mark.parametrize("name", CATALOGUE)
def test_each_layout_whole_cut_off_and_absent(name, load, refusal, tmp_path):
    x, y = write_set(name, tmp_path)
    data = load(name=name, root=tmp_path)
    np.testing.assert_array_equal(data.test.x, x)
    np.testing.assert_array_equal(data.test.y.argmax(axis=1), y)
    assert data.train.x.flags.c_contiguous
    for image, flags in zip(data.train.x[:5], data.train.y, strict=False):
        assert flags[y[(x == image).all(axis=(1, 2, 3))]].tolist() == [True]
    path = tmp_path / CATALOGUE[name].files[0]
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut off" in refusal(name=name, root=tmp_path)
    path.unlink()
    assert path.name in refusal(name=name, root=tmp_path)


@pytest.mark.parametrize("name", ["cifar-10", "cifar-100"])
def test_cifar_in_python_form_in_a_subfolder_or_an_archive(name, load, tmp_path):
    write_set(name, tmp_path / "binary")
    folder = tmp_path / "python" / CATALOGUE[name].folders[1]
    write_set(name, folder, python=True)
    pack(folder, tmp_path / f"{name}-python.tar.gz")
    roots = [tmp_path / "binary", tmp_path / "python", tmp_path]
    assert len({load(name=name, root=root).fingerprint for root in roots}) == 1


def test_a_pickle_runs_no_code(refusal, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    write_set("cifar-100", tmp_path, python=True)
    (tmp_path / "train").write_bytes(pickle.dumps(Marker()))
    assert "it would call" in refusal(name="cifar-100", root=tmp_path)
    assert not (tmp_path / "marker").exists()


def test_digits(load):
    data = load(name="digits", max_rows=50)
    assert data.train.x.shape == (50, 1, 8, 8)
    assert data.val.y.sum(axis=0).tolist() == [5] * 10


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Publish a small set on loopback, behind a first mirror that lacks it. Returns the list of requests."""
    public, requests = tmp_path / "public", []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code, size=None):
            requests.extend([self.path] if code == 200 else [])

    def publish(name):
        entry = CATALOGUE[name]
        write_set(name, public / "files" if entry.members else public)
        if entry.members:
            pack(public / "files", public / next(iter(entry.downloads)))
        sums = {file: "md5:" + hashlib.md5((public / file).read_bytes()).hexdigest() for file in entry.downloads}
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(CATALOGUE, name, replace(entry, urls=[url + "gone/", url], downloads=sums))
        return requests

    monkeypatch.setenv("MSVR_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=public)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield publish
        server.shutdown()


@pytest.mark.parametrize("name", ["mnist", "cifar-10"])
def test_a_set_is_downloaded_once_with_progress(name, serve, load, capsys):
    requests = serve(name)
    assert load(name=name).fingerprint == load(name=name).fingerprint
    assert len(requests) == len(CATALOGUE[name].downloads)
    captured = capsys.readouterr()
    assert (captured.out, "100%" in captured.err) == ("", True)


def test_a_wrong_download_is_not_kept(serve, load, refusal, tmp_path):
    serve("mnist")
    path = tmp_path / "public" / "train-images-idx3-ubyte.gz"
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert "checksum" in refusal(name="mnist")
    path.write_bytes(whole)
    assert len(load(name="mnist").test.x) == 30


def test_many_processes_share_one_download(serve):
    requests, entry = serve("cifar-10"), CATALOGUE["cifar-10"]
    code = f"""
from dataclasses import replace
from msvr.datasets.images.catalogue import CATALOGUE
from msvr.datasets.load import DataConfig, load_dataset
CATALOGUE["cifar-10"] = replace(CATALOGUE["cifar-10"], urls={entry.urls!r}, downloads={entry.downloads!r})
print(load_dataset(DataConfig(name="cifar-10")).fingerprint)
"""
    workers = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(4)]
    assert len({worker.communicate(timeout=120)[0] for worker in workers}) == 1
    assert [worker.returncode for worker in workers] == [0] * 4
    assert len(requests) == 1

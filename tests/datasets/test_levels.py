"""Images deeper than 8 bits, and drawings on a transparent ground."""

import hashlib
import json
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from msvr.datasets.images.pictures import Framing, framed
from msvr.datasets.load import load_features, new_rows

#: Every grey once.
RAMP = np.arange(256).reshape(16, 16)


def save(path, values):
    if values.ndim == 2 or values.dtype == np.uint8:
        Image.fromarray(values).save(path)
        return
    # Pillow does not write 16-bit colour.
    header = struct.pack(">IIBBBBB", 16, 16, 16, 2 if values.shape[2] == 3 else 6, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND"]
    framed_chunks = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed_chunks))


def write_set(folder, bright, dim, ending="png"):
    for name, values in {"bright": bright, "dim": dim}.items():
        (folder / name).mkdir(parents=True)
        for number in range(6):
            save(folder / name / f"{number}.{ending}", values)
    return folder


def pixels(images):
    """(rows, 3, 16, 16), by the name of each file's folder."""
    rows = images.each(lambda item: framed(item, Framing(16)), list(range(len(images))))
    return {path.split("/")[-2]: row.astype(int) for path, row in zip(images.paths, rows, strict=True)}


#: How greys from 0 to 255 are stored, the file's ending, and the range that follows.
DEEP = {
    "12 bits": (lambda grey: np.rint(grey * 4095 / 255).astype(np.uint16), "png", (0, 4095)),
    "16 bits": (lambda grey: (grey * 257).astype(">u2"), "tif", (0, 65535)),
    "narrow": (lambda grey: (29000 + 8 * grey).astype(np.uint16), "png", (29000, 31040)),
    "small int32": (lambda grey: grey.astype(np.int32), "tif", (0, 255)),
    "large int32": (lambda grey: (2 * 10**9 + grey).astype(np.int32), "tif", (2 * 10**9, 2 * 10**9 + 255)),
    "signed": (lambda grey: (8 * grey - 1000).astype(np.int32), "tif", (-1000, 1040)),
    "floats to 1": (lambda grey: (grey / 255).astype(np.float32), "tif", (0, 1)),
    "tiny floats": (lambda grey: (grey / 2**20).astype(np.float32), "tif", (0, 255 / 2**20)),
    "12-bit colour": (lambda grey: np.dstack([np.rint(grey * 4095 / 255)] * 3), "png", (0, 4095)),
    "with alpha": (lambda grey: np.dstack([np.rint(grey * 4095 / 255)] * 3 + [0 * grey + 65535]), "png", (0, 4095)),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_images_give_the_greys_of_their_8_bit_copies(kind, load, tmp_path):
    store, ending, (black, white) = DEEP[kind]
    data = load(write_set(tmp_path, store(RAMP), store(RAMP // 4), ending))
    stored = json.loads(json.dumps(data.preprocessing))
    assert stored["levels"] == {"black": black, "white": white, "ground": 255}
    assert not any("contrast" in note for note in data.notes)
    found = pixels(data.test.x)
    assert (found["bright"] == RAMP).all()
    assert (found["dim"] == RAMP // 4).all()
    for new in (tmp_path / "dim", pd.DataFrame({"file": [str(tmp_path / f"dim/0.{ending}")]})):
        assert (pixels(load_features(new, stored))["dim"] == RAMP // 4).all()


@pytest.mark.parametrize("mark", [65535, -9999, -3e38, np.nan, np.inf])
def test_marks_among_the_values_do_not_set_the_range(mark, load, tmp_path):
    values = (RAMP * 16).astype(np.float32)
    values[3:6] = mark
    data = load(write_set(tmp_path, values, values, "tif"))
    assert data.preprocessing["levels"] == {"black": 0, "white": 4095, "ground": 255}
    assert (pixels(data.train.x)["dim"][:, 3:6] == (255 if mark > 0 else 0)).all()


def test_a_stray_image_is_named_and_does_not_set_the_range(load, tmp_path):
    write_set(tmp_path, *[(RAMP * 16).astype(np.uint16)] * 2)
    save(stray := load(tmp_path).train.x.paths[0], (RAMP * 257).astype(np.uint16))
    data = load(tmp_path)
    assert data.preprocessing["levels"]["white"] == 4095
    assert f"1 of 12 images that were checked, such as {stray}, lose most of their contrast" in data.notes[-1]


@pytest.mark.parametrize(
    ("kind", "greys"),
    [("12 bits", np.rint(RAMP * 4095 / 65535)), ("floats to 1", RAMP), ("12-bit colour", RAMP * 4095 // 255 >> 8)],
)
def test_a_model_without_a_range_reads_as_earlier_releases_did(kind, greys, load, tmp_path):
    store, ending, _ = DEEP[kind]
    stored = load(write_set(tmp_path, store(RAMP), store(RAMP), ending)).preprocessing
    del stored["levels"]
    with new_rows(tmp_path / "dim", stored) as rows:
        assert (pixels(rows.whole())["dim"] == greys).all()
        assert len(rows.notes) == (greys.max() < 255)


def drawing(grey):
    return np.dstack([np.full((16, 16), grey)] * 3 + [255 * (RAMP < 64)]).astype(np.uint8)


@pytest.mark.parametrize(("inks", "ground"), [((0, 90), 255), ((255, 90), 0), ((255, 0), 128)])
def test_drawings_get_a_ground_on_which_they_show(inks, ground, load, tmp_path):
    data = load(write_set(tmp_path, *map(drawing, inks)))
    for images in (data.val.x, load_features(tmp_path, data.preprocessing)):
        for name, ink in zip(("bright", "dim"), inks, strict=True):
            assert (pixels(images)[name] == np.where(RAMP < 64, ink, ground)).all()


@pytest.mark.parametrize(
    ("values", "changed"),
    [
        (RAMP.astype(np.uint8), False),
        (drawing(0), False),
        (np.dstack([255 * (RAMP < 250)] * 3 + [255 * (RAMP > 3)]).astype(np.uint8), False),  # a page, less a corner
        ((RAMP * 257).astype(np.uint16), False),
        (drawing(255), True),
        ((RAMP * 16).astype(np.uint16), True),
    ],
)
def test_the_fingerprint_is_of_the_files_alone_unless_they_are_now_read_differently(values, changed, load, tmp_path):
    images = load(write_set(tmp_path, values, values)).train.x
    of_one = hashlib.sha256((tmp_path / "dim/0.png").read_bytes()).digest()
    assert (images.fingerprint != hashlib.sha256(of_one * len(images)).hexdigest()) == changed

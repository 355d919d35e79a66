import shutil
import struct

import numpy as np
import pandas as pd
import pytest
from pictures import reviews, write_classes
from PIL import Image

from msvr.datasets.images.pictures import Framing, Item, framed
from msvr.datasets.spec import LIMITS

#: Upright, it is dark on the left and bright on the right.
GREY = np.repeat(np.array([[60, 180]], np.uint8), 16, 1).repeat(32, 0)


def save_rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer must turn it clockwise
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif, quality=98)


SAVED = {
    "grey.png": lambda path: Image.fromarray(GREY).save(path),
    "large.JPEG": lambda path: Image.fromarray(GREY.repeat(40, 0).repeat(40, 1)).convert("RGB").save(path),
    "wide.bmp": lambda path: Image.fromarray(np.pad(GREY, ((0, 0), (9, 9)), "edge")).save(path),
    "palette.gif": lambda path: Image.fromarray(GREY).convert("RGB").quantize().save(path),
    "alpha.png": lambda path: Image.fromarray(np.dstack([0 * GREY, 255 - GREY])).save(path),  # black, over white
    "cmyk.jpg": lambda path: Image.fromarray(GREY).convert("CMYK").save(path, quality=98),
    "16-bit.png": lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path),
    "16-bit.tif": lambda path: Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")).save(path),
    "float.tiff": lambda path: Image.fromarray(GREY.astype(np.float32) / 255).save(path),
    "rotated.jpg": save_rotated,
    "misnamed.jpg": lambda path: Image.fromarray(GREY).save(path, "WEBP", lossless=True),
}


@pytest.mark.parametrize("name", SAVED)
def test_one_picture_reads_the_same_however_it_was_saved(tmp_path, name):
    SAVED[name](tmp_path / name)
    pixels = framed(Item(str(tmp_path / name)), Framing(8))
    assert (pixels.shape, pixels.dtype) == ((3, 8, 8), np.uint8)
    np.testing.assert_allclose(pixels[..., [1, 6]], np.broadcast_to([60, 180], (3, 8, 2)), atol=3)


def test_stray_files_and_a_move_change_nothing(load, tmp_path):
    clean = load(write_classes(tmp_path / "clean"))
    assert (clean.tasks, clean.notes, len(clean.train.x)) == (["blue", "green", "red"], [], 30)
    assert (clean.train.x.fetch(list(range(30))).mean((2, 3)).argmax(1) == 2 - clean.train.y.argmax(1)).all()
    messy = shutil.copytree(tmp_path / "clean", tmp_path / "messy [1]")
    for name in ("LICENSE", ".DS_Store", "red/._0.png", "red/Thumbs.db", "__MACOSX/red/0.png", "red/1.heic"):
        (messy / name).parent.mkdir(parents=True, exist_ok=True)
        (messy / name).write_text("not an image")
    (messy / "red/loop").symlink_to(messy / "red")
    found = load(messy)
    assert found.fingerprint == clean.fingerprint
    assert found.notes == [f"{messy}: 1 files are not read as images; they end in '.heic'"]
    Image.fromarray(GREY).save(messy / "red/0.png")
    assert load(messy).fingerprint != clean.fingerprint


@pytest.mark.parametrize(
    "names",
    [
        ("Train", "valid", "test"),
        ("Training", "Validation", "Testing"),
        ("training_set", "ValidationSet", "2 - test images"),
        ("seg_train/seg_train", "val2017", "seg_test/seg_test"),
        ("train", "dev", "evaluation"),
    ],
)
def test_split_folders_are_kept(load, tmp_path, names):
    for seed, (name, count) in enumerate(zip(names, (5, 2, 3), strict=True)):
        write_classes(tmp_path / name, count, seed)
    data = load(tmp_path)
    assert [len(split.x) for split in (data.train, data.val, data.test)] == [15, 6, 9]
    assert (data.tasks, data.notes) == (["blue", "green", "red"], [])


def test_classes_that_are_named_like_splits_stay_classes(load, tmp_path):
    for seed, name in enumerate(("freight_train", "test_tube", "car")):
        write_classes(tmp_path / name / f"batch {seed}", 2, seed)
    data = load(tmp_path)
    assert (data.tasks, data.notes) == (["car", "freight_train", "test_tube"], [])


def test_doubtful_folders_are_refused(load, refusal, tmp_path):
    for seed, name in enumerate(("Lernen", "Prüfen")):
        write_classes(tmp_path / name, 4, seed)
    assert "are taken for the classes, but each holds the folders 'blue'" in refusal(tmp_path)
    assert load(tmp_path, labels="label").train.y.mean() == 0.5
    (tmp_path / "Lernen").rename(tmp_path / "train_a")
    (tmp_path / "Prüfen").rename(tmp_path / "Testing")
    write_classes(tmp_path / "train_b", 4)
    assert "each of 'train_a', 'train_b' could be the training split" in refusal(tmp_path)
    (tmp_path / "train_a").rename(tmp_path / "train")
    assert load(tmp_path).notes == [f"{tmp_path}: only train, val and test are read, not 'train_b'"]


def test_a_batch_lies_in_memory_as_its_shape_says(load, tmp_path):
    assert load(write_classes(tmp_path, 4)).train.x.fetch([0, 1]).flags.c_contiguous


@pytest.mark.parametrize("ending", ["jpg", "png", "webp"])
@pytest.mark.parametrize("field", [(0x011A, 2, 4, b"72\0\0"), (0x0128, 9, 1, struct.pack("<i", -1))])
def test_an_odd_exif_field_does_not_stop_the_turn(tmp_path, field, ending):
    """A resolution as text, and a negative unit."""
    fields = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", *field)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + fields + bytes(4)
    Image.fromarray(np.rot90(GREY)).save(path := tmp_path / f"a.{ending}", exif=exif, quality=98)
    with Image.open(path) as opened:
        for content in (str(path), opened):
            np.testing.assert_allclose(framed(Item(content), Framing(8))[0, :, [1, 6]].T, [[60, 180]] * 8, atol=3)


def test_unreadable_exif_turns_nothing(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    np.testing.assert_array_equal(framed(Item(str(tmp_path / "a.png")), Framing(32))[0], GREY)


def test_any_error_of_pillow_names_the_file(refusal, tmp_path, monkeypatch):
    write_classes(tmp_path, 4)
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load_end", lambda _: {}["key"])
    assert ".png is cut off, damaged or not an image" in refusal(tmp_path)


def test_a_broken_or_huge_image_is_named_before_training(refusal, tmp_path, monkeypatch):
    file = write_classes(tmp_path) / "green/3.JPG"
    whole = file.read_bytes()
    for content in (whole[: len(whole) - 150], b"", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"):
        file.write_bytes(content)
        assert refusal(tmp_path).startswith(str(file))
    Image.new("RGB", (100, 100)).save(file)
    monkeypatch.setitem(LIMITS, "pixels", 5000)
    assert f"{file} has 10,000 pixels, above the limit of 5,000" in refusal(tmp_path)
    assert "has no images in sub-folders" in refusal(tmp_path / "red")


def test_a_column_names_images_and_a_note_names_that_key(load, refusal, tmp_path):
    files = sorted(write_classes(tmp_path / "photos").glob("*/*"))
    table = pd.DataFrame({"photo": [f"photos\\{f.parent.name}\\{f.name}" for f in files], "age": np.arange(42) % 5})
    table.assign(y=[f.parent.name for f in files]).to_csv(path := tmp_path / "t.csv", index=False)
    assert load(path, labels="y", image="photo").fingerprint == load(tmp_path / "photos").fingerprint
    assert "'photo'; data.image trains on those images" in load(path, labels="y").notes[0]
    files[4].unlink()
    assert f"{files[4]} does not exist" in refusal(path, labels="y", image="photo")


def test_a_text_column_is_the_same_in_every_format(load, refusal, tmp_path):
    table = reviews()
    table.loc[:2, "review"] = "NA", "007", "=1+1"
    table.to_csv(tmp_path / "t.csv.gz", index=False)
    table.to_csv(tmp_path / "t.tsv", sep="\t", index=False, encoding="utf-8-sig")
    table.to_parquet(tmp_path / "t.parquet")
    lines = table.assign(more=[{"a": 1}] * 120).to_json(orient="records", lines=True, force_ascii=False)
    (tmp_path / "t.jsonl").write_bytes((lines + "\n").replace("\n", "\r\n").encode("utf-8-sig"))
    found = [load(file, labels="liked", text="review") for file in tmp_path.iterdir()]
    assert len({data.fingerprint for data in found}) == 1
    texts = [
        text for split in (found[0].train, found[0].val, found[0].test) for batch in split.x.batches() for text in batch
    ]
    assert sorted(texts) == sorted(table.review)
    assert "data.text trains on such a text" in refusal(tmp_path / "t.parquet", labels="liked")
    (tmp_path / "t.jsonl").write_text(lines[:-20])
    assert "not JSON Lines" in refusal(tmp_path / "t.jsonl", labels="liked", text="review")

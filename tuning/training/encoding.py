"""How a model needs its images or texts. That is worked out once, as plain JSON, and kept with the model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from msvr.datasets.dataset import Dataset
from msvr.datasets.images.pictures import Framing, picture
from msvr.datasets.images.source import Images
from msvr.datasets.pixels import channel_statistics
from msvr.datasets.text.texts import RESERVED, WordNumbers, vocabulary

from ..config import Model
from ..errors import InputError
from . import hugging_face
from .published import Published

#: `kind` is "as is", "framed", "words", "tokens" or "pixels". `shape` is what a model's function is told.
Encoding = dict[str, Any]

IMAGES = ("images", "image files")
#: So many training images give the statistics of their channels.
SAMPLE = 256
#: What torchvision's ImageNet weights were trained on.
IMAGENET = {"input_size": [3, 224, 224], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def choose(model: Model, dataset: Dataset, published: Published | None, size: int | None) -> Encoding:
    kind, x = dataset.preprocessing["kind"], dataset.train.x
    images = kind in IMAGES
    if model.name == "pretrained":
        if kind != "text" and not images:
            raise InputError("the model pretrained needs texts or images; see data.text and data.image")
        if size:
            raise InputError("a pretrained encoder brings its own size of images; leave data.size out")
        return {"kind": "pixels" if images else "tokens", "shape": [], "length": model.options["max_length"]}
    if (kind == "text") != (model.name == "bag-of-words") and ":" not in model.name:
        raise InputError("texts, which data.text names, go with the models bag-of-words and pretrained, or your own")
    if kind == "text":
        earlier = published.described("model.json").get("encoding", {}) if published else {}
        reading = (Model(name="bag-of-words") if ":" in model.name else model).options
        known = earlier.get("vocabulary") or vocabulary(x, reading["words"])  # saved vectors go with their own words
        return {"kind": "words", "shape": [RESERVED + len(known)], "length": reading["max_length"], "vocabulary": known}
    if images and (trained_on := _trained_on(published)):
        side = size or trained_on["input_size"][-1]
        framing = Framing(side, min(1, trained_on.get("crop_pct", 0.875)), trained_on.get("interpolation", "bilinear"))
        mean, std = ([255 * value for value in trained_on[key]] for key in ("mean", "std"))
        return _framed(framing, mean, std) | {"published": True}
    if kind == "image files" or (images and size):
        framing = Framing(size) if size else Framing()
        sample = replace(_as_images(x), framing=framing).fetch(list(range(min(len(x), SAMPLE))))
        return _framed(framing, *channel_statistics(sample))
    if size:
        raise InputError("data.size is for images; name their column in data.image")
    if kind == "arrays" and ":" not in model.name and "float" not in str(dataset.preprocessing["dtype"]):
        given = dataset.preprocessing["dtype"] or "a dict of tensors"
        raise InputError(f"{model.name} takes one tensor of floats, but a row is {given}; convert it, or bring a model")
    shape = dataset.preprocessing["shape"] if kind == "arrays" else x.shape[1:]
    return {"kind": "as is", "shape": list(shape), "mean": dataset.mean, "std": dataset.std}


def _framed(framing: Framing, mean: list[float], std: list[float]) -> Encoding:
    return {"kind": "framed", "shape": [3, framing.size, framing.size], "framing": framing, "mean": mean, "std": std}


def _trained_on(published: Published | None) -> dict[str, Any] | None:
    """By timm's config; by the model.json of our own result; or by a head for ImageNet's 1,000 classes."""
    if published is None:
        return None
    if stated := published.described("config.json").get("pretrained_cfg"):
        return dict(stated)
    if (ours := published.described("model.json").get("encoding", {})).get("kind") == "framed":
        scaling = {key: [value / 255 for value in ours[key]] for key in ("mean", "std")}
        return {
            "input_size": ours["shape"],
            "crop_pct": ours["framing"][1],
            "interpolation": ours["framing"][2],
        } | scaling
    tensors = published.state_dict()
    imagenet_head = any(n.endswith(("fc.weight", "classifier.weight")) and len(t) == 1000 for n, t in tensors.items())
    return IMAGENET if imagenet_head and has_standard_stem(tensors) else None


def has_standard_stem(tensors: dict[str, Any]) -> bool:
    return any(tensor.dim() == 4 and tensor.shape[2:] == (7, 7) for tensor in tensors.values())


def _as_images(x: Any) -> Images:
    if isinstance(x, Images):
        return x
    if x.dtype != np.uint8:
        if x.min() < 0 or x.max() > 255:
            raise InputError("images that are resized need pixels from 0 to 255, or from 0 to 1; save them unscaled")
        x = np.rint(x * 255 if x.max() <= 1 else x).astype(np.uint8)
    if x.shape[1] > 4:
        raise InputError(f"images that are resized need at most 4 channels, not {x.shape[1]}")
    return Images(x, np.arange(len(x)), "")


@dataclass(frozen=True)
class Converted:
    """A source whose batches pass through a function."""

    source: Any
    convert: Callable[[list[Any]], Any]

    @property
    def fingerprint(self) -> str:
        return str(self.source.fingerprint)

    @property
    def quick(self) -> bool:
        return isinstance(self.convert, WordNumbers)

    def __len__(self) -> int:
        return len(self.source)

    def fetch(self, indices: list[int]) -> Any:
        if isinstance(self.source, Images):
            return self.convert(self.source.each(lambda item: picture(item, 1024), indices))
        return self.convert(self.source.fetch(indices))


def converter(encoding: Encoding, published: Published | None) -> Any:
    """The function from a list of texts or images to the model's input, for the kinds that have one."""
    if encoding["kind"] == "words":
        return WordNumbers(encoding["vocabulary"], encoding["length"])
    if encoding["kind"] not in ("tokens", "pixels"):
        return None
    assert published
    is_text = encoding["kind"] == "tokens"
    return hugging_face.Tokens(published, encoding["length"]) if is_text else hugging_face.Pixels(published)


def encoded(x: Any, encoding: Encoding, convert: Any) -> Any:
    """The inputs of a split or of new rows, as an array or a source."""
    if encoding["kind"] == "framed":
        return replace(_as_images(x), framing=Framing(*encoding["framing"]))
    if convert is None:
        return x
    return Converted(_as_images(x) if encoding["kind"] == "pixels" else x, convert)


def text_notes(parts: Iterable[Any], convert: Any, *, new: bool = True) -> list[str]:
    """How many texts are cut and, of `new` ones, how many have no word that the model knows."""
    if not hasattr(convert, "count_cut"):
        return []
    cut, unknown, total, by_words = 0, 0, 0, isinstance(convert, WordNumbers)
    for batch in (batch for texts in parts for batch in texts.batches()):
        cut, total = cut + convert.count_cut(batch), total + len(batch)
        unknown += convert.count_unknown(batch) if by_words and new else 0
    endings = {
        f"are cut at {convert.length} {'words' if by_words else 'tokens'}; see model.max_length": cut,
        "have no word that training saw, so their scores say nothing": unknown,
    }
    return [f"{count:,} of {total:,} texts {ending}" for ending, count in endings.items() if count]

"""The kinds of input that data can have. Each knows which models take it, and the encoding that those need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from msvr.algorithms.models import MODELS
from msvr.datasets.dataset import Dataset, Split
from msvr.datasets.images.pictures import Framing
from msvr.datasets.pixels import channel_statistics
from msvr.datasets.text.texts import RESERVED, vocabulary

from ..config import Model
from ..config.job import DEFAULT_PROMPT
from ..encoders.published import Published
from ..errors import InputError
from .encoding import AsIs, Encoding, Framed, Pixels, Tokens, Words, as_images, stored_encoding

#: So many training images give the statistics of their channels.
SAMPLE = 256
#: What torchvision's ImageNet weights were trained on.
IMAGENET: dict[str, Any] = {"input_size": [3, 224, 224], "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@dataclass(frozen=True)
class InputKind:
    """A kind of input. Two are equal if one network can take both."""

    #: Of a row, where the data fixes them.
    shape: Sequence[int] | None = None
    dtype: str | None = None

    is_image: ClassVar[bool] = False
    #: For a side of pairs that the given model cannot take.
    default_model: ClassVar[str] = "mlp"

    @property
    def fits_a_file(self) -> bool:
        """Whether new rows of this kind can be given as a file."""
        return True

    def suits(self, model: Model, encoder: Published | None) -> bool:
        """Tell whether the model can take this kind of input. This base class is for all but texts."""
        return encoder.takes_images if encoder else model.name != "bag-of-words"

    def joined(self, first: Dataset, second: Dataset) -> Dataset:
        """Return the rows from which the shared encoding of two sides of this kind is worked out."""
        return first

    def encoding(self, model: Model, dataset: Dataset, origin: Published | None, size: int | None) -> Encoding:
        """Work out the encoding that a model needs. `origin` has its published files, and `size` is `data.size`."""
        if size and not self.is_image:
            raise InputError("data.size is for images; name their column in data.image")
        if model.name == "pretrained":
            return self._for_encoder(model, size)
        if not self.suits(model, None):
            raise InputError(
                "texts, which data.text names, go with the models bag-of-words and pretrained, or your own"
            )
        return self._for_network(model, dataset, origin, size)

    def _for_encoder(self, model: Model, size: int | None) -> Encoding:
        raise InputError("the model pretrained needs texts or images; see data.text and data.image")

    def _for_network(self, model: Model, dataset: Dataset, origin: Published | None, size: int | None) -> Encoding:
        return AsIs(shape=list(dataset.train.x.shape[1:]), mean=dataset.mean, std=dataset.std)


class TableColumns(InputKind):
    """Columns that have become features."""


class Arrays(InputKind):
    """Arrays that keep their dtype and shape. With no dtype, a row is a dict of tensors."""

    @property
    def fits_a_file(self) -> bool:
        return self.dtype is not None

    def _for_network(self, model: Model, dataset: Dataset, origin: Published | None, size: int | None) -> Encoding:
        if model.name in MODELS and "float" not in str(self.dtype):
            given = self.dtype or "a dict of tensors"
            raise InputError(
                f"{model.name} takes one tensor of floats, but a row is {given}; convert it, or bring a model"
            )
        return AsIs(shape=list(self.shape or ()), mean=dataset.mean, std=dataset.std)


class Text(InputKind):
    """Texts, which become the numbers of words, or an encoder's tokens."""

    default_model = "bag-of-words"

    def suits(self, model: Model, encoder: Published | None) -> bool:
        return not encoder.takes_images if encoder else model.name == "bag-of-words" or model.name not in MODELS

    def joined(self, first: Dataset, second: Dataset) -> Dataset:
        return replace(first, train=Split(first.train.x.followed_by(second.train.x)))

    def _for_encoder(self, model: Model, size: int | None) -> Encoding:
        if model.options["second_prompt"] is not None:
            raise InputError("model.second_prompt is for pairs of texts with no model.second; use prompt")
        return Tokens(length=model.options["max_length"], prompt=model.options["prompt"])

    def _for_network(self, model: Model, dataset: Dataset, origin: Published | None, size: int | None) -> Encoding:
        # A user's model gets the word numbers that the default one would.
        options = model.options if model.name in MODELS else Model(name="bag-of-words").options
        earlier = _saved_encoding(origin)  # saved word vectors go with the vocabulary that they were trained on
        known = earlier.vocabulary if isinstance(earlier, Words) else vocabulary(dataset.train.x, options["words"])
        return Words(shape=[RESERVED + len(known)], length=options["max_length"], vocabulary=known)


class ImageArrays(InputKind):
    """Images of one size, in memory. They are scaled only if `data.size` or the weights ask for it."""

    is_image = True
    always_framed: ClassVar[bool] = False

    def _for_encoder(self, model: Model, size: int | None) -> Encoding:
        if size:
            raise InputError("a pretrained encoder brings its own size of images; leave data.size out")
        if model.options["prompt"] not in (None, "", DEFAULT_PROMPT) or model.options["second_prompt"]:
            raise InputError("a prompt is for texts, and this encoder is given images; leave it out")
        return Pixels()

    def _for_network(self, model: Model, dataset: Dataset, origin: Published | None, size: int | None) -> Encoding:
        if origin and (trained_on := _pretraining_images(origin)):
            framing = Framing(*trained_on.framing)
            return _framed(framing._replace(size=size or framing.size), trained_on.mean, trained_on.std, published=True)
        if not (size or self.always_framed):
            return super()._for_network(model, dataset, origin, size)
        framing, x = Framing(size) if size else Framing(), dataset.train.x
        sample = replace(as_images(x), framing=framing).fetch(list(range(min(len(x), SAMPLE))))
        return _framed(framing, *channel_statistics(sample))


class ImageFiles(ImageArrays):
    """Images of any size, which are always scaled to one."""

    default_model = "cnn"
    always_framed = True


KINDS = {"table": TableColumns, "arrays": Arrays, "text": Text, "images": ImageArrays, "image files": ImageFiles}


def kind_of(preprocessing: dict[str, Any]) -> InputKind:
    """Return the kind of input that the `preprocessing` of a dataset, or of one side of pairs, describes."""
    return KINDS[preprocessing["kind"]](preprocessing.get("shape"), preprocessing.get("dtype"))


def _framed(framing: Framing, mean: list[float] | None, std: list[float] | None, *, published: bool = False) -> Framed:
    return Framed(shape=[3, framing.size, framing.size], framing=framing, mean=mean, std=std, published=published)


def _saved_encoding(origin: Published | None) -> Encoding | None:
    """Return the encoding that weights were trained with, if they are our own result."""
    card = origin.described("model.json") if origin else {}
    return stored_encoding(card) if {"checksum", "encoding"} <= card.keys() else None


def _pretraining_images(origin: Published) -> Framed | None:
    """Return how images were prepared when these weights were trained, if that is known.

    It is known from timm's config, from our own model.json, or from a head for ImageNet's 1,000 classes.
    """
    stated = origin.described("config.json").get("pretrained_cfg")
    if not stated and isinstance(ours := _saved_encoding(origin), Framed):
        return ours
    if not stated and not _is_for_imagenet(origin.state_dict()):
        return None
    stated = stated or IMAGENET
    crop = min(1, stated.get("crop_pct", 0.875))
    mean, std = ([255 * value for value in stated[key]] for key in ("mean", "std"))
    return _framed(Framing(stated["input_size"][-1], crop, stated.get("interpolation", "bilinear")), mean, std)


def _is_for_imagenet(tensors: dict[str, Any]) -> bool:
    head = any(name.endswith(("fc.weight", "classifier.weight")) and len(t) == 1000 for name, t in tensors.items())
    return head and has_standard_stem(tensors)


def has_standard_stem(tensors: dict[str, Any]) -> bool:
    """Tell whether weights begin with the 7×7 convolution of networks for large images."""
    return any(tensor.dim() == 4 and tensor.shape[2:] == (7, 7) for tensor in tensors.values())

"""Describes how a model needs its inputs. input_kinds.py works that out once, and model.json keeps it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from msvr.algorithms.models.images import image_shape
from msvr.datasets.images.pictures import Framing, picture
from msvr.datasets.images.source import Images
from msvr.datasets.text.texts import Texts, WordNumbers

from ..encoders.image_encoder import ImageProcessor, make_image_encoder
from ..encoders.published import Published
from ..encoders.text_encoder import Tokenizer, read_text_encoder
from ..errors import InputError


class Converter:
    """Turns the inputs of a split, or new rows, into what the model takes. This base class changes nothing."""

    def __call__(self, x: Any) -> Any:
        return x

    def notes(self, parts: Iterable[Any], *, new: bool) -> list[str]:
        """Return notes on inputs that the model cannot fully use. `new` is true for rows to predict."""
        return []


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """A description of the inputs that a model takes, which is stored with it."""

    #: Its name in model.json.
    kind: ClassVar[str]
    #: What a model's function is told.
    shape: Sequence[int] = ()
    #: For each channel of images. A model sees (x − mean) / std.
    mean: list[float] | None = None
    std: list[float] | None = None
    #: Whether published weights were trained on inputs like these.
    published: bool = False

    def converter(self, encoder: Published | None) -> Converter:
        """Return what converts inputs to this encoding. `encoder` has the files of the model `pretrained`."""
        return Converter()

    def example(self) -> torch.Tensor:
        """Return a batch from which a lazy module can take its shapes."""
        return torch.zeros(2, *self.shape)

    def check_is_image(self, user: str) -> None:
        """Refuse the option `user`, which needs images, unless these inputs are images."""
        image_shape(self.shape, user)

    def stored(self) -> dict[str, Any]:
        """Return the plain values that model.json keeps."""
        return {"kind": self.kind, **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class AsIs(Encoding):
    """Numbers that reach the model as the data has them."""

    kind = "as is"


@dataclass(frozen=True, kw_only=True)
class Framed(Encoding):
    """Images that are cropped and scaled to one size."""

    kind = "framed"
    #: The fields of a `Framing`.
    framing: Sequence[Any]

    def converter(self, encoder: Published | None) -> Converter:
        return _Framer(Framing(*self.framing))


@dataclass(frozen=True, kw_only=True)
class Words(Encoding):
    """Texts as the numbers of their first `length` words."""

    kind = "words"
    length: int
    vocabulary: list[str]

    def converter(self, encoder: Published | None) -> Converter:
        return _WordConverter(WordNumbers(self.vocabulary, self.length))

    def example(self) -> torch.Tensor:
        return torch.ones(2, 2, dtype=torch.long)


@dataclass(frozen=True, kw_only=True)
class ForEncoder(Encoding):
    """The inputs of the model `pretrained`, whose own files say how they are made."""

    published: bool = True
    #: The most tokens of a text; None for the encoder's own limit.
    length: int | None = None

    def network(self, encoder: Published, outputs: int) -> torch.nn.Module:
        """Build the encoder, with a head of so many outputs."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Tokens(ForEncoder):
    """Texts, through the encoder's tokenizer."""

    kind = "tokens"
    #: What is put before each text; None for the encoder's default.
    prompt: str | None = None

    def tokenizer(self, encoder: Published | None) -> Tokenizer:
        assert encoder
        return Tokenizer(encoder, self.length, self.prompt)

    def converter(self, encoder: Published | None) -> Converter:
        return _TokenConverter(self.tokenizer(encoder), prompt_was_set=self.prompt is not None)

    def network(self, encoder: Published, outputs: int) -> torch.nn.Module:
        return read_text_encoder(encoder, outputs)[0]


@dataclass(frozen=True, kw_only=True)
class Pixels(ForEncoder):
    """Images, through the encoder's image processor."""

    kind = "pixels"

    def converter(self, encoder: Published | None) -> Converter:
        assert encoder
        return _PixelConverter(ImageProcessor(encoder))

    def network(self, encoder: Published, outputs: int) -> torch.nn.Module:
        return make_image_encoder(encoder, outputs)

    def check_is_image(self, user: str) -> None:
        """Accept the option, since these are images, although only the processor knows their shape."""


ENCODINGS: dict[str, type[Encoding]] = {each.kind: each for each in (AsIs, Framed, Words, Tokens, Pixels)}


def stored_encoding(card: dict[str, Any]) -> Encoding:
    """Return the encoding that a model.json describes."""
    fields = dict(card["encoding"])
    return ENCODINGS[fields.pop("kind")](**fields)


def as_images(x: Any) -> Images:
    """Wrap an array of images as a source that can be resized."""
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
class _Converted:
    """A source whose batches pass through a function."""

    source: Any
    convert: Callable[[list[Any]], Any]
    #: Whether that takes less time than starting a thread for it.
    quick: bool = False

    @property
    def fingerprint(self) -> str:
        return str(self.source.fingerprint)

    def __len__(self) -> int:
        return len(self.source)

    def fetch(self, indices: list[int]) -> Any:
        return self.convert(self.source.fetch(indices))


class _ConvertedImages(_Converted):
    def fetch(self, indices: list[int]) -> Any:
        return self.convert(self.source.each(lambda item: picture(item, 1024), indices))


@dataclass(frozen=True)
class _Framer(Converter):
    framing: Framing

    def __call__(self, x: Any) -> Any:
        return replace(as_images(x), framing=self.framing)


@dataclass(frozen=True)
class _PixelConverter(Converter):
    processor: ImageProcessor

    def __call__(self, x: Any) -> Any:
        return _ConvertedImages(as_images(x), self.processor)


@dataclass(frozen=True)
class _WordConverter(Converter):
    numbers: WordNumbers

    def __call__(self, x: Any) -> Any:
        return _Converted(x, self.numbers, quick=True)

    def notes(self, parts: Iterable[Texts], *, new: bool) -> list[str]:
        counts = {f"are cut at {self.numbers.length} words; see model.max_length": self.numbers.count_cut}
        if new:
            counts["have no word that training saw, so their scores say nothing"] = self.numbers.count_unknown
        return _counted(parts, counts)


@dataclass(frozen=True)
class _TokenConverter(Converter):
    tokenizer: Tokenizer
    prompt_was_set: bool

    def __call__(self, x: Any) -> Any:
        return _Converted(x, self.tokenizer)

    def notes(self, parts: Iterable[Texts], *, new: bool) -> list[str]:
        tokenizer = self.tokenizer
        notes = _counted(parts, {f"are cut at {tokenizer.length} tokens; see model.max_length": tokenizer.count_cut})
        if not (new or self.prompt_was_set) and set(tokenizer.prompts.values()) - {tokenizer.prompt}:
            named = ", ".join(f"{name} {text[:60]!r}" for name, text in list(tokenizer.prompts.items())[:4])
            used = repr(tokenizer.prompt[:60]) if tokenizer.prompt else "none"
            notes.append(
                f"the encoder has prompts ({named}), and texts get {used}; "
                "see model.prompt and, for pairs, model.second_prompt"
            )
        return notes


def _counted(parts: Iterable[Texts], counts: Mapping[str, Callable[[list[str]], int]]) -> list[str]:
    """Return a note for each way to end the sentence "N of M texts …" that holds for some texts."""
    found, total = dict.fromkeys(counts, 0), 0
    for batch in (batch for texts in parts for batch in texts.batches()):
        total += len(batch)
        for ending, count in counts.items():
            found[ending] += count(batch)
    return [f"{count:,} of {total:,} texts {ending}" for ending, count in found.items() if count]

"""The built-in models. This table can be read without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SettingError, unknown
from ..options import Bounds, Option, fill_options

WIDTH = Bounds(1, 65_536, closed=True, whole=True)
_DROPOUT = Option(0.0, Bounds(high=0.99, closed=True))
_WORDS = Bounds(1, 10_000_000, closed=True, whole=True)
_FLAG = (False, True)
_STEM = Option("auto", ("auto", "small", "standard"))

#: Options of every model, a user's own included.
COMMON: dict[str, Option] = {
    "weights": Option(None),
    "freeze": Option([]),
    "augment": Option(False, _FLAG),
    "head_only": Option(False, _FLAG),
    "class_odds": Option(False, _FLAG),
}

#: Further options of a model of pairs. They have no defaults here, since those depend on the sides.
PAIRED: dict[str, Option] = {
    "embedding_size": Option(None, WIDTH),
    "shared": Option(None, _FLAG),
    "second": Option(None),
}


@dataclass(frozen=True)
class ModelEntry:
    #: A function of (input shape, outputs, **options). Only `pretrained` needs files, and is built by its caller.
    home: str
    options: Mapping[str, Option]
    #: The option that makes it wider or narrower: a number, or a list of them.
    width: str | None = None


MODELS = {
    "linear": ModelEntry("dense:linear", {}),
    "mlp": ModelEntry("dense:mlp", {"hidden": Option([128]), "dropout": _DROPOUT}, "hidden"),
    "cnn": ModelEntry(
        "cnn:cnn", {"channels": Option([16, 32]), "dropout": _DROPOUT, "batch_norm": Option(False, _FLAG)}, "channels"
    ),
    "resnet18": ModelEntry("resnet:resnet18", {"width": Option(64, WIDTH), "stem": _STEM}, "width"),
    "resnet34": ModelEntry("resnet:resnet34", {"width": Option(64, WIDTH), "stem": _STEM}, "width"),
    "densenet121": ModelEntry("densenet:densenet121", {"growth": Option(32, WIDTH), "stem": _STEM}, "growth"),
    "bag-of-words": ModelEntry(
        "words:bag_of_words",
        {
            "width": Option(64, WIDTH),
            "dropout": _DROPOUT,
            "words": Option(20_000, _WORDS),
            "max_length": Option(512, _WORDS),
        },
        "width",
    ),
    "pretrained": ModelEntry(
        "encoder:Encoder",
        {
            **dict.fromkeys(("id", "max_length", "prompt", "second_prompt"), Option(None)),
            "pooling": Option("published", ("published", "plain")),
        },
    ),
}


def model_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options and add the defaults. Those of a user's own model, "module:function", pass unchecked."""
    if ":" in name:
        known = {key: Option(value) for key, value in given.items()} | COMMON
    elif name in MODELS:
        known = {**MODELS[name].options, **COMMON, **PAIRED}
    else:
        raise SettingError(unknown("model", name, MODELS) + " Your own is written my_module:make_model.")
    unwritten = {*PAIRED, "class_odds"} - given.keys()  # a config holds these only if they are set
    options = {key: value for key, value in fill_options(name, known, given).items() if key not in unwritten}
    for key in ("freeze", "hidden", "channels") if name in MODELS else ("freeze",):
        if key in options and not isinstance(options[key], list):
            options[key] = [options[key]]
        for item in options.get(key, ()) if key != "freeze" else ():
            WIDTH.check(key, item)
    if not all(isinstance(pattern, str) for pattern in options["freeze"]):
        raise SettingError(f"freeze takes patterns of parameter names, such as 'layer1.*', not {options['freeze']}")
    if not isinstance(options["weights"], str | None):
        raise SettingError(f"weights takes the path of a file, not {options['weights']!r}")
    if name == "pretrained":
        if not isinstance(options["id"], str):
            raise SettingError("pretrained needs an id: a model's name on the Hugging Face hub, or its folder")
        if options["max_length"] is not None:
            Bounds(4, 100_000, closed=True, whole=True).check("max_length", options["max_length"])
        for key in ("prompt", "second_prompt"):
            if not isinstance(options[key], str | None):
                raise SettingError(f"{key} takes a text in quotes, such as 'query: ', not {options[key]!r}")
    return options

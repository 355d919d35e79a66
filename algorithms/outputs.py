"""Finds the scores in what a model returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .errors import SettingError


def scores_in(output: Any) -> Tensor:
    """A tensor as it is; else its `logits`, as Hugging Face's models give them; else a tuple's first item."""
    if isinstance(output, Tensor):
        return output
    found = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if found is None and isinstance(output, tuple | list) and output:
        found = output[0]
    if not isinstance(found, Tensor):
        raise SettingError(
            f"the model returned a {type(output).__name__} without scores; return a (rows, outputs) tensor, "
            "a tuple that begins with one, or something with `logits`"
        )
    return found

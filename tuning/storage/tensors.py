"""Weights and checkpoints as bytes."""

import io
import pickle
from typing import Any

import torch

from ..errors import InputError


def to_bytes(content: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def from_bytes(content: bytes, name: object) -> Any:
    """Load tensors and plain values. No code in the file is run."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError):
        raise InputError(f"{name} is damaged, or is not a plain state dict saved with torch.save") from None

"""Weights and checkpoints as bytes."""

import io
import pickle
import zipfile
from typing import Any

import torch

from ..errors import InputError


def to_bytes(content: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def _checksums_hold(content: bytes) -> bool:
    """Verify the checksums of the zip file that torch has written. torch itself never reads them."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return archive.testzip() is None
    except Exception:  # a damaged header can give any error
        return False


def is_intact(content: bytes | None) -> bool:
    try:
        from_bytes(content or b"", "it")
    except InputError:
        return False
    return True


def from_bytes(content: bytes, name: object, *, ours: bool = True) -> Any:
    """Load tensors and plain values. No code in the file is run. A file that is `ours` is verified."""
    if ours and not _checksums_hold(content):
        raise InputError(f"{name} is damaged, or is not a plain state dict saved with torch.save")
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError):
        raise InputError(f"{name} is damaged, or is not a plain state dict saved with torch.save") from None

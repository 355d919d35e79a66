"""A path as the user wrote it. This imports nothing slow, so that `msvr status` answers at once."""

import re
from pathlib import Path

from .errors import InputError


def is_uri(location: str | Path) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", str(location)) is not None


def expanded(path: str | Path) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(
            f"{path} begins with the home folder of an unknown user; write ./{path} for a folder of that name"
        ) from None

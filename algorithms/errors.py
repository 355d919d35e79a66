"""The error for a setting that cannot work."""

from collections.abc import Iterable
from difflib import get_close_matches


class SettingError(ValueError):
    """A setting that cannot work. The message is one line, with the cause and the way out."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones."""
    names = list(known)
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names) or 'none'}"
    return f"unknown {kind} {name!r}; {hint}"


class NotCompiled(UserWarning):
    """A run with the setting `compile` takes eager steps."""

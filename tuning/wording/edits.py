"""The changes of a study's search since it began, in words. The terminal and the report both ask here."""

from collections.abc import Mapping
from typing import Any


def as_text(value: Any) -> str:
    """Write a value of a study file, such as a range or a list."""
    if isinstance(value, dict) and {"low", "high"} <= value.keys():
        return f"{as_text(value['low'])} to {as_text(value['high'])}{', log' if value.get('log') else ''}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_text(each)}" for key, each in value.items() if each is not None) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_text, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def sentence(edit: Mapping[str, Any]) -> str:
    was, now = ("not set" if edit[key] in (None, []) else as_text(edit[key]) for key in ("was", "now"))
    return f"from trial {edit['from_trial']} on, {edit['key']} is {now:.200}; it was {was:.200}"

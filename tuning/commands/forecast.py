"""`msvr export --set` on a ladder: the settings that its power laws forecast for another size, and their intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..config import config_file, scaling
from ..config.domains import Range, extremes, nearest
from ..config.nested import NestedSpace
from ..config.scaling import Size
from ..errors import InputError
from ..record.laws import uncertainty
from ..wording import ladders

#: A setting whose range spans less than this factor, such as a momentum, is not forecast beyond that range.
WIDE = 4


def _offered(key: str, domain: Any, value: float) -> int | float:
    """Return the nearest value that the space offers. Beyond a wide list or log range, it is only rounded."""
    low, high = min(extremes(domain)), max(extremes(domain))
    is_open = high >= WIDE * low and (not isinstance(domain, Range) or domain.log)
    if low <= value <= high or not is_open:
        value = nearest(key, domain, value)
        return value if isinstance(value, int) or not isinstance(domain, Range) else float(f"{value:.6g}")
    return max(1, round(value)) if isinstance(low, int) and isinstance(high, int) else float(f"{value:.4g}")


def moved_settings(
    config: dict[str, Any], assignments: Sequence[str], study: Mapping[str, Any], ladder: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Apply `key=value` texts to a config of the user's own code. Return it at its new size, and lines about that."""
    space, full = NestedSpace(study["space"]), ladder["rungs"][-1]["size"]
    before = space.point(config)
    given = {key: x for each in assignments for key, x in space.point(config_file.own_setting(each)).items()}
    if stray := [key for key in given if key not in full and key != "seed" and key not in ladder["exponents"]]:
        raise InputError(f"--set {stray[0]}: this ladder's sizes are {', '.join(full)}; give one of those")
    for key, value in given.items():
        if key != "seed" and (type(value) not in (int, float) or not 0 < value < math.inf):
            raise InputError(f"--set {key}: give a positive number, and not {value!r:.60}")
        if isinstance(before.get(key), int) and value == int(value):
            given[key] = int(value)
    after, lines = before | given, []
    for key, powers in ladder["exponents"].items():
        if key in before and key not in given and (setting := space.setting(key, before)):
            if (factor := scaling.factor(powers, before, after)) != 1:
                after[key] = _offered(key, setting.domain, before[key] * factor)
            if not min(extremes(setting.domain)) <= after[key] <= max(extremes(setting.domain)):
                lines.append(f"warning: {key} lies outside the values that the study searched")
    growth = {axis: after[axis] / full[axis] for axis in full}
    moved = {key: value for key, value in after.items() if key not in given}
    lines = [*intervals(ladder, moved, growth), *lines, *_beyond_the_rungs(ladder, after)]
    return space.config(after) | {"seed": after["seed"]}, lines


def intervals(ladder: Mapping[str, Any], settings: Mapping[str, Any], growth: Size) -> Iterator[str]:
    """Say where the best value of each setting should lie, at these multiples of the study's full size."""
    changed = [axis for axis, times in growth.items() if times != 1]
    for key in (each for each in ladder["exponents"] if each in settings and changed):
        line = f"{key} {settings[key]:.4g}"
        if factor := uncertainty(ladder, key, growth):
            line += f", with a 90% interval of {settings[key] / factor:.3g} to {settings[key] * factor:.3g}"
        assumed = [axis for axis in changed if axis in ladder["at_prior"][key]]
        yield f"forecast: {line}" + (f"; its power of {' and '.join(assumed)} is still the prior" if assumed else "")
    if any(set(pair) & set(changed) for pair in ladder["confounded"]):
        yield f"warning: {ladders.confounded_sentence(ladder)}"


def _beyond_the_rungs(ladder: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[str]:
    for axis in ladder["rungs"][-1]["size"]:
        measured = [rung["size"][axis] for rung in ladder["rungs"] if rung["value"] is not None]
        if (times := max(settings[axis] / max(measured), min(measured) / settings[axis])) > 1:
            yield f"warning: {axis} lies {times:.3g} times beyond what was measured"

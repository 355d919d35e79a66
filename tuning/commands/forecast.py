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
#: A size within this factor of those that were measured gets no warning.
NEAR = 1.2


def _is_open(domain: Any, value: float) -> bool:
    """Tell whether a forecast may have this value although it lies outside the domain.

    That takes a wide list or log range. A setting that was searched below 1, such as a dropout, stays below it.
    """
    low, high = min(extremes(domain)), max(extremes(domain))
    return high >= WIDE * low and (not isinstance(domain, Range) or domain.log) and not high < 1 <= value


def _offered(key: str, domain: Any, value: float) -> tuple[int | float, str | None]:
    """Return what a forecast becomes in the config, and a warning if it lies beyond the domain."""
    low, high = min(extremes(domain)), max(extremes(domain))
    if not (is_inside := low <= value <= high) and _is_open(domain, value):
        rounded = max(1, round(value)) if isinstance(low, int) and isinstance(high, int) else float(f"{value:.4g}")
        return rounded, None if low <= rounded <= high else f"{key} lies outside the values that the study searched"
    kept = nearest(key, domain, value)
    kept = kept if isinstance(kept, int) or not isinstance(domain, Range) else float(f"{kept:.6g}")
    return kept, None if is_inside else f"{key} is kept at the end of its range; its powers would give {value:.4g}"


def _given(
    assignments: Sequence[str], space: NestedSpace, before: Mapping[str, Any], ladder: Mapping[str, Any]
) -> dict[str, Any]:
    """Read `key=value` texts into settings. A whole number stays whole."""
    given = {key: x for each in assignments for key, x in space.point(config_file.own_setting(each)).items()}
    sizes = ladder["rungs"][-1]["size"]
    for key, value in given.items():
        if key not in before:
            raise InputError(f"--set {key}: the config has no such setting; this ladder's sizes are {', '.join(sizes)}")
        if key == "seed" and type(value) is not int:
            raise InputError(f"--set seed: give a whole number, and not {value!r:.60}")
        if key in sizes or key in ladder["exponents"]:
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise InputError(f"--set {key}: give a positive number, and not {value!r:.60}")
            given[key] = int(value) if isinstance(before[key], int) and value == int(value) else value
        elif isinstance(getattr(space.setting(key, before), "domain", None), list) and value != before[key]:
            raise InputError(f"--set {key}: the other settings were tuned for {before[key]}; --trial N exports another")
    return given


def moved_settings(
    config: dict[str, Any], assignments: Sequence[str], study: Mapping[str, Any], ladder: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Apply `key=value` texts to a config of the user's own code. Return it at its new size, and lines about that."""
    space, full = NestedSpace(study["space"]), ladder["rungs"][-1]["size"]
    before = space.point(config)
    given = _given(assignments, space, before, ladder)
    after, lines = before | given, []
    for key, powers in ladder["exponents"].items():
        factor, setting = scaling.factor(powers, before, after), space.setting(key, before)
        if setting and key in before and key not in given and factor != 1:
            after[key], warning = _offered(key, setting.domain, before[key] * factor)
            lines += [f"warning: {warning}"] if warning else []
    growth = {axis: after[axis] / full[axis] for axis in full}
    moved = {key: value for key, value in after.items() if key not in given}
    lines = [*intervals(ladder, moved, growth), *lines, *_beyond_the_rungs(ladder, after)]
    return space.config(after) | {"seed": after["seed"]}, lines


def intervals(ladder: Mapping[str, Any], settings: Mapping[str, Any], growth: Size) -> Iterator[str]:
    """Say where the best value of each setting should lie, at these multiples of the study's full size."""
    changed = [axis for axis, times in growth.items() if times != 1]
    for key in (each for each in ladder["exponents"] if each in settings and changed):
        line = f"{key} {ladders.short(settings[key], 4)}"
        if factor := uncertainty(ladder, key, growth):
            # The exported trial need not lie on the fitted law, so the interval is widened to hold it.
            moves = (growth.get(axis, 1) ** power for axis, power in ladder["exponents"][key].items())
            best = ladder["rungs"][-1]["fitted"][key] * math.prod(moves)
            low, high = min(best / factor, settings[key]), max(best * factor, settings[key])
            line += f", with a 90% interval of {ladders.short(low)} to {ladders.short(high)}"
        assumed = [axis for axis in changed if axis in ladder["at_prior"][key]]
        yield f"forecast: {line}" + (f"; its power of {' and '.join(assumed)} is still the prior" if assumed else "")
    if any(set(pair) & set(changed) for pair in ladder["confounded"]):
        yield f"warning: {ladders.confounded_sentence(ladder)}"


def _beyond_the_rungs(ladder: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[str]:
    for axis in ladder["rungs"][-1]["size"]:
        measured = [rung["size"][axis] for rung in ladder["rungs"] if rung["value"] is not None]
        if (times := max(settings[axis] / max(measured), min(measured) / settings[axis])) > NEAR:
            yield f"warning: {axis} lies {ladders.short(times)} times beyond what was measured"

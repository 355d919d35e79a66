"""A ladder's part of summary.json, as tables and in words. The terminal and the report both ask here."""

from collections.abc import Mapping
from typing import Any

from ..config.scales import enough_digits

Cells = tuple[list[str], list[list[str]]]
RUNGS = "The rungs that ran, from the smallest to the full size"
FORECAST = "The forecast for the full size, from the stand-ins alone"
POWERS = "The power of each size that a setting follows, with its 90% interval"
#: An interval that spans more than this factor says nothing.
UNINFORMATIVE = 300


def short(value: float, digits: int = 3) -> str:
    """Write a number with so many digits, but a large one in full and not as a power of ten."""
    return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else short(value, digits)


def main_setting(ladder: Mapping[str, Any]) -> str | None:
    """Name the setting that matters most among those that follow the size, which is usually the step size."""
    return next(iter(ladder["exponents"]), None)


def rungs_table(ladder: Mapping[str, Any], metric: str) -> Cells:
    rungs, setting = ladder["rungs"], main_setting(ladder)
    digits, rows = enough_digits((rung["value"] for rung in rungs), 4), []
    for rung in (each for each in rungs if each["trials"]):
        name = f"{rung['rung']}{' (full size)' if rung is rungs[-1] else ''}"
        best = [_figure(rung["value"], digits), *([_figure((rung["best"] or {}).get(setting))] if setting else [])]
        rows.append([name, rung["label"], str(rung["trials"]), f"{rung['cost']:.3f}", *best])
    return [
        "rung",
        "size",
        "trials",
        "full runs spent",
        f"best {metric}",
        *([f"at {setting}"] if setting else []),
    ], rows


def _interval(low: float, high: float) -> str:
    return "not learnt" if 0 < UNINFORMATIVE * low < high else f"{_figure(low)} to {_figure(high)}"


def forecast_table(ladder: Mapping[str, Any]) -> Cells:
    """List the numeric settings of the forecast, each with the interval in which its best value should lie."""
    settings, intervals = ladder["forecast"]["settings"], ladder["forecast"]["intervals"]
    keys = [key for key in settings if key in intervals or key in ladder["exponents"]]
    rows = [[key, _figure(settings[key]), _interval(*intervals[key]) if key in intervals else "-"] for key in keys]
    return ["setting", "forecast", "90% interval of the best value"], rows


def _varied_axes(ladder: Mapping[str, Any]) -> list[str]:
    sizes = [rung["size"] for rung in ladder["rungs"]]
    return [axis for axis in sizes[0] if len({size[axis] for size in sizes}) > 1]


def is_fitted(ladder: Mapping[str, Any], setting: str) -> bool:
    """Tell whether the rungs have taught any of a setting's powers."""
    return any(axis not in ladder["at_prior"][setting] for axis in _varied_axes(ladder))


def exponents_table(ladder: Mapping[str, Any]) -> Cells:
    """List the powers of the sizes in which the rungs differ, and mark those that are still their priors."""

    def cell(setting: str, axis: str) -> str:
        ends = " to ".join(f"{end:+z.2f}" for end in ladder["intervals"].get(setting, {}).get(axis, ()))
        remark = ", ".join(filter(None, [ends, "prior" if axis in ladder["at_prior"][setting] else ""]))
        return f"{ladder['exponents'][setting][axis]:+z.2f}" + (f" ({remark})" if remark else "")

    axes = _varied_axes(ladder)
    return ["setting", *axes], [[key, *(cell(key, axis) for axis in axes)] for key in ladder["exponents"]]


def confounded_sentence(ladder: Mapping[str, Any]) -> str | None:
    if not (pairs := ladder["confounded"]):
        return None
    return (
        f"The rungs cannot tell {', or '.join(f'{a} from {b}' for a, b in pairs)}, since those grew together. Only "
        "their joint effect is measured. It takes trials on rungs that vary each alone, such as those of `shrink`, "
        "and a budget that pays for them."
    )


def cost_sentence(ladder: Mapping[str, Any]) -> str:
    unit = f"of {seconds:.3g} s each" if (seconds := ladder["seconds_per_run"]) else "by budget.cost"
    return f"{ladder['cost']:.2f} of {ladder['full_runs']:g} full runs, {unit}"


def forecast_sentence(ladder: Mapping[str, Any], metric: str) -> str:
    """Say whether the forecast held at the full size."""
    *stand_ins, full = ladder["rungs"]
    if full["value"] is None and ladder["held"] is None:
        return "No run of the full size has tested the forecast."
    digits = enough_digits([full["value"], full["forecast_value"]], 4)
    forecast, best = (_figure(full[key], digits) for key in ("forecast_value", "value"))
    scored = f"{'gave no score' if full['forecast_value'] is None else f'scored {metric} {forecast}'} at the full size"
    answer = {True: "The forecast held: it", False: "The forecast did not hold: it", None: "The forecast"}
    if full["trials"] > 1 and full["value"] is not None:
        return f"{answer[ladder['held']]} {scored}, and the best of {full['trials']} runs there {best}."
    largest = next(rung for rung in reversed(stand_ins) if rung["value"] is not None)
    beside = f"the best trial of rung {largest['rung']} {_figure(largest['value'], 4)}"
    untested = " No other run of the full size shows whether it held." if ladder["held"] is None else ""
    return f"{answer[ladder['held']]} {scored}, and {beside}.{untested}"

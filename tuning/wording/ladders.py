"""A ladder's part of summary.json, as tables and in words. The terminal and the report both ask here."""

from collections.abc import Mapping
from typing import Any

from ..config.scales import enough_digits

Cells = tuple[list[str], list[list[str]]]
#: A power that differs from its prior by less than this has learnt nothing from the rungs.
UNMOVED = 0.005


def _figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def main_rate(ladder: Mapping[str, Any]) -> str | None:
    """Name the setting that matters most among those that follow the size, which is usually the step size."""
    return next(iter(ladder["exponents"]), None)


def rung_name(ladder: Mapping[str, Any], rung: Mapping[str, Any]) -> str:
    return f"{rung['rung']} (full size)" if rung["rung"] == len(ladder["rungs"]) - 1 else str(rung["rung"])


def sizes_table(ladder: Mapping[str, Any]) -> Cells:
    rows = [[rung_name(ladder, r), r["label"], str(r["trials"]), f"{r['cost']:.2f}"] for r in ladder["rungs"]]
    return ["rung", "size", "trials", "full runs spent"], rows


def outcomes_table(ladder: Mapping[str, Any], metric: str) -> Cells:
    """Set each rung's forecast, which is its first trial, beside its best trial. All scores were measured."""
    rungs, rate = ladder["rungs"], main_rate(ladder)
    digits = enough_digits((rung[key] for rung in rungs for key in ("value", "forecast_value")), 4)

    def cells(rung: Mapping[str, Any], point: str, value: str) -> list[str]:
        return [_figure((rung[point] or {}).get(rate)), _figure(rung[value], digits)]

    rows = [[rung_name(ladder, r), *cells(r, "forecast", "forecast_value"), *cells(r, "best", "value")] for r in rungs]
    setting = rate or "setting"
    return ["rung", f"forecast {setting}", f"{metric} it scored", f"best {setting}", f"{metric} it scored"], rows


def _varied_axes(ladder: Mapping[str, Any]) -> list[str]:
    sizes = [rung["size"] for rung in ladder["rungs"]]
    return [axis for axis in sizes[0] if len({size[axis] for size in sizes}) > 1]


def is_fitted(ladder: Mapping[str, Any], rate: str) -> bool:
    """Tell whether the rungs have moved any of a rate's powers from its prior."""
    return any(abs(power - ladder["theory"][rate][axis]) > UNMOVED for axis, power in ladder["exponents"][rate].items())


def exponents_table(ladder: Mapping[str, Any]) -> Cells:
    """List the powers of the axes along which the rungs differ, and say which of them are only assumed."""

    def cell(rate: str, axis: str) -> str:
        power, prior = ladder["exponents"][rate][axis], ladder["theory"][rate][axis]
        return (
            f"{power:+.2f} (fitted, from {prior:+.2f})" if abs(power - prior) > UNMOVED else f"{power:+.2f} (assumed)"
        )

    axes = _varied_axes(ladder)
    return ["setting", *axes], [[rate, *(cell(rate, axis) for axis in axes)] for rate in ladder["exponents"]]


def cost_sentence(ladder: Mapping[str, Any]) -> str:
    return f"{ladder['cost']:.2f} of {ladder['full_runs']:g} full runs, of {ladder['seconds_per_run']:.3g} s each"


def forecast_sentence(ladder: Mapping[str, Any], metric: str) -> str | None:
    """Say whether the forecast held at the full size. Return None if that has not been run."""
    full = ladder["rungs"][-1]
    if full["value"] is None:
        return None
    digits = enough_digits([full["value"], full["forecast_value"]], 4)
    forecast, best = (_figure(full[key], digits) for key in ("forecast_value", "value"))
    if full["trials"] == 1:
        return f"The forecast scored {metric} {best} at the full size. No other run of that size shows whether it held."
    scored = "gave no score" if full["forecast_value"] is None else f"scored {metric} {forecast}"
    answer = {True: "The forecast held: it", False: "The forecast did not hold: it", None: "The forecast"}
    return (
        f"{answer[ladder.get('held')]} {scored} at the full size, and the best of {full['trials']} runs there {best}."
    )

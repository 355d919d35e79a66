"""A ladder's part of summary.json, as tables and in words. The terminal and the report both ask here."""

from collections.abc import Mapping
from typing import Any

from ..config.scales import enough_digits

Cells = tuple[list[str], list[list[str]]]


def _figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def rungs_table(ladder: Mapping[str, Any], metric: str) -> Cells:
    """The forecast beside the outcome. A rung's first trial is its forecast."""
    rungs = ladder["rungs"]
    digits = enough_digits((rung[key] for rung in rungs for key in ("value", "forecast_value")), 4)
    rates = [rate for rate in ladder["exponents"] if rate not in ("alpha", "beta")][:2]

    def outcome(rung: Mapping[str, Any], point: str, value: str) -> list[str]:
        return [*(_figure((rung[point] or {}).get(rate)) for rate in rates), _figure(rung[value], digits)]

    rows = [
        [
            *(str(rung["rung"]), rung["label"], str(rung["trials"]), f"{rung['cost']:.2f}"),
            *outcome(rung, "forecast", "forecast_value"),
            *outcome(rung, "best", "value"),
        ]
        for rung in rungs
    ]
    names = [f"{side} {name}" for side in ("forecast", "best") for name in (*rates, metric)]
    return ["rung", "size", "trials", "cost", *names], rows


def exponents_table(ladder: Mapping[str, Any]) -> Cells:
    """For the axes along which the rungs differ."""
    sizes = [rung["size"] for rung in ladder["rungs"]]
    axes = [axis for axis in sizes[0] if len({size[axis] for size in sizes}) > 1]
    rows = [
        [rate, *(f"{powers[axis]:+.2f} ({ladder['theory'][rate][axis]:+.2f})" for axis in axes)]
        for rate, powers in ladder["exponents"].items()
    ]
    return ["rate", *axes], rows


def cost_sentence(ladder: Mapping[str, Any]) -> str:
    return f"{ladder['cost']:.2f} of {ladder['full_runs']:g} full runs, of {ladder['seconds_per_run']:.3g} s each"

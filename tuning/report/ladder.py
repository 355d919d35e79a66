"""A ladder: the value against the step size on each rung, the good step size against the size, and the cost."""

from typing import Any

import numpy as np
import pandas as pd

from ..record.files import as_rows
from ..wording import ladders
from . import plots
from .parts import Figure, Json, Note, Panel, Part, Table, number
from .view import View


def _by_step_size(view: View, rate: str, rung: Json, trials: pd.DataFrame, colour: str) -> Figure:
    """Draw a rung's values against a rate. Bad outliers would flatten all else, so they stand at a fence."""
    trials = trials[trials["value"].notna()]
    loss = pd.Series(view.sign * view.scaled(trials["value"]), trials.index)
    fence = plots.upper_fence(loss)
    marks = np.where(loss > fence, "x", np.where(trials["state"] == "complete", "circle", "circle-open"))
    texts = [
        f"trial {t['trial']}, {t['method']}, {t['state']}: {number(t['value'])} at {rate} {number(t[rate], 3)}"
        for t in as_rows(trials)
    ]
    heights = view.unscaled(view.sign * loss.clip(upper=fence))
    dots = plots.dots(f"rung {rung['rung']}", trials[rate], heights, colour, texts, symbol=marks.tolist(), size=8)
    rules = [plots.rule(x=rung["forecast"][rate], label="forecast")] if rung["forecast"] else []
    plot = plots.plot([dots], plots.axis(rate, log=True), view.value_axis(), height=260, rules=rules)
    return Figure(f"Rung {rung['rung']}: {rung['label']}", plot)


def _by_size(rate: str, rungs: list[Json], line_name: str) -> Figure:
    def at(key: str) -> tuple[list[float], list[float]]:
        known = [rung for rung in rungs if rate in (rung[key] or {})]
        return [rung["work"] for rung in known], [rung[key][rate] for rung in known]

    def dots(key: str, name: str, colour: str, **marker: Any) -> Json:
        return plots.dots(name, *at(key), colour, [f"{name}: {rate} {number(x, 3)}" for x in at(key)[1]], **marker)

    traces = [
        plots.line(line_name, *at("fitted"), plots.MUTED),
        dots("good", "middle of the good region", plots.ACCENT, size=10),
        dots("best", "best trial", plots.CAUTION, symbol="star", size=12),
        dots("forecast", "forecast", plots.ALARM, symbol="diamond-open", size=12),
    ]
    x = plots.axis("work of a trial, as a share of a full run's", log=True)
    return Figure("Step size against size", plots.plot(traces, x, plots.axis(rate, log=True)))


def ladder_section(view: View) -> list[Part]:
    if not (ladder := view.summary.get("ladder")):
        return [Note("No rung has a result yet." if view.study.get("ladder") else "It has no ladder.", "aside")]
    rungs, scored = ladder["rungs"], view.trials[view.trials["value"].notna()]
    facts: list[Part] = [
        Note(f"The study cost {ladders.cost_sentence(ladder)}."),
        Table("The rungs, from the smallest run to the full size", *ladders.sizes_table(ladder), words=2),
        Table("The forecast beside the best trial", *ladders.outcomes_table(ladder, view.metric)),
    ]
    if (rate := ladders.main_rate(ladder)) is None or rate not in view.trials:
        return facts
    line_name = "fitted line" if ladders.is_fitted(ladder, rate) else "assumed line"
    figures = [
        _by_step_size(view, rate, rung, own, view.palette[f"rung {rung['rung']}"])
        for rung in rungs
        if len(own := scored[scored["rung"] == rung["rung"]])
    ]
    each = (
        "Hollow points were pruned, and a cross stands for a trial far worse than the rest. The trials of a rung "
        "differ in other settings too. A step size is that for the rung's middle batch size."
    )
    legend = {line_name: plots.MUTED, "middle of the good region": plots.ACCENT}
    legend |= {"best trial": plots.CAUTION, "forecast": plots.ALARM}
    line = (
        "The good region is that of the trials with the winner's objective, rule and update. The line is a power of "
        "the width, the batch and the samples, so it bends where the rungs grow in other proportions."
    )
    powers = "When an axis of the size grows κ times, a setting is multiplied by κ to this power."
    return [
        *facts,
        Panel({"": figures}, caption=each, size="small"),
        Panel({"": [_by_size(rate, rungs, line_name)]}, legend, line),
        Table("Each setting follows these powers of the size", *ladders.exponents_table(ladder)),
        Note(powers, "aside"),
    ]

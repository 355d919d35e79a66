"""A ladder: its rungs, its forecast and its powers, the best settings against the size, and the rungs' trials."""

from typing import Any

import numpy as np
import pandas as pd

from ..record.files import as_rows
from ..wording import ladders
from . import plots
from .parts import Figure, Json, Note, Panel, Part, Table, number
from .view import View

#: So many settings, and so many rungs, get a figure.
MOST_DRAWN = 6


def _by_setting(view: View, setting: str, rung: Json, trials: pd.DataFrame, colour: str) -> Figure:
    """Draw a rung's values against a setting. Bad outliers would flatten all else, so they stand at a fence."""
    trials = trials[trials["value"].notna()]
    loss = pd.Series(view.sign * view.scaled(trials["value"]), trials.index)
    fence = plots.upper_fence(loss)
    marks = np.where(loss > fence, "x", np.where(trials["state"] == "complete", "circle", "circle-open"))
    texts = [
        f"trial {t['trial']}, {t['method']}, {t['state']}: {number(t['value'])} at {setting} {number(t[setting], 3)}"
        for t in as_rows(trials)
    ]
    heights = view.unscaled(view.sign * loss.clip(upper=fence))
    dots = plots.dots(f"rung {rung['rung']}", trials[setting], heights, colour, texts, symbol=marks.tolist(), size=8)
    rules = [plots.rule(x=rung["forecast"][setting], label="forecast")] if setting in (rung["forecast"] or {}) else []
    plot = plots.plot([dots], plots.axis(setting, log=True), view.value_axis(), height=260, rules=rules)
    return Figure(f"Rung {rung['rung']}: {rung['label']}", plot)


def _by_size(setting: str, ladder: Json) -> Figure:
    """Draw a setting's best values against the work of a trial, beside those that its power law gives."""

    def dots(key: str, name: str, colour: str, **marker: Any) -> Json:
        known = [
            rung for rung in ladder["rungs"] if setting in (rung[key] or {}) and (rung["trials"] or rung["work"] == 1)
        ]
        values = [rung[key][setting] for rung in known]
        texts = [f"{rung['label']}; {name}: {number(x, 3)}" for rung, x in zip(known, values, strict=True)]
        return plots.dots(name, [rung["work"] for rung in known], values, colour, texts, **marker)

    traces = [
        dots("fitted", "power law", plots.MUTED, symbol="square-open", size=10),
        dots("good", "the rung's fitted best", plots.ACCENT, size=8),
        dots("best", "best trial", plots.CAUTION, symbol="star", size=10),
        dots("forecast", "forecast", plots.ALARM, symbol="diamond-open", size=12),
    ]
    x = plots.axis("work of a trial, as a share of a full run's", log=True)
    title = f"{setting} against size" + ("" if ladders.is_fitted(ladder, setting) else "; its powers are the priors")
    return Figure(title, plots.plot(traces, x, plots.axis(setting, log=True), height=260))


def ladder_section(view: View) -> list[Part]:
    if not (ladder := view.summary.get("ladder")):
        return [Note("No rung has a result yet." if view.study.get("ladder") else "It has no ladder.", "aside")]
    facts: list[Part] = [
        Note(f"The study cost {ladders.cost_sentence(ladder)}."),
        Table(ladders.RUNGS, *ladders.rungs_table(ladder, view.metric), words=2),
    ]
    if (setting := ladders.main_setting(ladder)) is None:
        return facts
    powers = "When a size grows κ times, the setting's best value is multiplied by κ to this power."
    facts += [
        Table(ladders.FORECAST, *ladders.forecast_table(ladder)),
        Table(ladders.POWERS, *ladders.exponents_table(ladder)),
        Note(f"{powers} {ladders.confounded_sentence(ladder) or ''}", "aside"),
    ]
    legend = {"power law": plots.MUTED, "the rung's fitted best": plots.ACCENT}
    legend |= {"best trial": plots.CAUTION, "forecast": plots.ALARM}
    laws = "Rungs of much the same work can differ in their sizes, so a power law need not form a line here."
    facts.append(
        Panel({"": [_by_size(key, ladder) for key in [*ladder["exponents"]][:MOST_DRAWN]]}, legend, laws, size="small")
    )
    if setting not in view.trials:
        return facts
    scored = view.trials[view.trials["value"].notna()]
    busiest = sorted(ladder["rungs"], key=lambda rung: (rung["work"] < 1, -rung["trials"]))[:MOST_DRAWN]
    figures = [
        _by_setting(view, setting, rung, own, view.palette[f"rung {rung['rung']}"])
        for rung in ladder["rungs"]
        if rung in busiest and len(own := scored[scored["rung"] == rung["rung"]])
    ]
    each = (
        "These are the full size and the rungs with most trials. Hollow points were pruned, and a cross stands for a "
        "trial far worse than the rest. The trials of a rung differ in other settings too."
    )
    return [*facts, Panel({"": figures}, caption=each, size="small")]

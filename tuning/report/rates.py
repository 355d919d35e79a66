"""The schedules: how each kind fared, and the rates, the batch and the tracker's error of the best trials."""

import math

import pandas as pd

from ..record.files import as_rows
from ..record.trial import WARM_STAGE
from ..wording import schedules
from . import plots
from .parts import Figure, Json, Note, Panel, Part, Table
from .view import View

MOST_POINTS = 100
_TITLES = {
    "lr": "lr (η)",
    "batch": "samples a step",
    "alpha": "alpha (α)",
    "beta": "beta (β)",
    "tracker_error": "tracker's error",
}


def stairs(rows: pd.DataFrame, column: str, ends: list[int]) -> tuple[list[float], list[float]]:
    """Return the corners of a line that is level within each stage. A stage without an evaluation is a gap."""
    levels = rows.groupby("stage")[column].first()
    x = [float(edge) for stage in zip([0, *ends], ends, strict=False) for edge in stage]
    return x, [levels.get(stage, math.nan) for stage in range(len(ends)) for _ in range(2)]


def _plot(runs: dict[str, pd.DataFrame], column: str, ends: list[int], colours: dict[str, str]) -> Json:
    traces, heights = [], []
    for place, (shape, rows) in enumerate(runs.items()):
        colour = colours.get(shape, plots.ACCENT)
        steady = column != "tracker_error" and (rows.groupby("stage")[column].nunique() == 1).all()
        staged = steady and len(ends) > 1 and place == 0
        if staged:
            traces.append(plots.line(shape, *stairs(rows, column, ends), colour, hoverinfo="skip"))
        rows = rows.iloc[plots.spread(len(rows), MOST_POINTS)]
        mode = "markers" if staged else "lines+markers" if len(rows) < 17 else "lines"
        traces.append(plots.line(shape, rows["samples"], rows[column], colour, mode=mode))
        heights += list(rows[column])
    y = plots.axis("", log=True) if plots.spans_decades(heights) else plots.axis("", rangemode="tozero")
    rules = [plots.rule(x=end) for end in ends[:-1]]
    return plots.plot(traces, plots.axis("samples", rangemode="tozero", nticks=4), y, height=210, rules=rules)


def _schedules_table(view: View) -> list[Part]:
    if not (fared := schedules.how_each_fared(view.broad_search.rows, view.mode)):
        return []
    title = "The best trial of each schedule" + (" on the smallest rung" if view.has_ladder else "")
    table = Table(title, *schedules.table(fared, view.label))
    return [table] if view.study["compare"] else [table, Note(schedules.CAVEAT, "aside")]


def rates_section(view: View) -> list[Part]:
    best = view.complete[view.complete["group"].isin(view.groups)].groupby("group").head(1)
    others = best[best["trial"] != view.summary.get("best_trial")]
    trials = ([] if view.winner is None else [view.winner]) + as_rows(others)
    tabs, colours = {}, view.shape_colours if len(view.study["shapes"]) > 1 else {}
    for trial in trials:
        rows = view.search_steps[view.search_steps["trial"] == trial["trial"]]
        rows = rows.assign(beta=rows["beta"].where(rows["stage"] != WARM_STAGE))
        runs = {shape: own for shape, own in rows.groupby("shape", sort=False) if shape in colours or not colours}
        ends = [int(end) for end in trial["stage_ends"]]
        has = {"beta": trial.get("beta") is not None, "tracker_error": trial["tracked"]}
        has["batch"] = any(own["batch"].nunique() > 1 for own in runs.values())
        name = f"{view.earner(trial)}, then " if trial is view.winner and trial["kept_warm_start"] else ""
        tabs[f"{name}{trial['group']}, trial {trial['trial']}"] = [
            Figure(title, _plot(runs, column, ends, colours))
            for column, title in _TITLES.items()
            if has.get(column, True)
        ]
    if not tabs:
        return [Note("No trial is complete.", "aside")]
    caption = (
        f"The best trial of each {view.kind}, read at its evaluations. Dotted lines mark the ends of stages"
        f"{' at the first shape' if colours else ''}, if it has stages. "
        "β and the tracker's error are drawn only where there is a tracker, which a warm start lacks. "
        "The tracker's error is the mean of ‖u − g(w)‖² over blocks."
    )
    return [*_schedules_table(view), Panel(tabs, colours, caption, "tiny")]

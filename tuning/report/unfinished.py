"""The curves of the trials that have not ended, beside the best one so far."""

import pandas as pd

from . import plots
from .curves import MOST_POINTS, runs_of
from .parts import Figure, Note, Panel, Part
from .view import View


def unfinished(view: View) -> list[int]:
    """Return the numbers of the unfinished trials that have an evaluation, the best first."""
    steps = view.search_steps[~view.search_steps["trial"].isin(view.trials["trial"])]
    return list((view.sign * steps["value"]).groupby(steps["trial"]).min().sort_values().index)


def unfinished_section(view: View) -> list[Part]:
    if not (every := unfinished(view)):
        return [Note("Every trial with an evaluation has ended.", "aside")]
    shown = every[: len(plots.COLOURS)]
    looks = {trial: (f"trial {trial}", colour, "solid") for trial, colour in zip(shown, plots.COLOURS, strict=False)}
    if winner := view.winner:
        looks[winner["trial"]] = f"trial {winner['trial']}, the best so far", plots.MUTED, "dash"
    traces, cost = [], view.costs[0]
    for (trial, _), run in runs_of(view, pd.DataFrame({"trial": list(looks), "seed": view.study["seed"]})).items():
        (name, colour, dash), rows = looks[trial], run.iloc[plots.spread(len(run), MOST_POINTS)]
        values = view.unscaled(rows["value"])
        traces.append(plots.line(name, rows[cost], values, colour, dash=dash, mode="lines+markers"))
    figure = Figure(view.label, plots.plot(traces, plots.axis(cost, rangemode="tozero"), plots.axis("", log=view.log)))
    caption = f"These are the best {len(shown)} of {len(every):,}." if len(every) > len(shown) else ""
    return [Panel({"": [figure]}, {name: colour for name, colour, _ in looks.values()}, caption)]

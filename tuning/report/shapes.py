"""Draws the value against lr for each batch shape, which shows whether a rule holds the best lr still."""

import numpy as np
import pandas as pd

from ..record.trial import WARM_STAGE
from . import plots
from .parts import Figure, Json, Note, Panel, Part, count, number
from .view import View

#: So many points are drawn in one tab, over all its figures.
MOST_POINTS = 600
BINS = 8
#: A shape with fewer complete trials shows no optimum.
FEWEST_TRIALS = 3


def kept_values(view: View) -> pd.DataFrame:
    """Return a row for each shape of each complete or pruned trial, best first, with the trial's reference lr.

    A warm start does not count, since it runs under a rule of its own.
    """
    trials = view.trials.reindex(columns=["trial", "state", "rule", "group", "lr", "fate"])
    steps = view.search_steps[view.search_steps["stage"] != WARM_STAGE]
    losses = steps.assign(loss=view.sign * view.scaled(steps["value"])).groupby(["trial", "evaluation"])["loss"].mean()
    ranked = losses.sort_values(kind="stable") if view.keeps_best else losses[::-1]
    kept = ranked.reset_index().drop_duplicates("trial")[["trial", "evaluation"]]
    rows = steps[["trial", "shape", "value", "evaluation"]].merge(kept).merge(trials, on="trial")
    rows = rows[rows["state"].isin(["complete", "pruned"]) & rows["shape"].isin(view.shape_colours)]
    return rows.assign(loss=view.sign * view.scaled(rows["value"])).sort_values(["fate", "loss"])


def _pinned(view: View, rows: pd.DataFrame) -> pd.DataFrame:
    """Add the height at which each row is drawn. Bad outliers would flatten all else, so they stand at a fence."""
    loss = rows["loss"].clip(upper=plots.upper_fence(rows["loss"]))
    return rows.assign(beyond=loss < rows["loss"], loss=loss, height=view.unscaled(view.sign * loss))


def _axes(view: View, rows: pd.DataFrame) -> tuple[Json, Json]:
    """Return the x and y axes, which all rules share."""
    best, worst = rows["loss"].min(), rows["loss"].max()
    room = 0.07 * (worst - best) or 0.01
    y = view.value_axis(range=plots.numbers(sorted([view.sign * (best - room), view.sign * (worst + room)])))
    low, high = np.log10([rows["lr"].min(), rows["lr"].max()])
    side = 0.15 if high - low > 0.5 else 0.5
    return plots.axis("lr at the reference shape", log=True, range=plots.numbers([low - side, high + side])), y


def _traces(view: View, shape: str, rows: pd.DataFrame, colour: str, most: int) -> list[Json]:
    def dots(chosen: pd.DataFrame, **marker: object) -> Json:
        texts = [
            f"trial {row.trial}, {row.group}, {shape}, {row.state}: {number(row.value)} at lr {number(row.lr, 3)}"
            for row in chosen.itertuples()
        ]
        return plots.dots(shape, chosen["lr"], chosen["height"], colour, texts, **marker)

    some, complete = rows.iloc[plots.spread(len(rows), most)], rows[rows["state"] == "complete"]
    traces = [
        dots(some[(some["state"] == "pruned") & ~some["beyond"]], symbol="circle-open", size=6, opacity=0.6),
        dots(some[(some["state"] == "complete") & ~some["beyond"]], size=7, opacity=0.65),
        dots(some[some["beyond"]], symbol="triangle-down" if view.sign < 0 else "triangle-up", size=9),
    ]
    if len(complete) >= FEWEST_TRIALS:
        edge = complete.groupby(pd.cut(np.log10(complete["lr"]), BINS, labels=False)).head(1).sort_values("lr")
        traces.append(plots.line(shape, edge["lr"], edge["height"], colour, hoverinfo="skip", opacity=0.7))
        traces.append(dots(complete[:1], symbol="star", size=14))
    return traces


def shapes_section(view: View) -> list[Part]:
    rows = kept_values(view)
    if rows.empty:
        return [Note("No trial has a value.", "aside")]
    rows = _pinned(view, rows)
    every, colours = view.search_steps["shape"].nunique(), view.shape_colours
    ran, axes = sorted(set(rows["rule"])), _axes(view, rows)
    rules = [rule for rule in dict.fromkeys([*view.study["rules"], *ran]) if rule in ran]
    choices = {group: rows[rows["group"] == group] for group in view.groups if group in set(rows["group"])}
    tabs = {}
    for name, chosen in ({"all": rows} | choices if len(choices) > 1 else choices).items():
        traces: dict[str, list[Json]] = {rule: [] for rule in rules}
        for (rule, shape), own in chosen.groupby(["rule", "shape"]):
            traces[rule] += _traces(view, shape, own, colours[shape], max(2, MOST_POINTS * len(own) // len(chosen)))
        tabs[name] = [Figure(f"{rule} rule", plots.plot(each, *axes, height=280)) for rule, each in traces.items()]
    caption = (
        f"A colour is a batch shape, blocks x rows. Where it has {FEWEST_TRIALS} complete trials, a line follows the "
        "best ones along lr and a star marks the optimum. A rule holds the optimum still if its stars stand above one "
        "lr. Hollow points were pruned early."
    )
    if beyond := rows["trial"][rows["beyond"]].nunique():
        caption += f" Triangles are pinned to the edge: {count(beyond, 'trial')} far worse than the rest."
    if every > len(colours):
        caption += f" These are the commonest {len(colours)} of {every} shapes."
    if not view.study["shapes"]:
        caption += " Here each trial ran at one shape; `shapes` in the study file runs each at all of them."
    return [Panel(tabs, colours, caption, "small")]

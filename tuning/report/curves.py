"""Learning curves with bands, and what it costs to reach a target value."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..search.statistics import LEVEL, interval
from . import plots
from .parts import Figure, Json, Note, Panel, Part, Table, count, number
from .view import COSTS, View

TOP = 3
MOST_POINTS = 60


@dataclass
class Curve:
    name: str
    colour: str
    #: A row an evaluation, with the value scaled. These are one trial's reruns, or a group's top trials, best first.
    runs: list[pd.DataFrame]
    fresh: bool

    @property
    def judged(self) -> list[pd.DataFrame]:
        """The runs that the line stands for."""
        return self.runs if self.fresh else self.runs[:1]

    def line_and_band(self, cost: str, column: str) -> tuple[np.ndarray, ...]:
        """x, y, and the band's two edges."""
        length = min(map(len, self.judged))
        places = plots.spread(length, MOST_POINTS)
        x = np.mean([run[cost].to_numpy()[places] for run in self.judged], axis=0)
        if self.fresh:
            means = [
                interval(at) for at in np.transpose([run[column].to_numpy()[places] for run in self.runs]).tolist()
            ]
            return x, *(np.array([mean[key] for mean in means]) for key in ("mean", "low", "high"))
        others = [np.interp(x, run[cost].cummax(), run[column], left=np.nan) for run in self.runs[1:]]
        values = np.array([self.runs[0][column].to_numpy()[places], *others])
        return x, values[0], np.nanmin(values, axis=0), np.nanmax(values, axis=0)


def _runs(view: View, keys: pd.DataFrame) -> dict[tuple[int, int], pd.DataFrame]:
    """By trial and seed. Across shapes, costs add up and values are averaged, as for the trial's own value."""
    rows = view.steps.merge(keys, on=["trial", "seed"])
    how = dict.fromkeys(COSTS, "sum") | dict.fromkeys(["value", "train_objective"], "mean")
    merged = rows.assign(value=view.scaled(rows["value"])).groupby(["trial", "seed", "evaluation"]).agg(how)
    return dict(iter(merged.groupby(["trial", "seed"])))


def find_curves(view: View) -> list[Curve]:
    """A curve for each trial that was rerun, and one for each group that has no such trial."""
    top = view.complete.groupby("group").head(TOP)
    reruns = view.seeds[view.seeds["state"] == "complete"]
    # An extended study still holds the reruns of earlier leaders.
    leaders = view.complete.groupby("arm").head((view.study["search"]["confirm"] or {}).get("top", 1))
    rerun = leaders[leaders["trial"].isin(reruns["trial"])]
    runs = _runs(view, pd.concat([top[["trial"]].assign(seed=view.study["seed"]), reruns[["trial", "seed"]]]))
    curves = []
    for trial, group, second in zip(rerun["trial"], rerun["group"], rerun["group"].duplicated(), strict=True):
        own = [run for (owner, seed), run in runs.items() if owner == trial and seed != view.study["seed"]]
        name = group if view.study["compare"] else f"trial {trial} ({group})"
        curves.append(Curve(name, view.palette[name if second else group], own, fresh=True))
    for group in view.groups:
        if group not in set(rerun["group"]):
            keys = [(trial, view.study["seed"]) for trial in top["trial"][top["group"] == group]]
            curves.append(Curve(group, view.colours[group], [runs[key] for key in keys if key in runs], fresh=False))
    return [curve for curve in curves if curve.runs][: len(plots.COLOURS)]


def default_target(view: View, curves: list[Curve]) -> float:
    """The best value that at least half of the curves reach in all their judged runs, rounded towards the worse."""
    losses = sorted(max((view.sign * run["value"]).min() for run in curve.judged) for curve in curves)
    value = float(view.unscaled(view.sign * losses[len(losses) // 2]))
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) - (1 if view.log else 2))
    return float(f"{view.sign * math.ceil(view.sign * value / step) * step:.3g}")


def cost_to_reach(runs: list[pd.DataFrame], target: float, sign: int) -> tuple[int, np.ndarray]:
    """How many runs reach the target, and the median costs at which they first do. A miss costs infinity."""
    hits = [run[COSTS][sign * run["value"] <= sign * target].to_numpy(float) for run in runs]
    costs = [hit[0] if len(hit) else np.full(len(COSTS), np.inf) for hit in hits]
    return sum(len(hit) > 0 for hit in hits), np.median(costs, axis=0)


def _plot(view: View, curves: list[Curve], cost: str, column: str, target: float) -> Json:
    is_value, mixed = column == "value", len({curve.fresh for curve in curves}) > 1
    bands, lines, heights = [], [], []
    for curve in curves:
        x, *ys = curve.line_and_band(cost, column)
        y, low, high = map(view.unscaled, ys) if is_value else ys
        colour, dash = curve.colour, "dash" if mixed and not curve.fresh else "solid"
        bands.append(plots.band(curve.name, x, low, high, colour))
        lines.append(plots.line(curve.name, x, y, colour, dash=dash, mode="lines+markers" if len(x) < 17 else "lines"))
        heights += list(y)
    log = view.log if is_value else plots.spans_decades(heights)
    marks = [target] if is_value and (target > 0 or not log) else []
    # The axis follows the lines, since one wide band would flatten them all.
    ends = (
        np.log10([min(heights + marks), max(heights + marks)]) if log else [min(heights + marks), max(heights + marks)]
    )
    room = 0.15 * (ends[1] - ends[0]) or 0.01
    y_axis = plots.axis("", log=log, range=plots.numbers([ends[0] - room, ends[1] + room]))
    rules = [plots.rule(y=mark, label="target") for mark in marks]
    return plots.plot(bands + lines, plots.axis(cost, rangemode="tozero"), y_axis, rules=rules)


def _caption(view: View, curves: list[Curve]) -> str:
    kinds, sentences = {curve.fresh for curve in curves}, []
    if True in kinds:
        sentences.append(f"Solid lines are means over fresh seeds, and their bands {LEVEL:.0%} intervals.")
    if False in kinds:
        sentences.append(
            f"A {'dashed ' if True in kinds else ''}line is the best trial of its {view.kind}, and its band spans the "
            f"top {TOP} complete trials: that shows other settings, not noise between seeds."
        )
    if len(view.study["shapes"]) > 1:
        sentences.append("Values are averaged over the batch shapes, and costs added up.")
    return " ".join(sentences)


def curves_section(view: View, curves: list[Curve], target: float | None) -> list[Part]:
    if not curves or target is None:
        return [Note("There are no curves, since no trial is complete.", "aside")]
    titles = {"value": view.label, "train_objective": "training objective"}
    if view.metric == "objective":
        del titles["train_objective"]
    tabs = {
        cost: [Figure(title, _plot(view, curves, cost, column, target)) for column, title in titles.items()]
        for cost in COSTS
    }
    caption = _caption(view, curves)
    if "objective" in view.settings and view.trials["objective"].nunique() > 1:
        caption += " Different objectives have different scales, so compare them by the value alone."
    rows = []
    for curve in curves:
        reached, costs = cost_to_reach(curve.judged, float(view.scaled(target)), view.sign)
        outcome = f"{reached} of {count(len(curve.runs), 'seed')}" if curve.fresh else "yes" if reached else "no"
        at_once = costs[0] <= np.median([run[COSTS[0]].iloc[0] for run in curve.judged])
        rows.append([curve.name, outcome, *("≤" * int(at_once) + number(cost, 3) for cost in costs)])
    title = f"Cost to reach {view.label} {'≥' if view.sign < 0 else '≤'} {target:g}"
    return [
        Panel(tabs, {curve.name: curve.colour for curve in curves}, caption),
        Table(title, ["", "reached", *COSTS], rows, words=2),
        Note(
            "Costs are read at the first evaluation that meets the target, as the median where there are seeds, and "
            "≤ marks a target that the very first had met; "
            "`msvr report --target` sets another. "
            "Samples are the rows drawn, and passes count each row once for each forward or backward pass. "
            "The seconds of a packed trial are its share of the pack's time in steps.",
            "aside",
        ),
    ]

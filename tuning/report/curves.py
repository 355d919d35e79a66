"""Learning curves with bands, and what it costs to reach a target value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..record.statistics import LEVEL, interval
from ..record.trial import WARM_STAGE
from . import plots
from .parts import Figure, Json, Note, Panel, Part, Table, count, number
from .view import View

TOP = 3
MOST_POINTS = 60
_COSTS = (
    "Costs are read at the first evaluation that meets the target, as the median where there are seeds, and "
    "≤ marks a target that the very first had met. `msvr report --target` sets another."
)
_SOLVERS_COSTS = (
    " A warm start adds to a method's cost, but meets no target for it. "
    "Samples are the rows drawn, and passes count each row once for each forward or backward pass. "
    "The seconds of a packed trial are its share of the pack's time in steps."
)


@dataclass
class Curve:
    """A line with its band."""

    name: str
    colour: str
    #: A row an evaluation, with the value scaled. These are one trial's reruns, or a group's top trials, best first.
    runs: list[pd.DataFrame]
    #: The runs are reruns on fresh seeds.
    fresh: bool
    #: It is a warm start alone, and not a method's run.
    warm: bool = False
    #: The evaluation at which its trial keeps the model, if that lies on it.
    kept: int | None = None

    @property
    def judged(self) -> list[pd.DataFrame]:
        """Return the runs that the line stands for: all reruns, or the best trial alone."""
        return self.runs if self.fresh else self.runs[:1]

    @property
    def earned(self) -> list[pd.DataFrame]:
        """Return the judged runs without their warm starts, unless this is the curve of a warm start."""
        return [run if self.warm else run[run["stage"] != WARM_STAGE] for run in self.judged]

    @property
    def warm_evaluations(self) -> int:
        return int((self.runs[0]["stage"] == WARM_STAGE).sum())

    @property
    def places(self) -> np.ndarray:
        """Return the positions of the evaluations that are drawn. Those with a star or a diamond are among them."""
        length = min(map(len, self.judged))
        marked = [evaluation - 1 for evaluation in (self.kept, self.warm_evaluations) if evaluation]
        return np.union1d(plots.spread(length, MOST_POINTS), marked).astype(int)

    def line_and_band(self, cost: str, column: str) -> tuple[np.ndarray, ...]:
        """Return x, y, and the band's lower and upper edge."""
        places = self.places
        x = np.mean([run[cost].to_numpy()[places] for run in self.judged], axis=0)
        if self.fresh:
            means = [
                interval(at) for at in np.transpose([run[column].to_numpy()[places] for run in self.runs]).tolist()
            ]
            return x, *(np.array([mean[key] for mean in means]) for key in ("mean", "low", "high"))
        others = [np.interp(x, run[cost].cummax(), run[column], left=np.nan) for run in self.runs[1:]]
        values = np.array([self.runs[0][column].to_numpy()[places], *others])
        return x, values[0], np.fmin.reduce(values), np.fmax.reduce(values)


def runs_of(view: View, keys: pd.DataFrame) -> dict[tuple[int, int], pd.DataFrame]:
    """Return the evaluations of each trial and seed in `keys`. Across shapes, costs add up and values are averaged."""
    rows = view.steps.merge(keys, on=["trial", "seed"])
    how = dict.fromkeys(view.costs, "sum") | dict.fromkeys(["value", "train_objective"], "mean") | {"stage": "first"}
    merged = rows.assign(value=view.scaled(rows["value"])).groupby(["trial", "seed", "evaluation"]).agg(how)
    return dict(iter(merged.groupby(["trial", "seed"])))


def find_curves(view: View) -> list[Curve]:
    """Make a curve for each trial that was rerun, and one for each group that has no such trial."""
    top = view.complete.groupby("group").head(TOP)
    reruns = view.seeds[view.seeds["state"] == "complete"]
    leaders = view.complete.groupby("arm").head((view.study["search"]["confirm"] or {}).get("top", 1))
    rerun = leaders[leaders["trial"].isin(reruns["trial"])]
    runs = runs_of(view, pd.concat([top[["trial"]].assign(seed=view.study["seed"]), reruns[["trial", "seed"]]]))
    curves = []
    for trial, group, second in zip(rerun["trial"], rerun["group"], rerun["group"].duplicated(), strict=True):
        own = [run for (owner, seed), run in runs.items() if owner == trial and seed != view.study["seed"]]
        name = group if view.study["compare"] else f"trial {trial} ({group})"
        curves.append(Curve(name, view.palette[name if second else group], own, fresh=True))
    for group in view.groups:
        if group not in set(rerun["group"]):
            best = top[top["group"] == group]
            own = [runs[key] for trial in best["trial"] if (key := (trial, view.study["seed"])) in runs]
            kept = _kept_evaluation(view, own[0]) if own and not best["kept_warm_start"].iloc[0] else None
            curves.append(Curve(group, view.colours[group], own, fresh=False, kept=kept))
    return [curve for curve in (*_warm_curve(view), *curves) if curve.runs][: len(plots.COLOURS)]


def _kept_evaluation(view: View, run: pd.DataFrame) -> int:
    return int(np.argmin(view.sign * run["value"])) + 1 if view.keeps_best else len(run)


def _warm_curve(view: View) -> list[Curve]:
    """Make the curve of the best warm start that a trial kept, if there is one."""
    curves = []
    for row in view.standings:
        if not row.warm:
            continue
        keys = pd.DataFrame({"trial": [row.trial["trial"]], "seed": [view.study["seed"]]})
        for run in runs_of(view, keys).values():
            warm = run[run["stage"] == WARM_STAGE]
            curves.append(
                Curve(row.name, plots.MUTED, [warm], fresh=False, warm=True, kept=_kept_evaluation(view, warm))
            )
    return curves


def default_target(view: View, curves: list[Curve]) -> float:
    """Return the best value that half of the curves reach in all their judged runs, rounded towards the worse."""
    losses = sorted(max((view.sign * run["value"]).min() for run in curve.earned) for curve in curves)
    value = float(view.unscaled(view.sign * losses[len(losses) // 2]))
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) - (1 if view.log else 2))
    return float(f"{view.sign * math.ceil(view.sign * value / step) * step:.3g}")


def cost_to_reach(
    runs: list[pd.DataFrame], target: float, sign: int, columns: Sequence[str] = View.costs
) -> tuple[int, np.ndarray]:
    """Return how many runs reach the target, and the median costs at which they first do. A miss costs infinity."""
    hits = [run[list(columns)][sign * run["value"] <= sign * target].to_numpy(float) for run in runs]
    costs = [hit[0] if len(hit) else np.full(len(columns), np.inf) for hit in hits]
    return sum(len(hit) > 0 for hit in hits), np.median(costs, axis=0)


def _lines(curve: Curve, x: np.ndarray, y: np.ndarray, own: np.ndarray, dash: str) -> list[Json]:
    """Draw the points that `own` selects. A warm start before them is faint and dotted, and ends in a diamond."""
    mode, first = "lines+markers" if len(x) < 17 else "lines", int(own.argmax())
    line = plots.line(curve.name, x[own], y[own], curve.colour, dash=dash, mode=mode)
    if not first:
        return [line]
    warm = plots.line(curve.name, x[: first + 1], y[: first + 1], curve.colour, dash="dot", opacity=0.5)
    text, last = [f"{curve.name}: the last evaluation of its warm start"], slice(first - 1, first)
    end = plots.dots(curve.name, x[last], y[last], curve.colour, text, symbol="diamond-open", size=9)
    return [warm | {"hoverinfo": "skip"}, end, line]


def _plot(view: View, curves: list[Curve], cost: str, column: str, target: float) -> Json:
    is_value, mixed = column == "value", len({curve.fresh for curve in curves}) > 1
    bands, lines, stars, heights = [], [], [], []
    for curve in curves:
        x, *ys = curve.line_and_band(cost, column)
        y, low, high = map(view.unscaled, ys) if is_value else ys
        own = curve.places >= (0 if curve.warm else curve.warm_evaluations)
        bands.append(plots.band(curve.name, x[own], low[own], high[own], curve.colour))
        lines += _lines(curve, x, y, own, "dash" if mixed and not curve.fresh else "solid")
        if is_value and curve.kept:
            at, text = curve.places == curve.kept - 1, [f"{curve.name}: the evaluation that its trial keeps"]
            stars.append(plots.dots(curve.name, x[at], y[at], curve.colour, text, symbol="star", size=13))
        heights += list(y[np.isfinite(y)])
    log = view.log if is_value else plots.spans_decades(heights)
    marks = [target] if is_value and (target > 0 or not log) else []
    # The axis follows the lines, since one wide band would flatten them all.
    ends = np.array([min(heights + marks), max(heights + marks)])
    if log:
        ends = np.log10(ends)
    room = 0.15 * (ends[1] - ends[0]) or 0.01
    y_axis = plots.axis("", log=log, range=plots.numbers([ends[0] - room, ends[1] + room]))
    rules = [plots.rule(y=mark, label="target") for mark in marks]
    return plots.plot(bands + lines + stars, plots.axis(cost, rangemode="tozero"), y_axis, rules=rules)


def _caption(view: View, curves: list[Curve]) -> str:
    has_reruns, sentences = any(curve.fresh for curve in curves), []
    if has_reruns:
        sentences.append(f"Solid lines are means over fresh seeds, and their bands {LEVEL:.0%} intervals.")
    if not all(curve.fresh for curve in curves):
        sentences.append(
            f"A {'dashed ' if has_reruns else ''}line is the best trial of its {view.kind}, and its band spans the "
            f"top {TOP} complete trials: that shows other settings, not noise between seeds."
        )
    if any(curve.kept for curve in curves):
        sentences.append(f"A star marks the evaluation whose {'model' if view.has_solver else 'value'} a trial keeps.")
    if any(curve.warm_evaluations and not curve.warm for curve in curves):
        sentences.append("A dotted stretch is a warm start, and a diamond its last evaluation. It gets no star.")
    if len(view.study["shapes"]) > 1:
        sentences.append("Values are averaged over the batch shapes, and costs added up.")
    return " ".join(sentences)


def curves_section(view: View, curves: list[Curve], target: float | None) -> list[Part]:
    if not curves or target is None:
        return [Note("There are no curves, since no trial is complete.", "aside")]
    titles = {"value": view.label, "train_objective": "training objective"}
    if view.metric == "objective" or all(curve.runs[0]["train_objective"].isna().all() for curve in curves):
        del titles["train_objective"]
    tabs = {
        cost: [Figure(title, _plot(view, curves, cost, column, target)) for column, title in titles.items()]
        for cost in view.costs
    }
    caption = _caption(view, curves)
    if "objective" in view.settings and view.trials["objective"].nunique() > 1:
        caption += " Different objectives have different scales, so compare them by the value alone."
    rows = []
    for curve in curves:
        reached, costs = cost_to_reach(curve.earned, float(view.scaled(target)), view.sign, view.costs)
        outcome = f"{reached} of {count(len(curve.runs), 'seed')}" if curve.fresh else "yes" if reached else "no"
        at_once = costs[0] <= np.median([run[view.costs[0]].iloc[0] for run in curve.earned])
        rows.append([curve.name, outcome, *("≤" * int(at_once) + number(cost, 3) for cost in costs)])
    title = f"Cost to reach {view.label} {'≥' if view.sign < 0 else '≤'} {target:g}"
    return [
        Panel(tabs, {curve.name: curve.colour for curve in curves}, caption),
        Table(title, ["", "reached", *view.costs], rows, words=2),
        Note(_COSTS + _SOLVERS_COSTS * view.has_solver, "aside"),
    ]

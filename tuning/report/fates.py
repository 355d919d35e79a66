"""Shows where trials diverged, and why others failed."""

import numpy as np
import pandas as pd

from ..record import credit
from ..wording import scores
from . import plots
from .parts import Figure, Table, count, number
from .view import View

#: So many points are drawn for each state.
MOST_POINTS = 400
MOST_ERRORS = 5
#: A gain in the distance between the mean ranks of diverged and other trials, where ranks run from 0 to 1.
CLEARLY_BETTER = 0.15
#: Each fate's colour and symbol.
MARKS = {
    "complete": (plots.ACCENT, "circle"),
    "pruned": (plots.MUTED, "circle-open"),
    "stopped": (plots.MUTED, "square"),
    "near chance": (plots.CAUTION, "triangle-down"),
    "diverged": (plots.ALARM, "x"),
    "failed": (plots.EARTH, "square-open"),
}


def fates(view: View) -> pd.Series:
    """Return each trial's state, or "near chance" if it collapsed."""
    return view.trials["state"].mask(view.trials["collapsed"].eq(True), "near chance")


def setting_to_draw(view: View) -> str:
    """Choose the setting to draw: the main one, unless another separates the diverged trials clearly better."""
    diverged = view.trials["state"] == "diverged"
    apart = {view.main_setting: 0.0}
    for key in view.settings:
        if view.trials[key].dtype.kind in "if" and view.trials[key].nunique() > 1:
            ranks = view.trials[key].rank(pct=True)
            apart[key] = np.nan_to_num(abs(ranks[diverged].mean() - ranks[~diverged].mean()))
    apart[view.main_setting] += CLEARLY_BETTER
    return max(apart, key=apart.__getitem__)


def fates_figure(view: View, key: str, height: int) -> Figure:
    traces = []
    shown = view.trials.assign(row=[credit.last_ran(trial, trial["group"]) for trial in view.rows])
    shown = shown[shown["group"].isin(view.groups) & shown[key].notna()]
    names = list(dict.fromkeys([*view.groups, *shown["row"]]))
    for state, (colour, symbol) in MARKS.items():
        trials = shown[fates(view)[shown.index] == state].sort_values(key)
        trials = trials.iloc[plots.spread(len(trials), MOST_POINTS)]
        jitter = (trials["trial"] * 0.618 % 1 - 0.5) * 0.6
        y = trials["row"].map(names.index).astype(float) + jitter
        texts = [f"trial {t}, {state}: {key} {number(x, 3)}" for t, x in zip(trials["trial"], trials[key], strict=True)]
        size = 7 if len(shown) < 300 else 4
        traces.append(plots.dots(state, trials[key], y, colour, texts, symbol=symbol, size=size, opacity=0.8))
    x, rows = plots.axis(key, log=view.is_log(key)), plots.rows_axis(names)
    borders = [plots.rule(y=row + 0.5) for row in range(len(names) - 1)]
    return Figure(f"How trials ended, by {key}", plots.plot(traces, x, rows, height=height, rules=borders))


def divergence(view: View, key: str) -> str:
    """Say how many trials diverged or collapsed, and at which values of the setting `key`."""
    if not view.has_solver:
        return f"{(view.trials['state'] == 'failed').sum():,} of {count(len(view.trials), 'trial')} failed."
    values = view.trials[key][view.trials["state"] == "diverged"]
    collapse = scores.collapse_sentence(view.rows, view.summary)
    chance = f" {collapse}." if collapse else ""
    if view.trials["collapsed"].isna().all():
        chance = " This folder does not say which ended near chance; running its study's command again adds that."
    if values.empty:
        return f"No trial diverged.{chance}"
    low, high = number(values.min(), 3), number(values.max(), 3)
    where = f"with {key} {low}" if low == high else f"with {key} from {low} to {high}"
    return f"{len(values):,} of {count(len(view.trials), 'trial')} diverged, {where}.{chance}"


def errors_table(view: View) -> list[Table]:
    errors = view.trials.sort_values("trial").groupby("error")["trial"].agg(["size", "first"])
    rows = [
        [str(error)[:600], f"{row['size']:,}", str(row["first"])]
        for error, row in errors.nlargest(MOST_ERRORS, "size").iterrows()
    ]
    return [Table("The commonest errors", ["error", "trials", "first in"], rows)] if rows else []

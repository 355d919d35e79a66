"""Several studies at a glance: a row each, and how fast each search found its best value."""

import numpy as np

from . import plots
from .parts import Figure, Panel, Part, Table, duration, score
from .rivals import differences, which_is_better
from .view import View

MOST_POINTS = 200


def _cost(view: View) -> str:
    return "samples" if view.has_solver else "seconds"


def best_so_far(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Return what all ended trials had spent, and the best value, at each improvement and at the end."""
    trials = view.trials.sort_values(["ended", "trial"])
    counts = (trials["state"] == "complete") & trials.index.isin(view.contenders.index)
    best = (view.sign * trials["value"]).where(counts).cummin().ffill().to_numpy()
    changes = np.flatnonzero(np.isfinite(best) & np.r_[True, best[1:] != best[:-1]])
    places = np.union1d(changes[plots.spread(len(changes), MOST_POINTS)], [len(best) - 1])
    return trials[_cost(view)].fillna(0).cumsum().to_numpy()[places], view.sign * best[places]


def _kept(view: View) -> str:
    if (winner := view.winner) is None:
        return "–"
    return view.earner(winner) + ("" if winner["kept_warm_start"] or not winner["rule"] else f", {winner['rule']}")


def _test(view: View) -> str:
    ends = view.summary.get("test_interval")
    return score(view.summary.get("test")) + (f" ({score(ends[0], 4)} to {score(ends[1], 4)})" if ends else "")


def overview(views: list[View]) -> list[Part]:
    rows = [
        [
            view.name,
            _kept(view),
            view.metric,
            score(view.summary.get("val")),
            _test(view),
            f"{len(view.trials):,}",
            f"{view.steps.groupby(['trial', 'seed', 'shape'])['samples'].max().sum():,}" if view.has_solver else "–",
            duration(view.summary.get("seconds", 0)),
        ]
        for view in views
    ]
    header = ["study", "kept trial", "metric", "validation", "test (95% interval)", "trials", "samples", "time"]
    colours, figures = plots.Palette(), []
    for yardstick in dict.fromkeys(view.yardstick for view in views):
        alike = [view for view in views if view.yardstick == yardstick and view.winner]
        if len(alike) < 2:
            continue
        traces = []
        for view in alike:
            spent, best = best_so_far(view)
            traces.append(plots.line(view.name, spent, view.drawn(best), colours[view.name], mode="lines+markers"))
            traces[-1]["line"]["shape"] = "hv"
        x, y = plots.axis(f"{_cost(alike[0])} spent on the search", log=True), plots.axis("", log=alike[0].log)
        figures.append(Figure(f"Best {alike[0].label} so far", plots.plot(traces, x, y)))
    panels = [Panel({"": figures}, dict(colours))] if figures else []
    return [*which_is_better(views), Table("", header, rows, words=3), *differences(views), *panels]

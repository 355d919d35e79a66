"""Several studies at a glance: a row each, and how fast each search found its best value."""

import numpy as np

from . import plots
from .parts import Figure, Panel, Part, Table, duration, score
from .view import View

MOST_POINTS = 200


def best_so_far(view: View) -> tuple[np.ndarray, np.ndarray]:
    """The samples that all ended trials had spent, and the best value, at each improvement and at the end."""
    trials = view.trials.sort_values(["ended", "trial"])
    best = trials["loss"].where(trials["state"] == "complete").cummin().ffill().to_numpy()
    changes = np.flatnonzero(np.isfinite(best) & np.r_[True, best[1:] != best[:-1]])
    places = np.union1d(changes[plots.spread(len(changes), MOST_POINTS)], [len(best) - 1])
    return trials["samples"].cumsum().to_numpy()[places], view.sign * best[places]


def overview(views: list[View]) -> list[Part]:
    rows = [
        [
            view.name,
            "–" if view.winner is None else f"{view.winner['group']}, {view.winner['rule']}",
            view.metric,
            *(score(view.summary.get(key)) for key in ("val", "test")),
            f"{len(view.trials):,}",
            f"{view.steps.groupby(['trial', 'seed', 'shape'])['samples'].max().sum():,}",
            duration(view.summary.get("seconds", 0)),
        ]
        for view in views
    ]
    table = Table("", ["study", "kept trial", "metric", "value", "test", "trials", "samples", "time"], rows, words=3)
    colours, figures = plots.Palette(), []
    for yardstick in dict.fromkeys(view.yardstick for view in views):
        alike = [view for view in views if view.yardstick == yardstick and len(view.complete)]
        if len(alike) < 2:
            continue
        traces = []
        for view in alike:
            spent, best = best_so_far(view)
            traces.append(plots.line(view.name, spent, view.drawn(best), colours[view.name], mode="lines+markers"))
            traces[-1]["line"]["shape"] = "hv"
        x, y = plots.axis("samples spent on the search", log=True), plots.axis("", log=alike[0].log)
        figures.append(Figure(f"Best {alike[0].label} so far", plots.plot(traces, x, y)))
    return [table, Panel({"": figures}, dict(colours))] if figures else [table]

"""Draws the docs' figures from comparisons. Needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt

from msvr.tuning.record.tables import Record

LABELS = {
    "train_objective": "training objective",
    "value": "gap F − F*",
    "step": "steps",
    "samples": "samples",
    "passes": "passes",
}


def draw_curves(records: dict[str, Record], column: str, path: Path, against: str = "samples", label: str = "") -> None:
    """A panel a study: each rival's median over the fresh seeds, in a band from the lowest to the highest."""
    plt.rcParams.update(
        {"svg.hashsalt": "msvr", "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
    )
    size = (2.2 + 4.2 * len(records), 3.6)
    figure, panels = plt.subplots(1, len(records), figsize=size, squeeze=False, layout="constrained")
    colours, lines = {}, {}
    for panel, (title, record) in zip(panels[0], records.items(), strict=True):
        steps = record.steps.merge(record.seeds[record.seeds.state == "complete"][["trial", "seed", "arm"]])
        for arm, rows in steps.groupby("arm", sort=True):
            curve = rows.groupby(against)[column].agg(["median", "min", "max"])
            colour = colours.setdefault(arm, f"C{len(colours)}")
            (lines[arm],) = panel.plot(curve.index, curve["median"], "--" if "variant" in arm else "-", color=colour)
            panel.fill_between(curve.index, curve["min"], curve["max"], color=colour, alpha=0.2, linewidth=0)
        panel.set(title=title, xlabel=LABELS[against], yscale="log" if column == "value" else "linear")
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.locator_params(axis="x", nbins=4)
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    panels[0, 0].set_ylabel(label or LABELS[column])
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, metadata={"Date": None})

"""The expected best value of a random search against its number of trials."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from . import plots
from .parts import Figure, Note, Panel, Part
from .view import View

MOST_POINTS = 60


def expected_lowest(losses: np.ndarray, sizes: Iterable[int]) -> np.ndarray:
    """For each size k, the mean over all subsets of k losses of the lowest: an unbiased estimate of the best of k.

    The i-th lowest of n, from 0, is the lowest in a share C(n−1−i, k−1) / C(n, k) of the subsets. Each share is a
    simple multiple of the one before, so no binomial is formed.
    """
    ordered, n = np.sort(losses), len(losses)
    i = np.arange(n - 1)
    shares = (np.cumprod(np.r_[k / n, np.maximum(n - k - i, 0) / (n - 1 - i)]) for k in sizes)
    return np.array([share @ ordered for share in shares])


def random_trials(view: View) -> pd.DataFrame:
    """Return the trials that were drawn at random, and whose values say something of their settings."""
    trials = view.trials.sort_values("trial")
    return trials[trials["origin"].isna() & trials["state"].isin(["complete", "diverged"])]


def expected_section(view: View) -> list[Part]:
    search = view.study["search"]
    if (search["sampler"], search["pruner"]) != ("random", "none"):
        return [
            Note(
                f"This needs unpruned random trials, and this study has sampler {search['sampler']} and pruner "
                f"{search['pruner']}, which would bias it; to get it, run with "
                "`--set search.sampler=random --set search.pruner=none`.",
                "aside",
            )
        ]
    trials = random_trials(view)
    complete = trials["state"] == "complete"
    if not complete.any():
        return [Note("No random trial is complete.", "aside")]
    losses = view.sign * view.scaled(trials["own_value"])
    losses[~complete] = losses[complete].max()
    traces, legend = [], {}
    for group, colour in view.colours.items():
        if len(own := losses[trials["group"] == group]):
            sizes = np.unique(np.geomspace(1, len(own), MOST_POINTS).round().astype(int))
            best = view.unscaled(view.sign * expected_lowest(own, sizes))
            traces.append(plots.line(group, sizes, best, colour, mode="lines+markers" if len(own) < 30 else "lines"))
            legend[group] = colour
    most = trials["group"].value_counts().max()
    x = plots.axis("trials", log=True) if most > 30 else plots.axis("trials", dtick=1 if most < 13 else 5)
    figure = Figure(f"Expected best {view.label}", plots.plot(traces, x, plots.axis("", log=view.log)))
    caption = (
        f"What the best of so many random trials gives on average{', as a geometric mean' if view.log else ''}. "
        "A diverged trial counts as the worst value seen. The right end of a line is that one best trial, so it is "
        "the least certain."
    )
    return [Panel({"": [figure]}, legend, caption)]

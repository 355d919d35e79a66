"""The section on settings: which matter, and where trials diverge."""

from . import fates, plots
from .importance import FEWEST_TRIALS, importance_figure, importances
from .parts import Note, Panel, Part
from .view import View

MOST_BARS = 10


def settings_section(view: View) -> list[Part]:
    if view.trials.empty:
        return [Note("No trial has ended.", "aside")]
    shares, key = dict(list(importances(view).items())[:MOST_BARS]), fates.setting_to_draw(view)
    height = plots.rows_height(max(len(shares), len(view.groups) + 2))
    figures = [importance_figure(view, shares, height)] if shares else []
    caption = (
        "A setting is important if the top trials have other values of it than the rest. That holds within the "
        "ranges searched, and is rough with few trials. Beside each share stands how many trials it rests on."
        if shares
        else f"Importance needs {FEWEST_TRIALS} trials that differ in some setting, two of them complete."
    )
    states = set(fates.fates(view))
    legend = {state: colour for state, (colour, _) in fates.MARKS.items() if state in states}
    return [
        Note(fates.divergence(view, key)),
        Panel({"": [*figures, fates.fates_figure(view, key, height)]}, legend, caption),
        *fates.errors_table(view),
    ]

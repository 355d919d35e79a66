"""A study of the user's training function or command on the page: its view, its best trials, and what it yielded."""

import json
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..config.domains import Range
from ..config.nested import NestedSpace
from ..config.scales import enough_digits
from ..record import schema
from ..record.files import as_rows
from ..record.tables import Record
from ..wording.edits import as_text
from . import plots
from .curves import MOST_POINTS
from .parts import Figure, Json, Note, Panel, Part, Table, number, score
from .view import View

TOP, MOST_SETTINGS, MOST_FIGURES = 8, 12, 12
#: A headline names so many settings of a trial.
NAMING_SETTINGS = 3
#: Columns of a view's trials that the record does not have. A setting of the same name makes way.
OURS = ("method", "rule", "objective", "group", "fate", "loss", "row")


class FunctionView(View):
    """A function's record, arranged as a study of one method with no warm start, so that all sections can draw it."""

    costs = ("evaluations", "seconds")
    has_solver = False

    def __init__(self, source: Record, palette: plots.Palette) -> None:
        #: What the function yielded, by trial, seed and evaluation.
        self.yielded = source.steps
        self.numbers = [name for name in source.steps if name not in schema.COMMON_STEPS]
        trials = source.trials.rename(columns={name: f"config/{name}" for name in OURS})
        credited = {"own_value": trials["value"], "last_value": np.nan, "kept_warm_start": False, "collapsed": False}
        trials = trials.assign(method="the search", rule="", **credited)
        steps = source.steps[list(schema.COMMON_STEPS)]
        steps = steps.assign(evaluations=steps["evaluation"], stage=0, shape="", train_objective=np.nan)
        super().__init__(replace(source, trials=trials, steps=steps), palette)
        self._source = source
        self.kind = self.kind if self.study["compare"] or self.has_ladder else "search"

    @cached_property
    def yardstick(self) -> str:
        """Return what the values measure. The data is unknown, so only studies of one function are set side by side."""
        return repr([self.study["function"], self.study.get("command"), self.metric, self.mode])

    @cached_property
    def searched(self) -> list[str]:
        return schema.searched_columns(self.study, [{key: row[key] for key in self.settings} for row in self.rows])

    def is_log(self, setting: str) -> bool:
        domain = NestedSpace(self.study["space"]).domains().get(setting.removeprefix("config/"))
        return domain.log if isinstance(domain, Range) else plots.spans_decades(self.trials[setting])

    @property
    def main_setting(self) -> str:
        numeric = [key for key in self.searched if self.trials[key].dtype.kind in "if"]
        return "lr" if "lr" in numeric else next(iter(numeric), "trial")

    def described(self, trial: Json) -> str:
        return self.trained_by(trial)

    def trained_by(self, trial: Json) -> str:
        """Name a trial by its rival, or by its first few settings."""
        if self.study["compare"] and trial["arm"]:
            return str(trial["arm"])
        config, shown = NestedSpace(self.study["space"]).point(json.loads(trial["config"])), []
        for column in self.searched[:NAMING_SETTINGS]:
            if (key := column.removeprefix("config/")) in config:
                value = config[key]
                shown.append(f"{key} {number(value, 3) if isinstance(value, float) else as_text(value)}")
        if len(self.searched) > NAMING_SETTINGS:
            shown.append("…")
        return ", ".join(shown)


def _cell(value: object) -> str:
    return number(value, 3) if isinstance(value, float) or value is None else str(value)


def best_trials(view: FunctionView) -> list[Part]:
    complete = [trial for trial in as_rows(view.contenders) if trial["state"] == "complete"]
    rows = [row.trial for row in view.standings if row.value is not None] if view.study["compare"] else complete[:TOP]
    settings, digits = view.searched[:MOST_SETTINGS], enough_digits((row["value"] for row in rows), 5)
    cells = [[str(row["trial"]), *(_cell(row[key]) for key in settings), score(row["value"], digits)] for row in rows]
    title = "The best trial of each rival" if view.study["compare"] else "The best trials"
    header = ["trial", *(key.removeprefix("config/") for key in settings), view.label]
    aside = "`msvr export DIR --trial N` prints a row's settings. Its log and its files are in DIR/trials/N."
    return [Table(title, header, cells, words=1 + len(settings)), Note(aside, "aside")]


def yielded_section(view: FunctionView) -> list[Part]:
    """Draw each number that the function yielded, for the best trials."""
    best = view.complete["trial"][:TOP]
    rows = view.yielded[view.yielded["seed"] == view.study["seed"]]
    runs = {f"trial {trial}": rows[rows["trial"] == trial] for trial in best}
    if not runs or not view.numbers:
        return [Note("No trial is complete.", "aside")]
    colours, figures = dict(zip(runs, plots.COLOURS, strict=False)), []
    drawn = {name: run.iloc[plots.spread(len(run), MOST_POINTS)] for name, run in runs.items()}
    for column in view.numbers[:MOST_FIGURES]:
        traces = [
            plots.line(name, run["evaluation"], run[column], colours[name], mode="lines+markers")
            for name, run in drawn.items()
        ]
        y = plots.axis("", log=plots.spans_decades(value for run in drawn.values() for value in run[column]))
        figures.append(
            Figure(column.removeprefix("yielded/"), plots.plot(traces, plots.axis("evaluations"), y, height=260))
        )
    more = f" steps.parquet has all {len(view.numbers)} numbers." if len(view.numbers) > MOST_FIGURES else ""
    return [Panel({"": figures}, colours, f"The best complete trials.{more}", "small")]

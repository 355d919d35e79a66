"""A study's record, arranged for the page: its trials ranked and grouped, and the scale of its value."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..config.scales import LARGEST, Scale, scale_of
from ..record import credit, schema
from ..record.files import as_rows
from ..record.tables import Record
from . import plots
from .parts import Json, Note

#: A gap can round to zero, which no log axis shows.
SMALLEST_GAP = 1e-16


class View:
    """One study or run, as the sections of the page read it."""

    #: The columns of `steps` that say what a trial has cost.
    costs: tuple[str, ...] = ("samples", "passes", "seconds")
    #: The study trained with our solver, so it has methods, rates, batches and models.
    has_solver = True

    def __init__(self, source: Record, palette: plots.Palette) -> None:
        self.name, self.study, self.summary = str(source.name), source.study, source.summary
        self.steps, self.seeds, self.palette = source.steps, source.seeds, palette
        self.pictures = source.pictures
        if unit := next((key for key in self.costs if self.study["budget"].get(key)), None):
            self.costs = (unit, *(key for key in self.costs if key != unit))  # that in which trials are equal leads
        #: The folder of `msvr train`, shown as a study of one trial.
        self.single = bool(self.study["record"].get("single"))
        #: The folder of a `tune.Tuner` over our trainables, whose search we know nothing of.
        self.experiment = bool(self.study["record"].get("experiment"))
        #: Equal for studies that hold out the same rows. Where those are not known, it stands for the whole data.
        self.scored_on = self.study["record"].get("outcomes_fingerprint") or self.study["record"]["fingerprint"]
        self.metric = self.study["record"]["metric"]
        self.mode = self.study["record"]["mode"]
        #: Times a value, this gives a loss: lower is better.
        self.sign = -1 if self.mode == "max" else 1
        scale = scale_of(self.metric) if self.has_solver else Scale(self.metric)
        self.log, self.label = scale.logarithmic, scale.label
        self.settings = [key for key in source.trials if key not in schema.TRIAL_HEAD | schema.TRIAL_TAIL]
        self._source, self.has_ladder = source, bool(self.study.get("ladder"))
        #: The trials that have ended, best first by what they reached after any warm start. A trial's `group` is its
        #: arm in a comparison, its rung in a ladder, or else its method.
        self.trials = self._ranked(source.trials)
        self.complete = self.trials[self.trials["state"] == "complete"]
        #: The word for what a group is.
        self.kind = "rung" if self.has_ladder else " and ".join((self.study["compare"] or {}).get("by", ["method"]))
        #: The best groups, as many as there are colours.
        self.groups: list[str] = list(self.trials["group"].unique()[: len(plots.COLOURS)])
        self.colours = {group: palette[group] for group in sorted(self.groups)}

    def _ranked(self, trials: pd.DataFrame) -> pd.DataFrame:
        by_arm = self.study["compare"] or self.has_ladder
        group = trials["arm"] if by_arm else trials["method"]
        if not by_arm and "objective" in trials and trials["objective"].nunique() > 1:
            group = trials["objective"] + ", " + group
        keys = {"fate": trials["state"].map(schema.STATES.index), "loss": self.sign * trials["own_value"]}
        return trials.assign(group=group, **keys).sort_values(["fate", "loss", "trial"]).reset_index(drop=True)

    @property
    def contenders(self) -> pd.DataFrame:
        """Return the trials that could win. In a ladder, those are of the full size."""
        return self.trials[self.trials["rung"] == self.study["record"]["full_rung"]] if self.has_ladder else self.trials

    @cached_property
    def broad_search(self) -> "View":
        """Return the view of a ladder's smallest rung, which is an ordinary study. Any other study returns itself."""
        if not self.has_ladder:
            return self
        trials, steps = self._source.trials[self._source.trials["rung"] == 0], self._source.steps
        steps = steps[steps["trial"].isin(trials["trial"])]
        return type(self)(
            replace(self._source, study=self.study | {"ladder": None}, trials=trials, steps=steps), self.palette
        )

    @cached_property
    def yardstick(self) -> str:
        """Return a key for what the values measure. Studies with the same key share a figure and a target."""
        study, data = self.study, self.study["data"] or {}
        made = [data.get(key) for key in ("split_seed", "blocks", "items", "dim")]
        objective = study["objective"] if self.metric == "objective" else None
        given = study["metric"] or {}
        limit = given.get("max_fpr") or next((each.get("max_fpr") for each in study["objective"] or ()), None)
        options = [limit if self.metric == "pauc" else None, given.get("k")]
        return repr([self.metric, options, objective, study["problem"], self.scored_on, made])

    @cached_property
    def rows(self) -> list[Json]:
        return as_rows(self.trials)

    @cached_property
    def winner(self) -> Json | None:
        return next((trial for trial in self.rows if trial["trial"] == self.summary.get("best_trial")), None)

    @cached_property
    def standings(self) -> list[credit.Standing]:
        """Return the best trial of each group that is shown, and the best warm start."""
        every = credit.standings(self.rows, lambda trial: str(trial["group"]), self.mode)
        return [row for row in every if row.warm or row.name in self.groups]

    @cached_property
    def keeps_best(self) -> bool:
        return self.study["search"].get("keep") == "best"

    def earner(self, trial: Json) -> str:
        """Name what trained a trial's kept model, which may be its warm start."""
        return credit.warm_name(trial["earned_by"]) if trial["kept_warm_start"] else self.trained_by(trial)

    def trained_by(self, trial: Json) -> str:
        """Name a trial's group or, since a rung says nothing of the training, its objective and method."""
        names = (trial.get("objective"), trial["method"]) if self.has_ladder else (trial["group"],)
        return ", ".join(filter(None, names))

    def described(self, trial: Json) -> str:
        """Describe the model that a trial keeps, in a few words."""
        if trial["kept_warm_start"]:
            return f"the {trial['earned_by']} model of its warm start"
        return f"{self.trained_by(trial)} under the {trial['rule']} rule"

    @property
    def main_setting(self) -> str:
        """Name the setting that figures show, unless another tells more."""
        return "lr"

    @cached_property
    def search_steps(self) -> pd.DataFrame:
        """Return the evaluations of the search itself, without the reruns on fresh seeds."""
        return self.steps[self.steps["seed"] == self.study["seed"]]

    @cached_property
    def shape_colours(self) -> dict[str, str]:
        """Give a colour to each of the commonest batch shapes, from small to large."""
        common = self.search_steps["shape"].value_counts().index[: len(plots.COLOURS)]
        ordered = sorted(common, key=lambda shape: [int(size) for size in re.findall(r"\d+", shape)])
        return dict(zip(ordered, plots.COLOURS, strict=False))

    def scaled(self, values: Any) -> np.ndarray:
        """Put values on the scale on which they are averaged. Gaps become their logarithms."""
        plain = np.asarray(values, dtype=float)
        return np.log10(np.maximum(plain, SMALLEST_GAP)) if self.log else plain.clip(-LARGEST, LARGEST)

    def unscaled(self, values: Any) -> np.ndarray:
        plain = np.asarray(values, dtype=float)
        return 10 ** np.minimum(plain, 300) if self.log else plain

    def drawn(self, values: Any) -> np.ndarray:
        """Limit values to those that the value axis can show."""
        return self.unscaled(self.scaled(values))

    def value_axis(self, **more: Any) -> Json:
        return plots.axis(self.label, log=self.log, **more)

    def is_log(self, setting: str) -> bool:
        domain = self.study["space"].get(setting.removeprefix("config/"))
        return domain["log"] if isinstance(domain, dict) else plots.spans_decades(self.trials[setting])

    def groups_left_out(self) -> list[Note]:
        every = self.trials["group"].nunique()
        text = f"The figures show the best {len(self.groups)} of {every} {'rungs' if self.has_ladder else 'rivals'}."
        return [Note(text, "aside")] if every > len(self.groups) else []

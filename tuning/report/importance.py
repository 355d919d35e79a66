"""Estimates which settings matter, with Optuna's PED-ANOVA."""

import warnings

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from ..record.credit import acts_in_warm_start
from . import plots
from .parts import Figure
from .view import View

#: A setting is judged if so many trials have it.
FEWEST_TRIALS = 12
MOST_TRIALS = 1000
#: The top trials are a quarter of all, up to this many; a tenth of a small study would be mostly noise.
ENOUGH_TOP = 50
#: A number with so few values is a choice. As a range, its density would be all spikes.
MOST_CHOICES = 6


def _distribution(view: View, key: str, values: pd.Series) -> BaseDistribution:
    if values.dtype.kind in "if" and values.nunique() > MOST_CHOICES:
        low = float(values.min())
        return FloatDistribution(low, float(values.max()), log=low > 0 and view.is_log(key))
    return CategoricalDistribution(values.unique().tolist())


def _judged(view: View) -> pd.DataFrame:
    """Return the trials to judge, best first. One that was pruned in its warm start has only the settings of that."""
    trials = view.trials[view.trials["state"] != "failed"]
    began = trials["own_value"].notna() | trials["value"].isna()
    idle = [key for key in ("method", "rule", *view.settings) if not acts_in_warm_start(key)]
    loss = trials["loss"].fillna(view.sign * trials["value"])
    trials = trials.assign(loss=loss, **{key: trials[key].where(began) for key in idle})
    return trials.sort_values(["fate", "loss", "trial"]).iloc[plots.spread(len(trials), MOST_TRIALS)]


def importances(view: View) -> dict[str, float]:
    """Return each setting's share of importance, largest first. With too few trials the result is empty.

    PED-ANOVA asks only which trials are the top ones. So it is given ranks, and pruned and diverged trials count too.
    """
    trials = _judged(view)
    columns = {key: trials[key].dropna() for key in ("method", "rule", *view.settings)}
    varied = {key: values for key, values in columns.items() if len(values) >= FEWEST_TRIALS and values.nunique() > 1}
    space = {key: _distribution(view, key, values) for key, values in varied.items()}
    top = min(len(trials) // 4, max(ENOUGH_TOP, len(trials) // 10), (trials["state"] == "complete").sum())
    if top < 2 or not space:
        return {}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    for rank, row in enumerate(trials[list(space)].to_dict("records")):
        params = {key: value for key, value in row.items() if pd.notna(value)}
        study.add_trial(optuna.create_trial(params=params, distributions={k: space[k] for k in params}, value=rank))
    with warnings.catch_warnings(action="ignore"):  # about settings that a single trial has or lacks
        evaluator = PedAnovaImportanceEvaluator(target_quantile=(top - 0.5) / len(trials))
        return get_param_importances(study, evaluator=evaluator)


def importance_figure(view: View, shares: dict[str, float], height: int) -> Figure:
    trials = _judged(view)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": plots.numbers(shares.values()),
        "y": list(range(len(shares))),
        "marker": {"color": plots.ACCENT},
        "width": 0.62,
        "text": [f"{share:.0%}, from {trials[key].count():,} of {len(trials):,}" for key, share in shares.items()],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    x = plots.axis("share of importance", tickformat=".0%", range=[0, 1.7 * max(shares.values())])
    return Figure("What sets the top trials apart", plots.plot([bars], x, plots.rows_axis(list(shares)), height=height))

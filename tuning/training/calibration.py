"""Turns a model's raw outputs into probabilities. What is fitted here is plain JSON, and is kept in model.json."""

from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_expit, log_softmax

#: A baseline hazard with more steps is kept at so many of them.
MOST_TIMES = 5000


def fit_labels(scores: np.ndarray, y: np.ndarray, labelled: np.ndarray | None, *, exclusive: bool) -> dict[str, Any]:
    """Fit a logistic curve for each task to (rows, tasks) validation outputs, which is Platt's scaling."""
    rows = np.ones_like(y) if labelled is None else labelled
    curves = [_curve(scores[own, task].astype(float), y[own, task]) for task, own in enumerate(rows.T)]
    return {
        "slopes": [slope for slope, _ in curves],
        "offsets": [offset for _, offset in curves],
        "exclusive": exclusive,
    }


def _curve(h: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the slope and the offset of the logistic curve that best maps outputs `h` to labels `y`.

    The targets stand a little off 0 and 1, so that a task which is separated perfectly gets a finite slope.
    """
    if not len(y):
        return 0.0, 0.0
    targets = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))
    centre, spread = h.mean(), h.std() or 1.0
    x = np.stack([(h - centre) / spread, np.ones_like(h)])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = line @ x
        return float(np.mean(np.logaddexp(0, z) - targets * z)), x @ (expit(z) - targets) / len(z)

    slope, offset = minimize(loss, np.zeros(2), jac=True, bounds=[(0, None), (None, None)], tol=1e-12).x
    return float(slope / spread), float(offset - slope * centre / spread)


def fit_softmax(scores: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Fit the temperature of a softmax to (rows, classes) validation log-odds. No row's likeliest class changes."""
    log_chances = log_expit(scores.astype(float))
    targets = (y * len(y) + 1 / y.shape[1]) / (len(y) + 1)  # a little off 0 and 1, as in `_curve`

    def loss(log_temperature: float) -> float:
        return float(-(targets * log_softmax(log_chances / np.exp(log_temperature), axis=1)).sum())

    return {"temperature": float(np.exp(minimize_scalar(loss, bounds=(-5, 5)).x))}


def probabilities(scores: np.ndarray, fitted: dict[str, Any]) -> np.ndarray:
    """Turn (rows, tasks) outputs into probabilities. Where a row has exactly one class, they add up to 1."""
    if "temperature" in fitted:
        return np.asarray(np.exp(log_softmax(log_expit(scores.astype(float)) / fitted["temperature"], axis=1)))
    log_chances = -np.logaddexp(0, -(scores * np.array(fitted["slopes"]) + fitted["offsets"]))
    if fitted["exclusive"]:
        log_chances -= np.logaddexp.reduce(log_chances, axis=1, keepdims=True)
    return np.asarray(np.exp(log_chances))


def fit_survival(risk: np.ndarray, time: np.ndarray, event: np.ndarray) -> dict[str, Any]:
    """Fit Breslow's baseline hazard to the training rows, as its log cumulative value at each time of an event."""
    order = np.argsort(time)
    at_risk = np.logaddexp.accumulate(risk[order][::-1].astype(float))[::-1]
    times, events = np.unique(time[event], return_counts=True)
    hazards = np.logaddexp.accumulate(np.log(events) - at_risk[np.searchsorted(time[order], times)])
    kept = np.unique(np.linspace(0, len(times) - 1, MOST_TIMES).round().astype(int))
    return {"times": times[kept].tolist(), "log_hazards": hazards[kept].tolist(), "last_time": float(time.max())}


def survival(risk: np.ndarray, fitted: dict[str, Any], times: list[float]) -> np.ndarray:
    """Return the (rows, times) chances of no event up to and including each time, from (rows, 1) outputs."""
    log_hazard = np.r_[-np.inf, fitted["log_hazards"]][np.searchsorted(fitted["times"], times, side="right")]
    return np.asarray(np.exp(-np.exp(np.minimum(risk + log_hazard, 700))))

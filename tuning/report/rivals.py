"""Several studies against each other: which is better, how sure that is, and where their settings differ."""

import json
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

from msvr.algorithms.scoring import METRICS

from ..config.differences import Difference, Effect, flattened
from ..config.differences import differences as config_differences
from ..record import statistics
from ..record.statistics import FEWEST_TRIALS, LEVEL, Variance
from ..wording.edits import as_text
from .parts import Json, Note, Part, Table, count, number
from .view import View

MOST_KEYS = 30


def _score(view: View) -> float | None:
    """Return the test score, unless the trials were judged by something else."""
    value: float | None = view.summary.get("test" if view.summary.get("test_metric") == view.metric else "val")
    return None if value is None else float(view.scaled(value))


def _variances(view: View) -> list[Variance] | None:
    """Return the variances from the search and the test rows, or None if the study is too small to show the first."""
    trials = view.contenders[view.contenders["state"] != "failed"]
    complete, pruned = (view.scaled(trials["value"][trials["state"] == state]) for state in ("complete", "pruned"))
    search = statistics.search_variance(complete.tolist(), pruned.tolist(), view.mode)
    if search is None or len(trials) < FEWEST_TRIALS:
        return None
    ends = view.summary.get("test_interval") if view.summary.get("test_metric") == view.metric else None
    spread = (ends[1] - ends[0]) / (2 * NormalDist().inv_cdf((1 + LEVEL) / 2)) if ends else 0
    return [search, Variance(spread**2, statistics.ROW_FREEDOM)]


def _config_differences(first: Json, second: Json) -> list[Difference]:
    return config_differences(json.loads(first["config"]), json.loads(second["config"]), Effect.MEANING)


def _against(leader: View, other: View, gap: float) -> str:
    def said(difference: float) -> str:
        return f"a factor of {number(10 ** min(difference, 300), 3)}" if leader.log else number(difference, 2)

    if leader.winner and other.winner and not _config_differences(leader.winner, other.winner):
        apart = (
            f"So their gap, {said(gap)}, only shows how much a repeat can vary." if gap else "They have the same score."
        )
        return f"{leader.name} and {other.name} trained the same config on the same rows. {apart}"
    if not gap:
        return f"{leader.name} and {other.name} are level."
    ahead = f"ahead of {other.name} by {said(gap)}"
    if not (ours := _variances(leader)) or not (theirs := _variances(other)):
        return f"{leader.name} is {ahead}, which may be luck: to tell takes {FEWEST_TRIALS} trials in each study."
    half = statistics.half_width([*ours, *theirs])
    widest = 1 if leader.metric in METRICS else math.inf
    ends = " to ".join(
        said(end).removeprefix("a factor of ") for end in (max(gap - half, -widest), min(gap + half, widest))
    )
    if gap > half:
        return f"{leader.name} is better: it is {ahead} ({LEVEL:.0%} interval {ends})."
    return f"{leader.name} is {ahead}, which may be luck ({LEVEL:.0%} interval {ends})."


def which_is_better(views: list[View]) -> list[Part]:
    """Among studies whose values measure the same thing, set the leader against each of the others."""
    scores = {view: score for view in views if (score := _score(view)) is not None}
    notes: list[Part] = []
    for yardstick in dict.fromkeys(view.yardstick for view in scores):
        alike = sorted((view for view in scores if view.yardstick == yardstick), key=lambda v: v.sign * scores[v])
        notes += [Note(_against(alike[0], other, abs(scores[alike[0]] - scores[other]))) for other in alike[1:]]
    if not notes:
        return [Note("None is named the better: no two have a final score by one metric on the same rows.", "aside")]
    how = (
        "These compare the kept models, on the test rows if there are any. An interval allows for those rows, the seed "
        "and each search. `msvr compare` is sharper, since it pairs rows and seeds."
    )
    return [*notes, Note(how, "aside")]


def _differences(title: str, contents: Mapping[str, Mapping[str, Any]]) -> list[Part]:
    flats = [{key: as_text(value) for key, value in flattened(content)} for content in contents.values()]
    keys = dict.fromkeys(key for flat in flats for key in flat)
    rows = [[key, *cells] for key in keys if len(set(cells := [flat.get(key, "–") for flat in flats])) > 1]
    if not rows:
        return [Note(f"{title} are the same.", "aside")] if len(flats) > 1 else []
    more = f", and in {count(len(rows) - MOST_KEYS, 'more key')}" if len(rows) > MOST_KEYS else ""
    return [Table(f"{title} differ in these{more}", ["", *contents], rows[:MOST_KEYS], words=1 + len(flats))]


def differences(views: list[View]) -> list[Part]:
    studies = {view.name: view.study | {"record": None} for view in views if not view.single}
    configs = {
        view.name: json.loads(view.winner["config"]) | {"format": None} for view in views if view.winner is not None
    }
    return [*_differences("The studies", studies), *_differences("The kept configs", configs)]

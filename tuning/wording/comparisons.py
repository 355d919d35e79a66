"""A verdict on fresh seeds, as a table and in words. The terminal, the report and `msvr export` all ask here."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..config.scales import enough_digits
from ..record.credit import warm_name

Json = Mapping[str, Any]
#: A mean, and the ends of its interval. Each is None where there were too few seeds.
Span = tuple[float | None, float | None, float | None]


class RivalRow(NamedTuple):
    """A rival's results, in the metric's own units."""

    name: str
    score: Span
    #: The leader's score minus this one's or, on a logarithmic scale, divided by it. None for the leader.
    difference: Span | None
    seeds: int
    standing: str


def is_ratio(verdict: Json) -> bool:
    """Tell whether scores were judged as logarithms, so that means are geometric and differences are ratios."""
    return bool(verdict["scale"] == "log10")


def unscaled(verdict: Json, value: float | None) -> float | None:
    """Turn a number of the verdict into the metric's own units."""
    if value is None or math.isnan(value):
        return None
    return 10 ** min(value, 300) if is_ratio(verdict) else value


def rows(verdict: Json) -> list[RivalRow]:
    def span(found: Json) -> Span:
        mean, low, high = (unscaled(verdict, found[key]) for key in ("mean", "low", "high"))
        return mean, low, high

    table = []
    for arm in verdict["arms"]:
        leads = arm["name"] == verdict["leader"]
        if not arm["n"]:
            standing = "no score"
        elif leads:
            standing = "leads"
        else:
            standing = "clearly behind" if arm["clearly_behind"] else "not clearly behind"
        table.append(RivalRow(arm["name"], span(arm), None if leads else span(arm["difference"]), arm["n"], standing))
    return table


def score_name(verdict: Json, metric: str, *, has_solver: bool) -> str:
    if verdict["column"] == "test":
        return f"test {metric}"
    return f"validation {metric}" if has_solver and metric not in ("gap", "objective") else metric


def _written(span: Span | None, digits: int) -> str:
    if span is None or span[0] is None:
        return ""
    mean, low, high = (None if value is None else f"{value:#.{digits}g}".rstrip(".") for value in span)
    return f"{mean} ({low} to {high})" if low and high else str(mean)


def table(verdict: Json, score: str) -> tuple[str, list[str], list[list[str]]]:
    """Return the title, the header and the cells of the table that a paper would report."""
    found = rows(verdict)
    digits = enough_digits((row.score[0] for row in found), 4)
    title = f"Means over {len(verdict['seeds'])} fresh seeds, with {verdict['level']:.0%} intervals"
    header = ["", "verdict", score, "leader ÷ this" if is_ratio(verdict) else "leader − this", "seeds"]
    cells = [[r.name, r.standing, _written(r.score, digits), _written(r.difference, 2), str(r.seeds)] for r in found]
    return f"{title}; differences are paired by seed", header, cells


def headline(verdict: Json) -> str:
    return f"{verdict['winner']} wins" if verdict["winner"] else "No clear winner"


def _is_behind_on_seeds(arm: Json) -> bool:
    return (arm["difference"]["low"] or 0) * (arm["difference"]["high"] or 0) > 0


def finding(verdict: Json) -> str:
    """Say in a sentence who leads, and why that does or does not make a winner."""
    leader, rivals, seeds = verdict["leader"], verdict["arms"][1:], f"{len(verdict['seeds'])} fresh seeds"
    if not verdict["arms"][0]["n"]:
        return f"No rerun on the {seeds} gave a score."
    failing = [arm["name"] for arm in rivals if arm["n"] < verdict["arms"][0]["n"] and not arm["clearly_behind"]]
    if failing:
        return f"On {seeds}, {leader} ranks above {', '.join(failing)} only because more of its reruns gave a score."
    if close := [arm for arm in rivals if not arm["clearly_behind"]]:
        names = ", ".join(arm["name"] for arm in close)
        if all(_is_behind_on_seeds(arm) for arm in close):
            return (
                f"On {seeds}, {leader} is ahead of {names}, but the luck of the tuning or of the test rows could "
                "explain that; more trials or rows may separate them."
            )
        return f"On {seeds}, {leader} leads, but not clearly ahead of {names}; more seeds or trials may separate them."
    if verdict.get("lacking"):
        return f"On {seeds}, {leader} leads, but {'; and '.join(verdict['lacking'])}."
    return f"On {seeds}, {leader} is clearly ahead of every rival." if rivals else f"It was rerun on {seeds}."


def _about(verdict: Json, key: str) -> str | None:
    """Write the largest standard deviation that a source of variance gives any difference."""
    spreads = [arm[key] for arm in verdict["arms"] if arm.get(key) is not None]
    if not spreads:
        return None
    return f"a factor of {unscaled(verdict, max(spreads)):.3g}" if is_ratio(verdict) else f"±{max(spreads):.2g}"


def beyond_the_seeds(verdict: Json, *, comparing: bool) -> list[str]:
    """Say how much the tuning and the test rows could matter, which the intervals leave out."""
    sentences = []
    if tuning := _about(verdict, "tuning"):
        sentences.append(f"Tuning the rivals again could move a difference by about {tuning}.")
    elif comparing and sum(arm["n"] > 0 for arm in verdict["arms"]) > 1:
        sentences.append("How much the tuning matters is not known, since no rival has a second trial with a score.")
    if same := ", ".join(arm["name"] for arm in verdict["arms"] if arm.get("behind_at_same_settings")):
        sentences.append(f"At settings that both tried, the leader was also ahead of {same}.")
    if by_rows := _about(verdict, "rows"):
        sentences.append(f"Other test rows could move a difference by about {by_rows}.")
    if tuning or by_rows:
        sentences.append("The intervals cover only the seeds, but the verdict allows for this too.")
    return sentences


def doubts(verdict: Json) -> list[str]:
    """Return a sentence for each way in which the means may mislead."""
    sentences = [
        f"On {warm['seeds']} of {arm['n']} seeds, the score of {arm['name']} was earned by its "
        f"{warm_name(warm['objective'])}."
        for arm in verdict["arms"]
        if (warm := arm.get("warm_starts"))
    ]
    if any(arm["n"] < len(verdict["seeds"]) for arm in verdict["arms"]):
        sentences.append(
            "Some reruns diverged or failed. The means leave them out, so a rival with more of them ranks lower."
        )
    return sentences

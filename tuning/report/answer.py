"""The top of the page: who won, how sure that is, and with which config."""

import json
from typing import NamedTuple

from ..config import config_file
from ..config.scales import enough_digits, scale_of
from ..storage import record
from . import plots
from .parts import Figure, Json, Note, Panel, Part, Table, count, duration, number, score
from .view import View

_RATES = {"lr": "lr", "alpha": "alpha", "beta": "beta", "blocks_per_step": "B1", "samples_per_block": "B2"}
MOST_TASKS = 5
_UNFINISHED = {
    "running": "The study was still running when this page was made; `msvr report` brings it up to date.",
    "interrupted": "The study was interrupted; the same command resumes it.",
    "out of time": "The study ran out of time; the same command resumes it.",
}


class Answer(NamedTuple):
    headline: str
    status: str
    notes: list[Note]
    #: Each is a figure and what it is.
    tiles: list[tuple[str, str]]
    #: Each is a title and a run config.
    configs: list[tuple[str, str]]
    parts: list[Part]


def answer(view: View) -> Answer:
    summary, winner = view.summary, view.winner
    status = summary.get("status", "running")
    verdict = summary.get("comparison") or summary.get("confirmation")
    headline, sentence = _claim(view, verdict, status)
    notes = [Note(sentence)] + ([Note(_UNFINISHED[status], "warning")] if status in _UNFINISHED else [])
    if baseline := summary.get("baseline"):
        notes.insert(0, Note(baseline["sentence"]))
    notes += [Note(f"Warning: {warning}.", "warning") for warning in summary.get("warnings", [])]
    tiles = [(f"{len(view.trials):,}", "trials ended"), (duration(summary.get("seconds", 0)), "wall time")]
    tiles = tiles[view.single :]
    if winner is None:
        return Answer(headline, status, notes, tiles, [], [])
    whose = f", trial {winner['trial']}" if verdict else ""
    scored = "" if summary["test"] is not None else ", scored at the end"
    tiles.insert(0, (score(summary["val"]), f"{view.label}{whose}"))
    if scale_of(summary["test_metric"]).held_out:
        if ends := summary.get("test_interval"):
            scored = f"; 95% interval {score(ends[0], 4)} to {score(ends[1], 4)}"
        tiles.insert(0, (score(summary["test"]), f"test {summary['test_metric']}{whose}{scored}"))
    parts = _reruns(view, verdict) if verdict else []
    parts += [] if view.single else [*_best_of_each(view), *view.groups_left_out()]
    return Answer(headline, status, notes, tiles, _configs(view, verdict), [*parts, *_tasks(view)])


def _configs(view: View, verdict: Json | None) -> list[tuple[str, str]]:
    """The kept trial's and, if another leads on the test split, that one's too."""
    kept = view.summary["best_trial"]
    titles = {kept: "The run's config, as in `run.yaml`" if view.single else "The kept config, as in `best.yaml`"}
    if verdict and verdict["arms"][0]["trial"] not in (kept, None):
        titles[verdict["arms"][0]["trial"]] = "The config of the leader on the test split"
    trials = view.trials.set_index("trial")
    return [
        (
            title if view.single else f"{title}: trial {trial} ({trials['group'][trial]})",
            config_file.dump(json.loads(trials["config"][trial])),
        )
        for trial, title in titles.items()
    ]


def _tasks(view: View) -> list[Part]:
    tasks = view.summary.get("tasks") or {}
    ranked = sorted((value, name) for name, value in tasks.items() if value is not None)
    if len(tasks) < 2:
        return []
    which = f"The weakest {MOST_TASKS} of {len(tasks):,} tasks" if len(ranked) > MOST_TASKS else "The tasks"
    rows = [[name, score(value, 4)] for value, name in ranked[:MOST_TASKS]]
    return [Table(f"{which}; summary.json has them all", ["task", f"test {view.summary['test_metric']}"], rows)]


def _claim(view: View, verdict: Json | None, status: str) -> tuple[str, str]:
    if (winner := view.winner) is None:
        states = view.trials["state"].value_counts()
        fates = ", ".join(f"{states[state]:,} {state}" for state in record.STATES if state in states)
        advice = " Lower the range of lr." if "diverged" in states else ""
        return (
            "No trial is complete" + ("" if status == "finished" else " yet"),
            f"Of those that ended: {fates}.{advice}" if fates else "No trial has ended.",
        )
    if view.single:
        return f"One run: {winner['group']} under the {winner['rule']} rule", "`msvr predict` scores rows with it."
    best = f"trial {winner['trial']}, {winner['group']} under the {winner['rule']} rule"
    if verdict is None:
        sequel = (
            "The verdict comes when every rerun on a fresh seed has ended."
            if view.study["compare"]
            else "It does not show which method is better: `msvr compare` answers that."
        )
        return (
            f"{'Winner' if status == 'finished' else 'Best so far'}: {best}",
            f"The best trial of a search is a lucky one, so its {view.label} flatters it. {sequel}",
        )
    leader, rivals = verdict["leader"], verdict["arms"][1:]
    close = ", ".join(arm["name"] for arm in rivals if not arm["clearly_behind"])
    seeds = count(len(verdict["seeds"]), "fresh seed")
    finding = (
        f"On {seeds}, {leader} leads, but not clearly ahead of {close}; more seeds may separate them."
        if close
        else f"On {seeds}, {leader} is clearly ahead of every rival."
        if rivals
        else f"It was rerun on {seeds}."
    )
    if view.study["compare"]:
        kept = f"The model kept is that of trial {winner['trial']} ({winner['group']}), the best by {view.label}."
        return f"{leader} wins" if verdict["winner"] else "No clear winner", f"{finding} {kept}"
    doubt = "" if verdict["winner"] else "Among the top trials there is no clear winner. "
    return (
        f"{'Winner' if verdict['winner'] else 'Kept'}: {best}",
        f"{doubt}{finding} Which method is better is a question for `msvr compare`.",
    )


def _reruns(view: View, verdict: Json) -> list[Part]:
    """Gaps are judged as logarithms, so their means are geometric and their differences are ratios."""

    def ends(interval: Json) -> list[float]:
        return list(view.unscaled([interval[key] for key in ("mean", "low", "high")]))

    def span(interval: Json, digits: int) -> str:
        mean, low, high = (score(value, digits) for value in ends(interval))
        return f"{mean} ({low} to {high})" if interval["n"] > 1 else mean

    arms, traces, rows = verdict["arms"], [], []
    digits = enough_digits((ends(arm)[0] for arm in arms), 4)
    for place, arm in enumerate(arms):
        name, (mean, low, high) = arm["name"], ends(arm)
        colour = view.colours.get(name, plots.ACCENT)
        seeds = view.seeds[view.seeds["trial"] == arm["trial"]]
        values, texts = view.drawn(seeds[verdict["column"]]), [f"seed {seed}" for seed in seeds["seed"]]
        traces += [
            plots.dots(name, values, [place + 0.25] * len(values), colour, texts, size=5, opacity=0.45),
            plots.line(name, [low, high], [place, place], colour, hoverinfo="skip"),
            plots.dots(name, [mean], [place], colour, [f"{name}: {span(arm, 5)}"], size=11),
        ]
        standing = "behind" if arm["clearly_behind"] else "too close"
        gap = span(arm["difference"], 2) if place else ""
        rows.append([name, standing if place else "leads", span(arm, digits), gap, str(arm["n"])])
    what = f"test {view.metric}" if verdict["column"] == "test" else view.label
    x, y = plots.axis(what, log=view.log), plots.rows_axis([arm["name"] for arm in arms])
    level = f"{verdict['level']:.0%} interval"
    figure = Figure(
        f"On fresh seeds: mean, {level} and each seed", plots.plot(traces, x, y, height=plots.rows_height(len(arms)))
    )
    difference = "leader ÷ this" if view.log else "leader − this"
    header = ["", "verdict", f"{what} ({level})", difference, "seeds"]
    parts: list[Part] = [Panel({"": [figure]}), Table("", header, rows, words=2)]
    covered = "the seeds and of the test rows" if verdict.get("over_rows") else "the seeds, and not that of the rows"
    parts.append(Note(f"The intervals cover the luck of {covered}.", "aside"))
    if any(arm["n"] < len(verdict["seeds"]) for arm in arms):
        lost = "Some reruns diverged or failed. The means leave them out, so a rival with more of them ranks lower."
        parts.append(Note(lost, "warning"))
    return parts


def _best_of_each(view: View) -> list[Part]:
    rows, digits = [], enough_digits(view.trials.groupby("group")["value"].first(), 5)
    for group in view.groups:
        trials = view.trials[view.trials["group"] == group]
        best = trials.iloc[0].to_dict()
        value = score(best["value"], digits) if best["state"] == "complete" else best["state"]
        ran = best | record.rates_that_ran(best, view.search_steps)
        rows.append(
            [
                group,
                best["rule"],
                value,
                str(best["trial"]),
                *(number(ran.get(key), 3) for key in _RATES),
                f"{len(trials):,}",
            ]
        )
    header = [view.kind, "rule", view.label, "trial", *_RATES.values(), "trials"]
    key = (
        "The rates are those at which the trial began. A step draws B1 blocks, such as tasks or positive rows, and B2 "
        "rows for them. `msvr export DIR` prints the kept config, and `--method NAME` that of another row."
    )
    return [Table(f"The best trial of each {view.kind} in the search", header, rows, words=2), Note(key, "aside")]

"""The top of the page: who won, how sure that is, and with which config."""

import json
import math
from base64 import b64encode
from typing import NamedTuple

from ..config import config_file
from ..config.scales import enough_digits, scale_of
from ..record import schema
from ..record.tables import rates_that_ran
from ..wording import comparisons, ladders, schedules, scores
from . import plots
from .function import FunctionView, best_trials
from .parts import Figure, Image, Json, Note, Panel, Part, Table, duration, number, score
from .view import View

_RATES = {"lr": "lr", "alpha": "alpha", "beta": "beta", "blocks_per_step": "blocks", "samples_per_block": "rows"}
MOST_TASKS = 5
_UNFINISHED = {
    "running": "The study was still running when this page was made; `msvr report` brings it up to date.",
    "interrupted": "The study was interrupted; the same command resumes it.",
    "stopped": "The study was stopped; the same command resumes it.",
    "out of time": "The study ran out of time; the same command resumes it.",
}


class Answer(NamedTuple):
    headline: str
    status: str
    notes: list[Note]
    #: Each is a figure and what it is.
    tiles: list[tuple[str, str]]
    #: All that may qualify those figures. It stands directly below them.
    caveats: list[Note]
    #: Each is a title and a run config.
    configs: list[tuple[str, str]]
    parts: list[Part]


def answer(view: View) -> Answer:
    summary, winner = view.summary, view.winner
    status = summary.get("status", "running")
    verdict = summary.get("comparison") or summary.get("confirmation")
    headline, sentence = _claim(view, verdict, status)
    notes = [Note(sentence)]
    if ladder := summary.get("ladder"):
        notes.append(Note(ladders.forecast_sentence(ladder, view.metric)))
    if baseline := summary.get("baseline"):
        notes.insert(0, Note(baseline["sentence"]))
    elif winner and winner["kept_warm_start"]:
        notes.insert(0, Note(f"The kept model was trained {scores.trained_with(winner)}."))
    if winner and view.has_solver:
        notes.append(Note(f"The kept model's schedule is {schedules.sentence(winner, view.search_steps)}."))
    if reason := summary.get("no_verdict"):
        notes.append(Note(f"No verdict: {reason}."))
    tiles = [(duration(summary.get("seconds", 0)), "wall time")]
    if not view.single:
        tiles.insert(0, (f"{len(view.trials):,}", "trials ended"))
    if ladder:
        tiles.append((f"{ladder['cost']:.2f}", "full runs spent"))
    if winner is None:
        forecast = ladder["forecast"].get("config") if ladder else None
        configs = [("The forecast config, as in `best.yaml`", config_file.dump(forecast))] if forecast else []
        return Answer(headline, status, notes, tiles, _caveats(view, status), configs, [])
    whose = f", trial {winner['trial']}" if verdict else ""
    tiles.insert(0, (score(summary["val"]), f"{view.label}{whose}"))
    if "test_metric" in summary and scale_of(summary["test_metric"]).held_out:
        scored = "" if summary["test"] is not None else ", scored at the end"
        if ends := summary.get("test_interval"):
            scored = f"; 95% interval {score(ends[0], 4)} to {score(ends[1], 4)}"
        tiles.insert(0, (score(summary["test"]), f"test {summary['test_metric']}{whose}{scored}"))
    parts = _reruns(view, verdict) if verdict else []
    if isinstance(view, FunctionView):
        parts += best_trials(view)
    elif not view.single:
        parts += _best_of_each(view.broad_search, view.has_ladder)
    parts += view.groups_left_out()
    parts += [Image(title, b64encode(png).decode()) for title, png in view.pictures]
    return Answer(
        headline, status, notes, tiles, _caveats(view, status), _configs(view, verdict), [*parts, *_tasks(view)]
    )


def _caveats(view: View, status: str) -> list[Note]:
    sentences = [_UNFINISHED[status]] if status in _UNFINISHED else []
    sentences += [f"Note: {text}." for text in view.summary.get("notes", ())]
    sentences += [f"Warning: {text}." for text in view.summary.get("warnings", ())]
    if collapse := scores.collapse_sentence(view.rows, view.summary):
        sentences.append(f"{collapse}.")
    return [Note(sentence, "warning") for sentence in sentences]


def _configs(view: View, verdict: Json | None) -> list[tuple[str, str]]:
    """Return the kept trial's config and, if another trial leads on the test split, that one's too."""
    kept = view.summary["best_trial"]
    titles = {kept: "The run's config, as in `run.yaml`" if view.single else "The kept config, as in `best.yaml`"}
    if view.experiment:
        titles = {kept: "The best config, as `msvr export` prints it"}
    if verdict and verdict["arms"][0]["trial"] not in (kept, None):
        titles[verdict["arms"][0]["trial"]] = "The config of the leader on the test split"
    trials = {trial["trial"]: trial for trial in view.rows}
    return [
        (
            title if view.single else f"{title}: trial {trial} ({_trained(view, trials[trial])})",
            config_file.dump(json.loads(trials[trial]["config"])),
        )
        for trial, title in titles.items()
    ]


def _trained(view: View, trial: Json) -> str:
    warm = f"; the model is that of its {view.earner(trial)}" if trial["kept_warm_start"] else ""
    return f"{view.trained_by(trial)}{warm}"


def _tasks(view: View) -> list[Part]:
    tasks = view.summary.get("tasks") or {}
    ranked = sorted((value, name) for name, value in tasks.items() if value is not None)
    if len(tasks) < 2:
        return []
    shown = ranked if len(ranked) <= MOST_TASKS else [task for task in ranked if task[0] < 1][:MOST_TASKS]
    if not shown:
        return (
            [Note(f"All {len(ranked):,} tasks that have a test score have a perfect one.", "aside")] if ranked else []
        )
    which = "The tasks" if shown is ranked else f"The weakest {len(shown)} of {len(tasks):,} tasks"
    which += ", and the rest are perfect" if shown is not ranked and len(shown) < MOST_TASKS else ""
    rows = [[name, score(value, 4)] for value, name in shown]
    return [Table(f"{which}; summary.json has them all", ["task", f"test {view.summary['test_metric']}"], rows)]


def _claim(view: View, verdict: Json | None, status: str) -> tuple[str, str]:
    """Return the headline, and the sentence below it."""
    yet = "" if status == "finished" else " yet"
    if view.winner is None and view.has_ladder and len(view.complete):
        if view.study["budget"].get("forecast_only"):
            return "A forecast for the full size", "The study has tuned stand-ins, and leaves the full run to you."
        return f"No run of the full size is complete{yet}", "The stand-ins are below."
    if (winner := view.winner) is None:
        states = view.trials["state"].value_counts()
        fates = ", ".join(f"{states[state]:,} {state}" for state in schema.STATES if state in states)
        advice = " Lower the range of lr." if "diverged" in states else ""
        return (
            f"No trial is complete{yet}",
            f"Of those that ended: {fates}.{advice}" if fates else "No trial has ended.",
        )
    model, rival = view.described(winner), "method" if view.has_solver else "choice"
    if view.single:
        return f"One run: {model}", "`msvr predict` scores rows with it."
    best = f"trial {winner['trial']}, {model}"
    if verdict is None:
        if view.study["compare"]:
            sequel = "The verdict comes when every rerun on a fresh seed has ended."
        elif view.experiment:
            sequel = "`msvr train` on its config repeats it, and gives its test score."
        elif view.has_ladder:
            sequel = "Only runs of the full size can win."
        else:
            sequel = f"It does not show which {rival} is better: `msvr compare` answers that."
        return (
            f"{'Winner' if status == 'finished' else 'Best so far'}: {best}",
            f"The best trial of a search is a lucky one, so its {view.label} flatters it. {sequel}",
        )
    finding = comparisons.finding(verdict)
    if view.study["compare"]:
        what = "model" if view.has_solver else "config"
        kept = f"The {what} kept is that of trial {winner['trial']} ({view.earner(winner)}), the best by {view.label}."
        return comparisons.headline(verdict), f"{finding} {kept}"
    doubt = "" if verdict["winner"] else "Among the top trials there is no clear winner. "
    return (
        f"{'Winner' if verdict['winner'] else 'Kept'}: {best}",
        f"{doubt}{finding} Which {rival} is better is a question for `msvr compare`.",
    )


def _reruns(view: View, verdict: Json) -> list[Part]:
    """Show the table over fresh seeds, what its intervals leave out, and every seed's score."""
    what, rows = comparisons.score_name(verdict, view.metric, has_solver=view.has_solver), comparisons.rows(verdict)
    title, header, cells = comparisons.table(verdict, what)
    traces = []
    for place, (row, arm) in enumerate(zip(rows, verdict["arms"], strict=True)):
        mean, low, high = (math.nan if value is None else value for value in row.score)
        colour = view.colours.get(row.name, plots.ACCENT)
        seeds = view.seeds[view.seeds["trial"] == arm["trial"]]
        values, texts = view.drawn(seeds[verdict["column"]]), [f"seed {seed}" for seed in seeds["seed"]]
        traces += [
            plots.dots(row.name, values, [place + 0.25] * len(values), colour, texts, size=5, opacity=0.45),
            plots.line(row.name, [low, high], [place, place], colour, hoverinfo="skip"),
            plots.dots(row.name, [mean], [place], colour, [f"{row.name}: {cells[place][2]}"], size=11),
        ]
    x, y = plots.axis(what, log=view.log), plots.rows_axis([row.name for row in rows])
    figure = Figure(
        "Each seed, and the mean with its interval", plots.plot(traces, x, y, height=plots.rows_height(len(rows)))
    )
    parts: list[Part] = [Table(title, header, cells, words=2)]
    if beyond := comparisons.beyond_the_seeds(verdict, comparing=bool(view.study["compare"])):
        parts.append(Note(" ".join(beyond)))
    return [*parts, *(Note(doubt, "warning") for doubt in comparisons.doubts(verdict)), Panel({"": [figure]})]


def _best_of_each(view: View, is_rung: bool) -> list[Part]:
    rows, digits = [], enough_digits([1, *(row.value for row in view.standings)], 5)
    sizes = view.trials["group"].value_counts()
    for row in view.standings:
        ran = row.shown | rates_that_ran(row.shown)
        value = str(scores.fate(row)) if row.value is None else score(row.value, digits)
        rates = (number(ran.get(key), 3) for key in _RATES)
        trials = "–" if row.warm else f"{sizes[row.name]:,}"  # a warm start is a part of a trial in another row
        rows.append([row.name, str(ran.get("rule", "–")), value, str(ran["trial"]), *rates, trials])
    header = [view.kind, "rule", view.label, "trial", *_RATES.values(), "trials run"]
    remarks = list(filter(None, map(scores.remark, view.standings)))
    remarks = [*scores.explained(row.name for row in view.standings), *remarks]
    key = (
        "A trial began with this step size (lr) and these momenta. A step draws so many blocks, such as tasks or "
        "positive rows, and so many rows for them. `msvr export DIR` prints the kept config, and `--trial N` that of "
        "any row."
    )
    where = "on the smallest rung" if is_rung else "in the search"
    table = Table(f"The best trial of each {view.kind} {where}", header, rows, words=2)
    return [table, *([Note(" ".join(remarks), "aside")] if remarks else []), Note(key, "aside")]

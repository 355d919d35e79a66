"""What a study prints at its end: the answer, what may qualify it, the best trials, and what to do next."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from ..config.scales import enough_digits
from ..record import credit, schema
from ..record.files import as_rows
from ..record.reader import open_record
from ..record.tables import Record, rates_that_ran
from ..storage import locations
from ..wording import comparisons, edits, ladders, schedules, scores
from .terminal import Page

Row = dict[str, Any]
#: Of a workload with no methods, so many of the best trials are shown.
TOP = 8


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e9 else f"{value:.3g}"
    return "-" if value is None else str(value)


def show(location: str | Path) -> None:
    """Print the result of a study that has a winner, or that ends at a forecast."""
    record = open_record(location)
    summary, trials, page = record.summary, as_rows(record.trials), Page()
    winner = next((trial for trial in trials if trial["trial"] == summary["best_trial"]), None)
    if comparison := summary.get("comparison"):
        page.say(f"{comparisons.headline(comparison)}. {comparisons.finding(comparison)}")
        _reruns(page, record, comparison)
    if winner:
        _winner(page, record, winner)
    else:
        page.say("The study ends at its forecast, which best.yaml holds.")
        _remarks(page, summary)
    if confirmation := summary.get("confirmation"):
        page.say(comparisons.finding(confirmation))
        _reruns(page, record, confirmation)
    if ladder := summary.get("ladder"):
        _ladder(page, ladder, summary["metric"])
    if record.has_solver:
        _best_of_each_method(page, record, [trial for trial in trials if not trial["rung"]])
    elif winner:
        _best_trials(
            page, record, [trial for trial in trials if trial["rung"] == record.study["record"].get("full_rung")]
        )
    _account(page, summary, trials)
    _next_steps(page, record, location)
    page.print()


def _remarks(page: Page, summary: Row) -> None:
    for text in summary.get("notes", ()):
        page.say(f"Note: {text}")
    for text in summary["warnings"]:
        page.say(f"Warning: {text}")


def _winner(page: Page, record: Record, winner: Row) -> None:
    """Give the kept trial's scores, all that bears on them, and then its settings."""
    summary = record.summary
    title = f"{'Kept' if summary.get('comparison') else 'Winner'}: trial {winner['trial']}"
    value = f"{summary['metric']} {scores.figure(summary['val'])}"
    if record.has_solver:
        name = credit.warm_name(winner["earned_by"]) if winner["kept_warm_start"] else winner["method"]
        ends = [scores.figure(end, digits=4) for end in summary.get("test_interval") or ()]
        test = f"test {summary['test_metric']} {scores.figure(summary['test'])}"
        page.say(
            f"{title} ({name}), {test}{f' (95% interval {ends[0]} to {ends[1]})' if ends else ''}, validation {value}"
        )
    else:
        page.say(f"{title}, {value}")
    _remarks(page, summary)
    if record.has_solver:
        shown = credit.Standing("", winner, None, warm=winner["kept_warm_start"]).shown
        began = shown | rates_that_ran(shown)
        keys = [
            key for key in winner if key not in schema.TRIAL_HEAD | schema.TRIAL_TAIL and began.get(key) is not None
        ]
        page.say(f"Settings at its start: {', '.join(f'{key}={_cell(began[key])}' for key in keys)}")
        steps = record.steps[record.steps["seed"] == record.study["seed"]]
        page.say(f"Schedule: {schedules.sentence(winner, steps)}")
    page.gap()
    if reason := summary.get("no_verdict"):
        page.say(f"No verdict: {reason}.")
    if baseline := summary.get("baseline"):
        page.say(baseline["sentence"])


def _reruns(page: Page, record: Record, verdict: Row) -> None:
    score = comparisons.score_name(verdict, record.summary["metric"], has_solver=record.has_solver)
    page.table(*comparisons.table(verdict, score))
    remarks = [
        *comparisons.beyond_the_seeds(verdict, comparing="comparison" in record.summary),
        *comparisons.doubts(verdict),
    ]
    for remark in remarks:
        page.say(remark)
    page.gap()


def _ladder(page: Page, ladder: Row, metric: str) -> None:
    page.gap()
    page.say(ladders.forecast_sentence(ladder, metric))
    page.say(f"Cost: {ladders.cost_sentence(ladder)}")
    page.table(ladders.RUNGS, *ladders.rungs_table(ladder, metric))
    if ladder["exponents"]:
        page.table(ladders.FORECAST, *ladders.forecast_table(ladder))
        page.table(ladders.POWERS, *ladders.exponents_table(ladder))
        page.say(ladders.confounded_sentence(ladder))


def _best_of_each_method(page: Page, record: Record, trials: list[Row]) -> None:
    """List the best trial of each method, and of each kind of schedule."""
    mode, metric = record.summary["mode"], record.summary["metric"]
    several = len({trial.get("objective") for trial in trials}) > 1 or any(t["kept_warm_start"] for t in trials)
    keys = ["objective", "method"] if several else ["method"]

    def name_of(trial: credit.Row) -> str:
        return repr([trial[key] for key in keys])

    best, counts = credit.standings(trials, name_of, mode), Counter(map(name_of, trials))
    digits, rows = enough_digits([1, *(row.value for row in best)], 5), []
    for row in best:
        names = [row.trial["earned_by"], "warm start"] if row.warm else [row.trial[key] for key in keys]
        value = scores.fate(row) if row.value is None else f"{row.value:.{digits}g}"
        cells = [row.trial["trial"], rates_that_ran(row.trial)["lr"], None if row.warm else counts[row.name]]
        rows.append([*names, value, *map(_cell, cells)])
    where = " on the smallest rung" if record.summary.get("ladder") else ""
    page.table(f"Best trial of each method{where}", [*keys, metric, "trial", "first lr", "trials run"], rows)
    page.say(" ".join(scores.explained(cell for row in rows for cell in row[: len(keys)])))
    for row in best:
        page.say(scores.remark(row))
    if fared := schedules.how_each_fared(trials, mode):
        page.table(f"Best trial of each schedule{where}", *schedules.table(fared, metric))


def _best_trials(page: Page, record: Record, trials: list[Row]) -> None:
    """List the best trials with their settings, or in a comparison the best of each rival."""
    sign, comparing = -1 if record.summary["mode"] == "max" else 1, record.study["compare"]
    best: dict[Any, Row] = {}
    for trial in sorted((each for each in trials if each["state"] == "complete"), key=lambda t: sign * t["value"]):
        best.setdefault(trial["arm" if comparing else "trial"], trial)
    shown, settings = list(best.values())[: None if comparing else TOP], schema.searched_columns(record.study, trials)
    digits = enough_digits((trial["value"] for trial in shown), 5)
    rows = [[_cell(t["trial"]), f"{t['value']:.{digits}g}", *(_cell(t[key]) for key in settings)] for t in shown]
    title = "Best trial of each rival" if comparing else "Best trials"
    page.table(title, ["trial", record.summary["metric"], *settings], rows)
    page.say("A study of your own code keeps no model. `msvr export` prints the settings for your code.")


def _account(page: Page, summary: Row, trials: list[Row]) -> None:
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count)
    status = "" if summary["status"] == "finished" else f"; {summary['status']}"
    page.gap()
    page.say(f"Trials: {len(trials)} ({counts}), in {summary['seconds']:.0f} s{status}")
    if collapse := scores.collapse_sentence(trials, summary):
        page.say(f"Of those, {collapse}")
    for edit in summary.get("edits", ()):
        page.say(f"Changed: {edits.sentence(edit)}")


def _next_steps(page: Page, record: Record, location: str | Path) -> None:
    summary, where = record.summary, locations.shown(location)
    base = where if locations.local_path(location) else where.partition("?")[0]
    page.gap()
    page.command(f"Report:  {base}/report.html")
    page.command(f"Curves:  tensorboard --logdir {shlex.quote(f'{base}/tensorboard')}")
    page.command(f"Config:  msvr export {shlex.quote(where)}")
    if "code" in record.study["record"] and summary["best_trial"] is not None:
        page.command(f"Files:   {base}/trials/{summary['best_trial']}")
    if "://" not in base and summary.get("baseline"):
        words = [f"{base}/study.yaml", *summary["baseline"]["compare_flags"], "--out", f"{base.rstrip('/')}-compare"]
        page.command(f"Settle:  msvr compare {shlex.join(words)}")

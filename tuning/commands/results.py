"""What a finished study prints: each method's best trial, the winner, and what to do next."""

import math
import re
import shlex
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from msvr.algorithms.schedules.schedule import RATES

from ..config.scales import enough_digits
from ..console import printable
from ..record import credit, schema
from ..record.files import read_table
from ..record.reader import open_record
from ..record.tables import Record, rates_that_ran
from ..storage import locations
from ..wording import edits, ladders, schedules, scores

_SHORT_NAMES = {"blocks_per_step": "B1", "samples_per_block": "B2"}
#: Of a training function, so many of the best trials are shown.
TOP = 8


def _cell(value: Any, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else printable(value)


def _table(title: str, header: list[str], rows: list[list[str]], remarks: list[str]) -> Table:
    """A row's remark stands below the table, where a narrow terminal has room for it."""
    notes = "\n".join(printable(remark) for remark in remarks if remark)
    style: dict[str, Any] = {"box": box.SIMPLE_HEAD, "pad_edge": False, "padding": (0, 0, 0, 1), "caption_style": ""}
    table = Table(
        *header, title=title or None, title_justify="left", caption=notes or None, caption_justify="left", **style
    )
    for row in rows:
        table.add_row(*row)
    return table


def _within(width: int, title: str, header: list[str], rows: list[list[str]], remarks: list[str]) -> list[Table]:
    """Columns that do not fit go on in further tables, which repeat the column `trial`."""
    widths = [2 + max(map(len, column)) for column in zip(header, *rows, strict=True)]
    key = len(header) - 1 - header[::-1].index("trial")
    parts = [list(range(key + 1))]
    for column in range(key + 1, len(header)):
        if sum(widths[each] for each in (*parts[-1], column)) > width - 2:
            parts.append([key])
        parts[-1].append(column)
    tables = []
    for part in parts:
        names, *cells = ([row[column] for column in part] for row in (header, *rows))
        tables.append(_table(title if part is parts[0] else "", names, cells, remarks if part is parts[-1] else []))
    return tables


def _moved_rates(trial: credit.Row, ran: credit.Row) -> list[str]:
    """A rate that the study fixes still follows a batch that it searches."""
    return [rate for rate in RATES if ran.get(rate) and not math.isclose(ran[rate], trial[rate], rel_tol=0.05)]


def _best_of_each(source: Record, trials: list[dict[str, Any]], where: str, width: int) -> list[Table]:
    several = len({trial.get("objective") for trial in trials}) > 1 or any(t["kept_warm_start"] for t in trials)
    keys = ["objective", "method"] if several else ["method"]
    best = credit.standings(trials, lambda trial: repr([trial[key] for key in keys]), source.summary["mode"])
    ran = [row.shown | rates_that_ran(row.shown) for row in best]
    moved = {rate for row, own in zip(best, ran, strict=True) for rate in _moved_rates(row.trial, own)}
    varied = (moved | set(schema.searched_columns(source.study, trials))) - set(keys)
    settings = [key for key in trials[0] if key in varied and any(each.get(key) is not None for each in ran)]
    digits, rows = enough_digits((row.value for row in best), 5), []
    for row, shown in zip(best, ran, strict=True):
        names = [row.trial["earned_by"], "warm start"] if row.warm else [_cell(row.trial[key]) for key in keys]
        value = scores.fate(row) if row.value is None else _cell(row.value, digits)
        rows.append([*names, value, *(_cell(shown.get(key)) for key in ("trial", *settings))])
    header = [*keys, source.summary["metric"], "trial", *(_SHORT_NAMES.get(key, key) for key in settings)]
    title = f"Best trial of each method{where}, with the rates at which it began"
    return _within(width, title, [*map(printable, header)], rows, list(filter(None, map(scores.remark, best))))


def _best_of_function(source: Record, trials: list[dict[str, Any]], width: int) -> list[Table]:
    sign, comparing = -1 if source.summary["mode"] == "max" else 1, source.study["compare"]
    best: dict[Any, dict[str, Any]] = {}
    for trial in sorted((each for each in trials if each["state"] == "complete"), key=lambda t: sign * t["value"]):
        best.setdefault(trial["arm" if comparing else "trial"], trial)
    shown, settings = list(best.values())[: None if comparing else TOP], schema.searched_columns(source.study, trials)
    digits = enough_digits((trial["value"] for trial in shown), 5)
    rows = [[_cell(each["value"], digits), *(_cell(each[key]) for key in ("trial", *settings))] for each in shown]
    header = [*map(printable, (source.summary["metric"], "trial", *settings))]
    return _within(width, "Best trial of each rival" if comparing else "Best trials", header, rows, [])


def _search_steps(source: Record) -> Any:
    return source.steps[source.steps["seed"] == source.study["seed"]]


def _schedules(fared: list[schedules.Fared], summary: dict[str, Any], where: str) -> Table:
    digits = enough_digits((each.best.value for each in fared), 5)
    rows = [
        [
            _cell(best.name),
            scores.fate(best) if best.value is None else _cell(best.value, digits),
            *map(_cell, (best.trial["trial"], trials, complete)),
        ]
        for best, trials, complete in fared
    ]
    header = ["schedule", printable(summary["metric"]), "trial", "trials", "complete"]
    return _table(f"Best trial of each schedule{where}", header, rows, [])


def _ladder(ladder: dict[str, Any], metric: str) -> list[Table]:
    tables = {
        "The rungs, with their cost in full runs": ladders.rungs_table(ladder, metric),
        "Fitted exponents, and theory's": ladders.exponents_table(ladder),
    }
    return [
        _table(title, [*map(printable, header)], [[*map(printable, row)] for row in rows], [])
        for title, (header, rows) in tables.items()
    ]


def _span(interval: dict[str, Any], digits: int = 5) -> str:
    return "{} ({} to {})".format(*(_cell(interval[key], digits) for key in ("mean", "low", "high")))


def _reruns(verdict: dict[str, Any], source: Record) -> Table:
    split = "test " if verdict["column"] == "test" else "validation " if source.has_solver else ""
    what = "log10 gap" if verdict["scale"] == "log10" else f"{split}{source.summary['metric']}"
    rows = [
        [
            _cell(arm["name"]),
            _span(arm, enough_digits((each["mean"] for each in verdict["arms"]), 5)),
            "" if arm["name"] == verdict["leader"] else _span(arm["difference"], 3),
            str(arm["n"]),
        ]
        for arm in verdict["arms"]
    ]
    title = f"On {len(verdict['seeds'])} fresh seeds: means with {verdict['level']:.0%} intervals"
    remarks = [scores.luck_covered(verdict), *scores.warm_reruns(verdict)]
    return _table(title, ["", printable(what), "leader minus this", "seeds"], rows, remarks)


def _verdict(summary: dict[str, Any]) -> list[str]:
    if reason := summary.get("no_verdict"):
        return [f"No verdict: {reason}."]
    return re.split(r"(?<=\.) (?=[A-Z`])", summary["baseline"]["sentence"]) if summary.get("baseline") else []


def _next_steps(summary: dict[str, Any], location: str | Path) -> list[str]:
    where, local = locations.shown(location), locations.local_path(location)
    base = where if local else where.partition("?")[0]
    lines = [
        f"Report:  {base}/report.html",
        f"Curves:  tensorboard --logdir {shlex.quote(f'{base}/tensorboard')}",
        f"Config:  msvr export {shlex.quote(where)}    # or any row, with --trial N",
    ]
    if "://" not in base and summary.get("baseline"):
        words = [f"{base}/study.yaml", *summary["baseline"]["compare_flags"], "--out", f"{base.rstrip('/')}-compare"]
        lines.append(f"Settle:  msvr compare {shlex.join(words)}")
    return lines


def _tables(source: Record, trials: list[dict[str, Any]], width: int) -> list[Table]:
    if not source.has_solver:
        ladder, full = source.summary.get("ladder"), source.study["record"].get("full_rung")
        tables = _best_of_function(source, [trial for trial in trials if trial["rung"] == full], width)
        return tables + (_ladder(ladder, source.summary["metric"]) if ladder else [])
    summary, rivals = source.summary, [trial for trial in trials if not trial.get("rung")]
    where = " on the smallest rung" if (ladder := summary.get("ladder")) else ""
    tables = _best_of_each(source, rivals, where, width)
    if fared := schedules.how_each_fared(rivals, summary["mode"]):
        tables.append(_schedules(fared, summary, where))
    return tables + (_ladder(ladder, summary["metric"]) if ladder else [])


def _winner(source: Record, winner: dict[str, Any]) -> list[str]:
    summary = source.summary
    title = f"{'Kept' if summary.get('comparison') else 'Winner'}: trial {winner['trial']}"
    value = f"{summary['metric']} {_cell(summary['val'], 5)}"
    if not source.has_solver:
        return [f"{title}, {value}", "A study of your own function has no packs, model or `msvr predict`."]
    name = credit.warm_name(winner["earned_by"]) if winner["kept_warm_start"] else winner["method"]
    ends = summary.get("test_interval")
    return [
        f"{title} ({name}), validation {value}, test {summary['test_metric']} {_cell(summary['test'], 5)}"
        + (f" (95% interval {_cell(ends[0], 4)} to {_cell(ends[1], 4)})" if ends else ""),
        f"Schedule: {schedules.sentence(winner, _search_steps(source))}",
    ]


def show(location: str | Path) -> None:
    source, trials = open_record(location), read_table(location, "trials.parquet", {}).to_pylist()
    summary, console = source.summary, Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    for table in _tables(source, trials, console.width):
        console.print(table)
    if verdict := summary.get("comparison") or summary.get("confirmation"):
        console.print(_reruns(verdict, source))
        answer = f"{verdict['winner']} wins" if verdict["winner"] else f"no clear winner; {verdict['leader']} leads"
        console.print(printable(f"Verdict: {', but '.join([answer, *verdict.get('lacking', ())])}."))
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count)
    collapse, ladder = scores.collapse_sentence(trials, summary), summary.get("ladder")
    lines = [
        *_winner(source, next(trial for trial in trials if trial["trial"] == summary["best_trial"])),
        *_verdict(summary),
        f"Trials: {counts}, in {summary['seconds']:.0f} s"
        + ("" if summary["status"] == "finished" else f"; {summary['status']}"),
        *(f"Changed: {edits.sentence(edit)}" for edit in summary.get("edits", ())),
        *([f"Cost: {ladders.cost_sentence(ladder)}"] if ladder else []),
        *([f"Collapsed: {collapse}"] if collapse else []),
        *(f"Warning: {warning}" for warning in summary["warnings"]),
        "",
        *_next_steps(summary, location),
    ]
    console.print("\n".join(map(printable, lines)))

"""What a finished study prints: each method's best trial, the winner, and what to do next."""

import re
import shlex
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ..config.scales import enough_digits
from ..console import printable
from ..storage import credit, ladders, locations, record, schedules

_SETTINGS = {"lr": "lr", "alpha": "alpha", "beta": "beta", "blocks_per_step": "B1", "samples_per_block": "B2"}


def _cell(value: Any, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else printable(value)


def _table(title: str, header: list[str], rows: list[list[str]], remarks: list[str]) -> Table:
    """A row's remark stands below the table, where a narrow terminal has room for it."""
    notes = "\n".join(printable(remark) for remark in remarks if remark)
    style: dict[str, Any] = {"box": box.SIMPLE_HEAD, "pad_edge": False, "padding": (0, 0, 0, 1), "caption_style": ""}
    table = Table(*header, title=title, title_justify="left", caption=notes or None, caption_justify="left", **style)
    for row in rows:
        table.add_row(*row)
    return table


def _best_of_each(trials: list[dict[str, Any]], steps: Any, summary: dict[str, Any], where: str) -> Table:
    several = len({trial.get("objective") for trial in trials}) > 1 or any(t["kept_warm_start"] for t in trials)
    keys = ["objective", "method"] if several else ["method"]
    best = credit.standings(trials, lambda trial: repr([trial[key] for key in keys]), summary["mode"])
    digits = enough_digits((row.value for row in best), 5)
    rows = []
    for row in best:
        names = [row.trial["earned_by"], "warm start"] if row.warm else [_cell(row.trial[key]) for key in keys]
        ran = row.shown | record.rates_that_ran(row.shown, steps)
        value = row.fate if row.value is None else _cell(row.value, digits)
        rows.append([*names, value, *(_cell(ran.get(key)) for key in ("trial", "rule", *_SETTINGS))])
    header = [*keys, printable(summary["metric"]), "trial", "rule", *_SETTINGS.values()]
    remarks = [row.remark for row in best if row.remark]
    return _table(f"Best trial of each method{where}, with the rates at which it began", header, rows, remarks)


def _schedules(fared: list[schedules.Fared], summary: dict[str, Any], where: str) -> Table:
    digits = enough_digits((each.best.value for each in fared), 5)
    rows = [
        [
            _cell(best.name),
            best.fate if best.value is None else _cell(best.value, digits),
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


def _reruns(verdict: dict[str, Any], summary: dict[str, Any]) -> Table:
    split = "test" if verdict["column"] == "test" else "validation"
    what = "log10 gap" if verdict["scale"] == "log10" else f"{split} {summary['metric']}"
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
    remarks = [credit.luck_covered(verdict), *credit.warm_reruns(verdict)]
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


def show(location: str | Path) -> None:
    summary = record.read_summary(location)
    trials = record.read_table(location, "trials.parquet", {}).to_pylist()
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    steps = record.read_table(location, "steps.parquet", record.STEPS).to_pandas()
    steps = steps[steps["seed"] == record.read_manifest(location)["seed"]]
    ladder, rivals = summary.get("ladder"), [trial for trial in trials if not trial.get("rung")]
    where = " on the smallest rung" if ladder else ""
    console.print(_best_of_each(rivals, steps, summary, where))
    if fared := schedules.how_each_fared(rivals, summary["mode"]):
        console.print(_schedules(fared, summary, where))
    for table in _ladder(ladder, summary["metric"]) if ladder else ():
        console.print(table)
    if verdict := summary.get("comparison") or summary.get("confirmation"):
        console.print(_reruns(verdict, summary))
        answer = f"{verdict['winner']} wins" if verdict["winner"] else f"no clear winner; {verdict['leader']} leads"
        console.print(printable(f"Verdict: {', but '.join([answer, *verdict.get('lacking', ())])}."))
    winner = next(trial for trial in trials if trial["trial"] == summary["best_trial"])
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count)
    name = credit.warm_name(winner["earned_by"]) if winner["kept_warm_start"] else winner["method"]
    collapse = credit.collapse_sentence(trials, summary)
    ends = summary.get("test_interval")
    lines = [
        f"{'Kept' if summary.get('comparison') else 'Winner'}: trial {winner['trial']} ({name}), "
        f"validation {summary['metric']} {_cell(summary['val'], 5)}, "
        f"test {summary['test_metric']} {_cell(summary['test'], 5)}"
        + (f" (95% interval {_cell(ends[0], 4)} to {_cell(ends[1], 4)})" if ends else ""),
        f"Schedule: {schedules.sentence(winner, steps)}",
        *_verdict(summary),
        f"Trials: {counts}, in {summary['seconds']:.0f} s"
        + ("" if summary["status"] == "finished" else "; out of time"),
        *([f"Cost: {ladders.cost_sentence(ladder)}"] if ladder else []),
        *([f"Collapsed: {collapse}"] if collapse else []),
        *(f"Warning: {warning}" for warning in summary["warnings"]),
        "",
        *_next_steps(summary, location),
    ]
    console.print("\n".join(map(printable, lines)))

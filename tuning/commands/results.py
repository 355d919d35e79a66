"""What a finished study prints: each method's best trial, the winner, and what to do next."""

import shlex
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ..config.scales import enough_digits
from ..console import printable
from ..storage import locations, record

_SETTINGS = {"lr": "lr", "alpha": "alpha", "beta": "beta", "blocks_per_step": "B1", "samples_per_block": "B2"}


def _cell(value: Any, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else printable(value)


def _table(title: str, header: list[str], rows: list[list[str]]) -> Table:
    table = Table(*header, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*row)
    return table


def _best_of_each(trials: list[dict[str, Any]], steps: Any, summary: dict[str, Any]) -> Table:
    keys = ["objective", "method"] if len({trial.get("objective") for trial in trials}) > 1 else ["method"]
    sign = -1 if summary["mode"] == "max" else 1
    best: dict[tuple[str, ...], dict[str, Any]] = {}
    for trial in sorted(trials, key=lambda t: (record.STATES.index(t["state"]), sign * (t["value"] or 0))):
        best.setdefault(tuple(trial[key] for key in keys), trial)
    digits = enough_digits((trial["value"] for trial in best.values()), 5)
    rows = [
        [
            *name,
            _cell(trial["value"], digits) if trial["state"] == "complete" else trial["state"],
            *(_cell((trial | record.rates_that_ran(trial, steps)).get(key)) for key in ("trial", "rule", *_SETTINGS)),
        ]
        for name, trial in best.items()
    ]
    return _table(
        "Best trial of each method, with the rates at which it began",
        [*keys, printable(summary["metric"]), "trial", "rule", *_SETTINGS.values()],
        rows,
    )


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
    title += ", which cover the test rows too" if verdict.get("over_rows") else ""
    return _table(title, ["", printable(what), "leader minus this", "seeds"], rows)


def show(location: str | Path) -> None:
    summary, where = record.read_summary(location), locations.shown(location)
    trials = record.read_table(location, "trials.parquet", {}).to_pylist()
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    console.print(
        _best_of_each(trials, record.read_table(location, "steps.parquet", record.STEPS).to_pandas(), summary)
    )
    if verdict := summary.get("comparison") or summary.get("confirmation"):
        console.print(_reruns(verdict, summary))
        answer = f"{verdict['winner']} wins" if verdict["winner"] else f"no clear winner; {verdict['leader']} leads"
        console.print(printable(f"Verdict: {answer}."))
    winner = next(trial for trial in trials if trial["trial"] == summary["best_trial"])
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count)
    base = where if locations.local_path(location) else where.partition("?")[0]
    ends = summary.get("test_interval")
    lines = [
        f"{'Kept' if summary.get('comparison') else 'Winner'}: trial {winner['trial']} ({winner['method']}), "
        f"validation {summary['metric']} {_cell(summary['val'], 5)}, "
        f"test {summary['test_metric']} {_cell(summary['test'], 5)}"
        + (f" (95% interval {_cell(ends[0], 4)} to {_cell(ends[1], 4)})" if ends else ""),
        *([summary["baseline"]["sentence"]] if summary.get("baseline") else []),
        f"Trials: {counts}, in {summary['seconds']:.0f} s"
        + ("" if summary["status"] == "finished" else "; out of time"),
        *(f"Warning: {warning}" for warning in summary["warnings"]),
        "",
        f"Report:  {base}/report.html",
        f"Curves:  tensorboard --logdir {shlex.quote(f'{base}/tensorboard')}",
        f"Config:  msvr export {shlex.quote(where)}",
    ]
    console.print("\n".join(map(printable, lines)))

"""`msvr export --format csv` and `latex`: the table of a comparison, for a spreadsheet or a paper."""

import csv
import io
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..record.reader import open_record
from ..storage import locations
from ..storage.score_file import as_text
from ..wording import comparisons

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"},
    **{"−": "$-$", "÷": r"$\div$", "±": r"$\pm$", "\n": " ", "\r": " "},
}


def _verdict_of(location: str | Path) -> tuple[dict[str, Any], str, bool]:
    """Return a study's verdict on fresh seeds, the name of its score, and whether it is a comparison."""
    record = open_record(location)
    if not (verdict := record.summary.get("comparison") or record.summary.get("confirmation")):
        raise InputError(
            f"{locations.shown(location)} has no finished comparison to print; run `msvr compare`, or a study with "
            "search.confirm, to its end"
        )
    score = comparisons.score_name(verdict, record.summary["metric"], has_solver=record.has_solver)
    return verdict, score, "comparison" in record.summary


def as_csv(location: str | Path) -> str:
    """Write a row for each rival, with every number in a column of its own."""
    verdict, score, _ = _verdict_of(location)
    gap = "ratio" if comparisons.is_ratio(verdict) else "difference"
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    spans = ["mean", "low", "high", gap, f"{gap}_low", f"{gap}_high"]
    writer.writerow(["rival", "verdict", "score", *spans, "seeds", "by_tuning", "by_test_rows"])
    for row, arm in zip(comparisons.rows(verdict), verdict["arms"], strict=True):
        numbers = [*row.score, *(row.difference or [None] * 3), row.seeds]
        numbers += [comparisons.unscaled(verdict, arm.get(key)) for key in ("tuning", "rows")]
        writer.writerow([as_text(row.name), row.standing, as_text(score), *numbers])
    return file.getvalue()


def as_latex(location: str | Path) -> str:
    """Write a table that needs only the package booktabs."""
    verdict, score, comparing = _verdict_of(location)
    title, header, rows = comparisons.table(verdict, score)
    caption = " ".join(
        [f"{title}.", *comparisons.beyond_the_seeds(verdict, comparing=comparing), *comparisons.doubts(verdict)]
    )

    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    def line(cells: list[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(caption)}}}",
        r"\begin{tabular}{llrrr}",
        r"\toprule",
    ]
    lines += [line(header), r"\midrule", *map(line, rows), r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"

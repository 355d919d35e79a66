"""The format of a study's record, and how to read it. docs/record.md describes every column."""

import io
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..config import config_file
from ..errors import InputError
from . import locations

if TYPE_CHECKING:
    import pandas as pd

#: Each format only adds files, columns and keys to the one before, so all are read by the same code.
FORMAT = 3
STATES = ("complete", "pruned", "stopped", "diverged", "failed")


def _columns(**kinds: str) -> dict[str, pa.DataType]:
    return {name: getattr(pa, kind)() for name, kind in kinds.items()}


_COSTS = _columns(samples="int64", passes="int64", seconds="float64")
_PLACE = _columns(pack="int64", node="string", gpu="string", began="float64", ended="float64")
#: The searched settings stand between these two parts.
TRIAL_HEAD = _columns(trial="int64", state="string", value="float64", method="string", rule="string")
TRIAL_TAIL = {
    **_COSTS,
    **_columns(error="string", arm="string", origin="string", rung="int64", resolved_rule="string", capped="string"),
    **_columns(kept_evaluation="int64", first_lr="float64", first_alpha="float64", first_beta="float64"),
    **_columns(earned_by="string", kept_warm_start="bool_", own_value="float64", last_value="float64"),
    **_columns(collapsed="bool_", tracked="bool_", compiled="bool_"),
    "stage_ends": pa.list_(pa.int64()),
    **_PLACE,
    "config": pa.string(),
}
STEPS = {
    **_columns(trial="int64", shape="string", seed="int64", step="int64", evaluation="int64", stage="int64"),
    **_COSTS,
    **_columns(batch="int64", lr="float64", alpha="float64", beta="float64", capped="string", compiled="bool_"),
    **_columns(train_objective="float64", tracker_error="float64", value="float64"),
    **_PLACE,
}
SEEDS = {
    **_columns(trial="int64", arm="string", seed="int64", state="string"),
    **_columns(value="float64", test="float64", train_objective="float64", error="string"),
}


#: A training function's tables. Its settings stand between head and tail, and its numbers after the steps' columns.
FUNCTION_HEAD = _columns(trial="int64", state="string", value="float64")
FUNCTION_TAIL = {
    name: TRIAL_TAIL[name] for name in ("seconds", "error", "arm", "origin", "kept_evaluation", *_PLACE, "config")
}
FUNCTION_STEPS = {name: STEPS[name] for name in ("trial", "seed", "evaluation", "seconds", "value", *_PLACE)}


def setting_column(name: str) -> str:
    """For a setting of a training function, whose name may be that of a column of ours."""
    return f"config/{name}" if name in FUNCTION_HEAD or name in TRIAL_TAIL else name


def number_column(name: str) -> str:
    """The same for a number that it yields."""
    return f"yielded/{name}" if name in FUNCTION_STEPS or name == "numbers" else name


def kind_of(values: Sequence[Any]) -> pa.DataType:
    """The type of a column for these values. In a column of texts, any other value stands as JSON."""
    types = {type(value) for value in values} - {type(None)}
    kinds: list[tuple[set[type], pa.DataType]]
    kinds = [({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64())]
    if any(type(value) is int and abs(value) > 2**53 for value in values):  # Arrow would refuse to round it
        return pa.string()
    return next((kind for allowed, kind in kinds if types <= allowed), pa.string())


def searched_columns(study: Mapping[str, Any], trials: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those of the settings that differ between these trials, or that the study file lets vary."""

    def varies(name: str) -> bool:
        domain = study["space"].get(name.removeprefix("config/"))
        may = domain["low"] < domain["high"] if isinstance(domain, dict) else isinstance(domain, list) and domain[1:]
        return bool(may) or len({trial[name] for trial in trials} - {None}) > 1

    return [name for name in (trials[0] if trials else ()) if name not in FUNCTION_HEAD | TRIAL_TAIL and varies(name)]


def counts_by_state(counts: Mapping[str, int]) -> dict[str, int]:
    """`stopped` stands only in the record of a study that has such trials."""
    return {state: counts.get(state, 0) for state in STATES if state != "stopped" or counts.get(state)}


def as_table(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, pa.DataType]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), pa.schema(columns))


def as_rows(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """With None for what is missing."""
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def to_parquet(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, pa.DataType]) -> bytes:
    return table_bytes(as_table(rows, columns))


def table_bytes(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(
        table.replace_schema_metadata({"msvr.format": str(FORMAT)}), file, compression="zstd", write_page_checksum=True
    )
    return file.getvalue()


def to_json(content: Any) -> str:
    """Strict JSON: what is not finite becomes null."""
    plain = json.loads(json.dumps(content), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2, ensure_ascii=False) + "\n"


def check_format(version: Any, name: str) -> None:
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise InputError(f"{name} has format {version}, and this msvr-tune reads formats up to {FORMAT}; upgrade it")


class Damaged(InputError):
    """A file that follows from the journal, and cannot be read."""


class NoStudy(InputError):
    """A location that holds no study's folder."""


def read_manifest(location: str | Path) -> dict[str, Any]:
    """The content of a folder's study.yaml."""
    text = locations.read(location, "study.yaml")
    study = config_file.parse(text, f"study.yaml in {locations.shown(location)}") if text else None
    if not isinstance(study, dict) or not isinstance(study.get("record"), dict):
        raise NoStudy(f"{locations.shown(location)} holds no study; give the folder that `msvr tune --out` wrote")
    check_format(study["record"].get("format"), locations.shown(location))
    return study


def refuse_function(location: str | Path, consequence: str) -> None:
    """For what a study of the user's own training function cannot give."""
    with suppress(NoStudy):
        if name := read_manifest(location).get("function"):
            raise InputError(
                f"{locations.shown(location)} is a study of your own function, {name}, so {consequence}; "
                "call the function with the settings in its best.yaml"
            )


def _from_parquet(content: bytes) -> pa.Table:
    """In this thread alone. One of pyarrow's that lets go of Python's bytes while Python exits aborts the process."""
    return pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True).read(
        use_threads=False
    )


def read_table(location: str | Path, name: str, columns: Mapping[str, pa.DataType]) -> pa.Table:
    """A table, which is empty if it has not been written yet."""
    content = locations.read(location, name)
    try:
        table = pa.schema(columns).empty_table() if content is None else _from_parquet(content)
        table.validate(full=True)
        lacking = content is not None and "trial" not in table.column_names
    except (pa.ArrowException, OSError, ValueError):
        lacking = True
    if lacking:
        raise Damaged(f"{name} in {locations.shown(location)} is damaged; run the study again to rebuild it")
    check_format((table.schema.metadata or {}).get(b"msvr.format", b"%d" % FORMAT).decode(errors="replace"), name)
    return table


def read_summary(location: str | Path) -> dict[str, Any]:
    try:
        return dict(json.loads(locations.read(location, "summary.json") or "{}"))
    except (ValueError, TypeError):
        raise Damaged(f"summary.json in {locations.shown(location)} is damaged; run the study again") from None


@dataclass(frozen=True)
class Record:
    """A study's folder in memory."""

    name: str
    study: dict[str, Any]
    summary: dict[str, Any]
    trials: "pd.DataFrame"
    steps: "pd.DataFrame"
    #: Reruns on fresh seeds; empty if there were none.
    seeds: "pd.DataFrame"


def load(location: str | Path) -> Record:
    """A study's tables as data frames, from a folder or a URI. The study may still be running."""
    study, summary = read_manifest(location), read_summary(location)
    tables = {"trials": TRIAL_HEAD | TRIAL_TAIL, "steps": STEPS, "seeds": SEEDS}
    frames = {name: read_table(location, f"{name}.parquet", columns).to_pandas() for name, columns in tables.items()}
    return Record(study["record"]["name"], study, summary, **frames)


def rates_that_ran(trial: Mapping[str, Any], steps: "pd.DataFrame") -> dict[str, float | None]:
    """A trial's η, α and β at its first step, where it has them. Format 1 knows them at its first evaluation."""
    rows = steps[steps["trial"] == trial["trial"]]

    def known(value: Any) -> float | None:
        return None if value is None or math.isnan(value) else float(value)

    def first(name: str) -> float | None:
        return known(trial.get(f"first_{name}")) or (known(rows[name].iloc[0]) if len(rows) else None)

    return {name: known(trial.get(name)) and first(name) for name in ("lr", "alpha", "beta")}


def summary_if_intact(location: str | Path) -> dict[str, Any]:
    """For callers that have the journal, and so can do without it."""
    try:
        summary = read_summary(location)
    except Damaged:
        return {}
    return summary if isinstance(summary.get("seconds", 0), int | float) else {}

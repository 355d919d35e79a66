"""Reads and writes the single files of a record. reader.py puts them together."""

import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..config import config_file
from ..errors import InputError
from ..storage import locations
from . import FORMAT, upgrade

if TYPE_CHECKING:
    import pandas as pd


def as_table(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, pa.DataType]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), pa.schema(columns))


def as_rows(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """Return a data frame's rows, with None for what is missing."""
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
    """Write strict JSON, in which a number that is not finite becomes null."""
    plain = json.loads(json.dumps(content), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2, ensure_ascii=False) + "\n"


class Damaged(InputError):
    """A file that follows from the journal, and cannot be read."""


class NoStudy(InputError):
    """A location that holds no study's folder."""


def read_manifest(location: str | Path) -> dict[str, Any]:
    """Return the content of a folder's study.yaml, in today's format."""
    text = locations.read(location, "study.yaml")
    study = config_file.parse(text, f"study.yaml in {locations.shown(location)}") if text else None
    if not isinstance(study, dict) or not isinstance(study.get("record"), dict):
        raise NoStudy(f"{locations.shown(location)} holds no study; give the folder that `msvr tune --out` wrote")
    upgrade.check_format(study["record"].get("format"), locations.shown(location))
    try:
        return upgrade.manifest(study)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"study.yaml in {locations.shown(location)} is damaged; restore it from a copy") from None


def refuse_function(location: str | Path, consequence: str) -> None:
    """Raise if the location holds a study of the user's function or command, saying the `consequence` of that."""
    with suppress(NoStudy):
        study = read_manifest(location)
        if study["record"]["workload"] == "function":
            code = f"function, {study['function']}" if study["function"] else "command"
            raise InputError(
                f"{locations.shown(location)} is a study of your own {code}, so {consequence}; "
                "its best.yaml has the best settings, and its folder trials the files that your code saved"
            )


def _from_parquet(content: bytes) -> pa.Table:
    """Read without threads. If one of pyarrow's frees Python's bytes while Python exits, the process aborts."""
    return pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True).read(
        use_threads=False
    )


def read_table(location: str | Path, name: str, columns: Mapping[str, pa.DataType]) -> pa.Table:
    """Read a table as it is stored. If it has not been written yet, it is empty and has these columns."""
    content = locations.read(location, name)
    try:
        table = pa.schema(columns).empty_table() if content is None else _from_parquet(content)
        table.validate(full=True)
        lacking = content is not None and "trial" not in table.column_names
    except (pa.ArrowException, OSError, ValueError):
        lacking = True
    if lacking:
        raise Damaged(f"{name} in {locations.shown(location)} is damaged; run the study again to rebuild it")
    upgrade.check_format(
        (table.schema.metadata or {}).get(b"msvr.format", b"%d" % FORMAT).decode(errors="replace"), name
    )
    return table


def read_summary(location: str | Path) -> dict[str, Any]:
    try:
        return dict(json.loads(locations.read(location, "summary.json") or "{}"))
    except (ValueError, TypeError):
        raise Damaged(f"summary.json in {locations.shown(location)} is damaged; run the study again") from None


def summary_if_intact(location: str | Path) -> dict[str, Any]:
    """Return the summary, or an empty one if it is damaged. This is for callers that can use the journal instead."""
    try:
        summary = read_summary(location)
    except Damaged:
        return {}
    return summary if isinstance(summary.get("seconds", 0), int | float) else {}

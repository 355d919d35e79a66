"""The folder of `msvr train`. While the run is unfinished, it holds a checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..config import config_file
from ..console import say
from ..errors import InputError
from . import record, saved_table
from .folder import Folder
from .run_record import CONFIG
from .tensors import from_bytes, to_bytes

CHECKPOINT = "checkpoint.pt"
#: The first line of our run.yaml, which tells it from a user's file of that name.
HEADER = "# Written by msvr train.\n"


@dataclass
class RunState:
    #: Of the data.
    fingerprint: str
    checkpoint: bytes = b""
    rows: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0


def _essence(content: Any) -> Any:
    """A config without what only says how the same run is computed."""
    if not isinstance(content, dict) or not isinstance(solver := content.get("solver") or {}, dict):
        return content
    return content | {"threads": None, "solver": solver | {"micro_batch": None}}


class RunFolder(Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(path, CONFIG)

    def check_contents(self, names: list[str]) -> None:
        super().check_contents(names)
        if "optuna.journal" in names:
            raise InputError(f"{self.path} holds a study; choose an empty folder for --out")
        if (
            CONFIG in names
            and "steps.parquet" not in names
            and not (self.read(CONFIG) or b"").startswith(HEADER.encode())
        ):
            raise InputError(f"{self.path} holds a {CONFIG} of your own; choose an empty folder for --out")

    def begin(self, content: dict[str, Any], table: bytes | None, fingerprint: str) -> RunState | None:
        """Refuse a folder with the work of another run. Returns what this one has done so far."""
        what = "the result" if self.read("model.pt") else "an unfinished run" if self.read(CHECKPOINT) else None
        if what and _essence(config_file.parse(self.read(CONFIG) or "", CONFIG)) != _essence(content):
            raise InputError(f"{self.path} holds {what} of another config; choose another --out")
        if what and table and self.read(saved_table.NAME) != table:
            raise InputError(f"{self.path} holds {what} of another table; choose another --out")
        progress = self._saved()
        if progress and progress.fingerprint != fingerprint:
            raise InputError(f"the data has changed since the unfinished run in {self.path}; choose another --out")
        if table:
            self.write(saved_table.NAME, table)
        self.write(CONFIG, HEADER + config_file.dump(content))
        return progress

    def _saved(self) -> RunState | None:
        if (content := self.read(CHECKPOINT)) is None:
            return None
        try:
            saved = from_bytes(content, CHECKPOINT)
        except InputError:
            say(f"note: {CHECKPOINT} is damaged, so the run begins again")
            return None
        return RunState(**saved | {"checkpoint": saved["checkpoint"].numpy().tobytes()})

    def save(self, progress: RunState) -> None:
        if progress.checkpoint:  # as a tensor, since pickle would double the size of bytes
            state = torch.frombuffer(bytearray(progress.checkpoint), dtype=torch.uint8)
            self.write(CHECKPOINT, to_bytes(vars(progress) | {"checkpoint": state}))
        self.write("steps.parquet", record.to_parquet(progress.rows, record.STEPS))

    def end(self, summary: dict[str, Any]) -> None:
        self.write("summary.json", record.to_json(summary))
        self.remove(CHECKPOINT)

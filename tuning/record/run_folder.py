"""The folder of `msvr train`. While the run is unfinished, it holds a checkpoint."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..config import RunConfig, config_file
from ..config.differences import Effect, differences
from ..console import say
from ..errors import InputError
from ..storage import saved_table
from ..storage.folder import Folder
from ..storage.tensors import from_bytes, to_bytes
from . import FORMAT, schema
from .files import to_json, to_parquet
from .fingerprint import Fingerprint
from .run_record import CONFIG, FINGERPRINT, parse_config

CHECKPOINT = "checkpoint.pt"
#: The first line of our run.yaml, which tells it from a user's file of that name.
HEADER = "# Written by msvr train.\n"


@dataclass
class RunState:
    checkpoint: bytes = b""
    rows: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0


def _model_file_names(run: RunConfig) -> list[str]:
    models = [model.options for model in (run.model, run.second_model) if model]
    return [Path(str(options.get(key))).name for options in models for key in ("weights", "id")]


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

    def _work(self) -> str | None:
        """Name what the folder holds that must not be lost, if anything."""
        if (self.path / "model.pt").exists():
            return "the result"
        return "an unfinished run" if (self.path / CHECKPOINT).exists() else None

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return parse_config(self.read(CONFIG) or b"", self.path)

    def stored_config(self) -> dict[str, Any]:
        """Return the config of the work that the folder holds. It is empty if there is none that can be read."""
        with suppress(InputError):
            return self._stored()[0] if self._work() else {}
        return {}

    def stored_fingerprint(self) -> dict[str, Any]:
        """Return the fingerprint of the run's inputs. It is empty if the folder does not have it."""
        return self._stored()[1]

    def refusal(self, changes: list[str], of: str = "other inputs") -> InputError:
        return InputError(f"{self.path} holds {self._work()} of {of}: {'; '.join(changes[:4])}. Choose another --out")

    def check_same_run(self, run: RunConfig, fingerprint: Fingerprint) -> None:
        """Refuse a folder with the work of another run."""
        if self._work() is None:
            return
        try:
            before = config_file.validate(RunConfig, self._stored()[0])
        except InputError:
            raise self.refusal([f"its {CONFIG} cannot be read"], "another config") from None
        stored = self.stored_fingerprint()
        changes = [*map(str, differences(before.model_dump(mode="json"), run.model_dump(mode="json"), Effect.MEANING))]
        if not stored and _model_file_names(before) != _model_file_names(run):  # their content is not known
            changes.append("model.weights or model.id names other files")
        if changes:
            raise self.refusal(changes, "another config")
        if changes := fingerprint.changes_since(stored or self._checkpoint()):  # that may have the data's
            raise self.refusal(changes)

    def begin(self, content: dict[str, Any], table: bytes | None, fingerprint: Fingerprint) -> RunState:
        """Write the config, and return what the run has done so far. Call `check_same_run` first."""
        saved = self._checkpoint()
        if not saved and (self.path / CHECKPOINT).exists():
            say(f"note: {CHECKPOINT} is damaged, so the run begins again")
        self.remove("summary.json")  # it would say that the run has ended
        header = f"{HEADER}{FINGERPRINT}{json.dumps(fingerprint.stored() | {'format': FORMAT})}\n"
        self.write(CONFIG, header + config_file.dump(content))
        if table:
            self.write(saved_table.NAME, table)
        return RunState(saved["checkpoint"].numpy().tobytes(), saved["rows"], saved["seconds"]) if saved else RunState()

    def _checkpoint(self) -> dict[str, Any]:
        """Return the content of the checkpoint. It is empty if there is none, or it is damaged."""
        try:
            return dict(from_bytes(self.read(CHECKPOINT) or b"", CHECKPOINT))
        except InputError:
            return {}

    def save(self, progress: RunState) -> None:
        if progress.checkpoint:  # as a tensor, since pickle would double the size of bytes
            state = torch.frombuffer(bytearray(progress.checkpoint), dtype=torch.uint8)
            self.write(CHECKPOINT, to_bytes(vars(progress) | {"checkpoint": state}))
        self.write("steps.parquet", to_parquet(progress.rows, schema.STEPS))

    def end(self, summary: dict[str, Any]) -> None:
        self.write("summary.json", to_json(summary))
        self.remove(CHECKPOINT)

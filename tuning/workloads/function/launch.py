"""What a worker, its fork server and a trial's process say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .reading import Numbers


@dataclass(repr=False)
class Call:
    """A call of the user's function."""

    #: Its "module:name", or for one that lives in a notebook or script, the file with its pickle.
    function: str | Path
    config: dict[str, Any]
    metric: str
    #: The folders that go first on Python's path, and what the files there held when the study began.
    path: list[str]
    modules: dict[str, bytes]
    #: What Tune's context tells the function.
    name: str
    folder: Path
    resources: dict[str, float]
    #: The folder of the checkpoint from which it may go on.
    checkpoint: Path | None
    #: Its kept state is first saved after so many seconds.
    save_after: float


@dataclass(repr=False)
class Launch:
    """A process to start."""

    #: The file with a pickled `Call`, or the words of a command.
    target: Path | list[str]
    environment: dict[str, str]
    folder: Path
    #: Whether it begins again, so that the files of any earlier attempt must go.
    is_fresh: bool
    #: The arguments of `Mirror`.
    projects: list[Path]
    scripts: dict[str, bytes]
    code: str
    apart: bool = False


class Started(NamedTuple):
    """The process runs. Its output begins at this place in the log."""

    offset: int
    #: The server's process, and the processor time that its earlier trials have taken.
    server: int
    cpu_seconds_before: float


class Exited(NamedTuple):
    """The process and all its children are gone."""

    #: Its exit code, or minus the signal that ended it.
    code: int
    #: The project's own files and folders that it may have written to.
    changed: tuple[Path, ...] = ()
    #: Why it could not be started.
    error: str | None = None


class Report(NamedTuple):
    """One result. A function then waits for the seconds after which to save its state again, or for its end."""

    numbers: Numbers
    #: Since the result before: by the clock, and of the processor.
    seconds: float
    cpu_seconds: float
    #: How the result looked, for an error.
    shown: str = ""
    #: Whether the function has loaded its checkpoint, and so does not begin again.
    has_resumed: bool = False
    #: The function has returned this, or has said `done`, as in Tune.
    is_returned: bool = False
    is_done: bool = False
    #: The folder that it gave `tune.report`, and what `keep_state` has saved.
    checkpoint: str | None = None
    state: bytes | None = None


class Returned(NamedTuple):
    """The function is over, and its process is about to exit."""

    has_resumed: bool
    error: str | None = None
    cannot_load: bool = False
    #: The size of the log before the error's traceback.
    log_size: int | None = None

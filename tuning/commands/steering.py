"""The driver's side of `msvr status` and `msvr stop`: it posts its status, and does what it is asked."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..backends.dispatcher import Dispatcher
from ..console import say
from ..record import schema
from ..record.files import to_json
from ..record.trial import Trial
from ..search.recorder import Recorder
from ..storage.live import STATUS, live_at
from .progress import Progress


def _entry(trial: Trial) -> dict[str, Any]:
    about = {"trial": trial.number, "seed": trial.config["seed"], "rerun": trial.role == "rerun"}
    return about | {"evaluations": len(trial.evaluations), "value": trial.value, "settings": trial.point}


class Steering:
    """Talks to other processes. A disk or a store that fails here costs no trial: writing the record reports it."""

    def __init__(self, out: str | Path, recorder: Recorder, progress: Progress) -> None:
        self._live, self._recorder, self._ledger, self._progress = live_at(out), recorder, recorder.ledger, progress
        #: The user has asked the study to stop.
        self.stopped = False
        self._due = 0.0
        self._posted: dict[str, Any] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        before = self._recorder.summary
        with suppress(OSError):
            self._live.dismiss(None)  # it was meant for an earlier driver
        self._post("running")
        try:
            with self._live.heartbeat():
                yield
        finally:
            summary = self._recorder.summary
            self._post("interrupted" if summary is before or summary["status"] == "running" else summary["status"])

    def update(self, dispatcher: Dispatcher) -> None:
        """Obey any requests, and post the status. It returns at once until its interval has passed."""
        if time.monotonic() < self._due:
            return
        requests = []
        with suppress(OSError):
            requests = self._live.stop_requests()
        for trial in requests:
            self._obey(trial, dispatcher)
        self._ledger.take_enqueued()
        self._post("running")
        self._due = time.monotonic() + self._live.interval

    def _obey(self, trial: int | None, dispatcher: Dispatcher) -> None:
        """A request goes only once the record has its effect, so that a kill does not lose it."""
        if trial is None:
            say("stopping, as `msvr stop` asked")
            self.stopped = True
        elif dispatcher.stop_trial(trial):
            say(f"trial {trial} is stopped, as `msvr stop` asked")
            self._recorder.write("running")
        self._post("running")
        with suppress(OSError):
            self._live.dismiss(trial)

    def _post(self, status: str) -> None:
        ledger, strategy = self._ledger, self._ledger.strategy
        best = strategy.winner()
        content = {
            "status": status,
            "host": socket.gethostname(),
            "metric": strategy.goal.metric,
            "mode": strategy.goal.mode,
            "trials": schema.counts_by_state(ledger.counts),
            "planned": strategy.planned,
            "running": [*map(_entry, ledger.running)],
            "best": _entry(best) if best else None,
        }
        if content != self._posted:
            left = self._progress.seconds_left() if status == "running" else None
            with suppress(OSError):
                self._live.put(STATUS, to_json(content | {"seconds_left": left, "updated": time.time()}).encode())
                self._posted = content

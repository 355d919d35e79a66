"""The driver's side of `msvr status` and `msvr stop`: it posts its status, and does what it is asked."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..backends.dispatcher import Dispatcher
from ..console import say
from ..errors import FolderLost
from ..record import schema
from ..record.files import to_json
from ..record.trial import Trial
from ..search.recorder import Recorder
from ..storage.live import Live
from .progress import Progress


def _as_entry(trial: Trial) -> dict[str, Any]:
    """Describe a trial as the status lists it."""
    return {
        "trial": trial.number,
        "seed": trial.config["seed"],
        "rerun": trial.role == "rerun",
        "evaluations": len(trial.evaluations),
        "value": trial.value,
        "settings": trial.point,
    }


class Steering:
    """Talks to other processes. A disk or a store that fails here costs no trial: writing the record reports it."""

    def __init__(self, live: Live, recorder: Recorder, progress: Progress) -> None:
        self._live, self._recorder, self._ledger, self._progress = live, recorder, recorder.ledger, progress
        #: The user has asked the study to stop.
        self.stopped = False
        self._next_look = 0.0
        self._last_news: dict[str, Any] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Post that the study runs, and at the end how it has ended."""
        self._post("running")
        try:
            yield
        except FolderLost:
            raise
        except BaseException:
            self._post("interrupted")
            raise
        self._post(self._recorder.summary["status"])

    def update(self, dispatcher: Dispatcher) -> None:
        """Obey any requests, and post the status. This returns at once until its interval has passed."""
        if time.monotonic() < self._next_look:
            return
        self._ledger.folder.check_held()
        requests = []
        with suppress(OSError):
            requests = self._live.stop_requests()
        for trial in requests:
            self._obey(trial, dispatcher)
        self._ledger.take_enqueued()
        self._post("running")
        self._next_look = time.monotonic() + self._live.interval

    def _obey(self, trial: int | None, dispatcher: Dispatcher) -> None:
        """Stop a trial or the study. The request goes only once the record has its effect, so a kill keeps it."""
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
        """Post the status, if anything in it has changed and the folder is still ours."""
        ledger, strategy = self._ledger, self._ledger.strategy
        best = strategy.winner()
        news = {
            "status": status,
            "metric": strategy.goal.metric,
            "mode": strategy.goal.mode,
            "trials": schema.counts_by_state(ledger.counts),
            "planned": strategy.planned,
            "running": [_as_entry(trial) for trial in ledger.running],
            "best": _as_entry(best) if best else None,
        }
        if news == self._last_news:
            return
        seconds_left = self._progress.seconds_left() if status == "running" else None
        with suppress(OSError, FolderLost):
            ledger.folder.check_held()
            self._live.post(json.loads(to_json(news | {"seconds_left": seconds_left})))
            self._last_news = news

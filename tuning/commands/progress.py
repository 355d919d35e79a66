"""Shows how far a study is, its best trial so far, and the time left."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar

from ..console import say
from ..search.ledger import Ledger

#: Seconds between updates of a bar, and between lines when standard error is not a terminal.
BAR_INTERVAL, LINE_INTERVAL = 0.25, 10.0


class Progress:
    """A bar on a terminal, and otherwise a line now and then. `deadline` is by `time.monotonic`."""

    def __init__(self, ledger: Ledger, deadline: float) -> None:
        self._ledger, self._strategy, self.deadline = ledger, ledger.strategy, deadline
        self._has_hinted = False
        self._bar = None
        if sys.stderr.isatty():
            text = TextColumn("{task.description}", markup=False)
            self._bar = Bar(SpinnerColumn(), BarColumn(12), text, console=Console(stderr=True), transient=True)
            self._task = self._bar.add_task("starting workers", total=1)
        self._due = 0.0
        #: The time and the fraction done at the first result. The pace is measured from there, without start-up.
        self._origin: tuple[float, float] | None = None
        self._fraction_at_start = self._done()[0]

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()

    def _done(self) -> tuple[float, str]:
        """Return the fraction of the study that is done, and the same in words."""
        return self._strategy.progress(self._ledger.running)

    def seconds_left(self) -> float | None:
        """Estimate the time left from the pace so far. Return None until that is known."""
        now, fraction = time.monotonic(), self._done()[0]
        if self._origin is None or fraction <= self._origin[1]:
            return None
        began, first = self._origin
        return max(0.0, min((now - began) * (1 - fraction) / (fraction - first), self.deadline - now))

    def update(self) -> None:
        """Show the progress, if enough time has passed since it was last shown."""
        now = time.monotonic()
        if now < self._due:
            return
        fraction, words = self._done()
        if self._origin is None:
            if fraction == self._fraction_at_start:
                return
            self._origin = now, fraction
        self._due = now + (BAR_INTERVAL if self._bar else LINE_INTERVAL)
        if not self._has_hinted and (hint := self._strategy.hint()):
            self._has_hinted = True
            say(f"note: {hint}")
        parts = [words]
        if best := self._strategy.winner():
            which = ", ".join(filter(None, (f"trial {best.number}", self._ledger.workload.name_of(best))))
            parts.append(f"best {self._strategy.goal.metric} {best.value:.5g} ({which})")
        if (left := self.seconds_left()) is not None:
            parts.append(f"about {timedelta(seconds=round(left))} left")
        if self._bar:
            self._bar.update(self._task, completed=fraction, description=", ".join(parts))
        else:
            say(", ".join(parts))

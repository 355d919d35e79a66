"""Shows how far a study is, its best trial so far, and the time left."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from statistics import median
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar

from ..console import say
from ..search.state import SearchState

#: Seconds between updates of a bar, and between lines when standard error is not a terminal.
BAR_INTERVAL, LINE_INTERVAL = 0.25, 10.0
#: A study of so many trials, whose first ones typically take so long, is told of ladders.
MANY_TRIALS, SLOW_SECONDS = 8, 15.0
#: So many must have been timed, since one may be of a slow method, or have waited for a compiler.
FEWEST_TIMED = 3


class Progress:
    def __init__(self, search: SearchState, deadline: float) -> None:
        self.search, self.deadline = search, deadline
        self._has_suggested = False
        self._bar = None
        if sys.stderr.isatty():
            text = TextColumn("{task.description}", markup=False)
            self._bar = Bar(SpinnerColumn(), BarColumn(12), text, console=Console(stderr=True), transient=True)
            self._task = self._bar.add_task("starting workers", total=1)
        self._due = 0.0
        self._origin: tuple[float, float] | None = None
        self._first = search.progress()[0]

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()

    def _suggest_ladder(self) -> None:
        """Once, and as soon as the trials' pace is known."""
        study = self.search.study
        if self._has_suggested or study.ladder or study.function or study.compare or study.shapes:
            return
        begun = [trial for trial in self.search.trials[:MANY_TRIALS] if trial.evaluations]
        if len(begun) < FEWEST_TIMED or next(iter(self.search.arms.values())).budget < MANY_TRIALS:
            return
        seconds = median(trial.busy * study.budget.evaluations / len(trial.evaluations) for trial in begun)
        if seconds >= SLOW_SECONDS:
            self._has_suggested = True
            say(
                f"note: a trial takes about {seconds:.0f} s. With `ladder: auto`, a study tunes smaller stand-ins "
                "first, and costs three such runs in all"
            )

    def seconds_left(self) -> float | None:
        """None until the pace is known."""
        now, fraction = time.monotonic(), self.search.progress()[0]
        if self._origin is None or fraction <= self._origin[1]:
            return None
        began, first = self._origin
        return max(0.0, min((now - began) * (1 - fraction) / (fraction - first), self.deadline - now))

    def update(self) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        fraction, words = self.search.progress()
        if self._origin is None:  # the pace is measured from the first result on, so that start-up is not in it
            if fraction == self._first:
                return
            self._origin = now, fraction
        self._due = now + (BAR_INTERVAL if self._bar else LINE_INTERVAL)
        self._suggest_ladder()
        parts = [words]
        if best := self.search.winner():
            which = ", ".join(filter(None, (f"trial {best.number}", self.search.name_of(best))))
            parts.append(f"best {self.search.space.metric} {best.value:.5g} ({which})")
        if (left := self.seconds_left()) is not None:
            parts.append(f"about {timedelta(seconds=round(left))} left")
        if self._bar:
            self._bar.update(self._task, completed=fraction, description=", ".join(parts))
        else:
            say(", ".join(parts))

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
from ..search.state import SearchState
from ..storage.credit import warm_name

#: Seconds between updates of a bar, and between lines when standard error is not a terminal.
BAR_INTERVAL, LINE_INTERVAL = 0.25, 10.0


class Progress:
    def __init__(self, search: SearchState, deadline: float) -> None:
        self.search, self.deadline = search, deadline
        self.trials = sum(max(arm.budget, len(arm.trials)) for arm in search.arms.values())
        self._bar = None
        if sys.stderr.isatty():
            text = TextColumn("{task.description}", markup=False)
            self._bar = Bar(SpinnerColumn(), BarColumn(12), text, console=Console(stderr=True), transient=True)
            self._task = self._bar.add_task("starting workers", total=1)
        self._due = 0.0
        self._origin: tuple[float, float] | None = None
        self._first = self._fraction()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()

    def _fraction(self) -> float:
        search, confirm = self.search, self.search.study.search.confirm
        running = sum(len(trial.evaluations) for members in search.packs.values() for trial in members)
        reruns = sum(rerun.state != "running" for seeds in search.reruns.values() for rerun in seeds.values())
        planned = len(search.seeds) * (confirm.top if confirm and not search.study.compare else len(search.arms))
        done = search.counts.total() + reruns + running / search.study.budget.evaluations
        return min(1.0, done / (self.trials + planned))

    def update(self) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        fraction = self._fraction()
        if self._origin is None:  # the pace is measured from the first result on, so that start-up is not in it
            if fraction == self._first:
                return
            self._origin = now, fraction
        self._due = now + (BAR_INTERVAL if self._bar else LINE_INTERVAL)
        parts = [f"{self.search.counts.total()}/{self.trials} trials"]
        if best := self.search.winner():
            name = warm_name(best.warm_objective) if best.kept_warm_start else best.point["method"]
            parts.append(f"best {self.search.space.metric} {best.value:.5g} (trial {best.number}, {name})")
        if fraction > self._origin[1]:
            left = min((now - self._origin[0]) * (1 - fraction) / (fraction - self._origin[1]), self.deadline - now)
            parts.append(f"about {timedelta(seconds=round(max(0, left)))} left")
        if self._bar:
            self._bar.update(self._task, completed=fraction, description=", ".join(parts))
        else:
            say(", ".join(parts))

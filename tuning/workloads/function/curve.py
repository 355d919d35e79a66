"""Decides which of a trial's reports are recorded, so that a function may report at every step of a long run."""

from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]

#: The first so many reports are all recorded. After them, each doubling of their number adds an eighth as many.
ALL_UP_TO = 1000


@dataclass
class TrialCurve:
    """How far a trial is. A checkpoint holds this."""

    reports: int = 0
    #: How many of those have become evaluations.
    recorded: int = 0
    seconds: float = 0.0
    #: The best loss so far, and the report that had it.
    best_loss: float | None = None
    best_report: int = 0
    #: The rows since the last that was recorded: the best so far if it is among them, and the latest.
    held: tuple[Row, ...] = ()

    def add(self, row: Row, loss: float, seconds: float) -> list[Row]:
        """Take the next report, which has taken so many seconds. Return the rows that are now due."""
        self.reports, self.seconds = self.reports + 1, self.seconds + seconds
        if self.best_loss is None or loss < self.best_loss:
            self.best_loss, self.best_report = loss, self.reports
        best = [each for each in self.held if each["evaluation"] == self.best_report]
        self.held = (*best, row | {"evaluation": self.reports, "seconds": self.seconds})
        doublings = ((self.reports - 1) // ALL_UP_TO).bit_length()
        return self.flush() if not doublings or self.reports % (4 << doublings) == 0 else []

    def flush(self) -> list[Row]:
        rows, self.held = list(self.held), ()
        self.recorded += len(rows)
        return rows

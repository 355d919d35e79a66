"""Knows how long each running pack has taken, and how long it has been silent."""

from collections.abc import Iterator
from time import monotonic

#: A pack is quiet after so many seconds without an outcome, and so many times the longest wait for one so far.
QUIET_SECONDS, QUIET_FACTOR = 30.0, 5


class Clock:
    """Times the running packs. `minutes` is the most that one may take, or None for no limit."""

    def __init__(self, minutes: float | None) -> None:
        self.minutes = minutes
        self._longest_wait = 0.0
        self._began: dict[int, float] = {}
        self._heard: dict[int, float] = {}
        #: The silence after which a pack was last named.
        self._named: dict[int, float] = {}

    def start(self, pack: int, seconds_used: float = 0.0) -> None:
        self._began[pack], self._heard[pack] = monotonic() - seconds_used, monotonic()

    def heard(self, pack: int) -> None:
        """Note that a pack has just given an outcome."""
        if pack in self._heard:
            self._longest_wait = max(self._longest_wait, monotonic() - self._heard[pack])
            self._heard[pack] = monotonic()
            self._named.pop(pack, None)

    def stop(self, pack: int) -> None:
        for times in (self._began, self._heard, self._named):
            times.pop(pack, None)

    def is_overdue(self, pack: int) -> bool:
        return self.minutes is not None and pack in self._began and monotonic() - self._began[pack] > 60 * self.minutes

    def overdue(self) -> list[int]:
        return list(filter(self.is_overdue, self._began))

    def gone_quiet(self) -> Iterator[tuple[int, float]]:
        """Yield the quiet packs, with the seconds of their silence. A pack comes again whenever those have doubled."""
        usual = max(QUIET_SECONDS, QUIET_FACTOR * self._longest_wait)
        for pack, heard in self._heard.items():
            silence = monotonic() - heard
            if silence > max(usual, 2 * self._named.get(pack, 0)):
                self._named[pack] = silence
                yield pack, silence

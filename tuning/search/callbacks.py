"""Tells the user's callbacks of evaluations and of trials' ends, once the journal has them."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from ..console import say
from ..errors import InputError, describe
from ..record.trial import Trial

Callback = Callable[[dict[str, Any]], object]


class Callbacks:
    def __init__(self, functions: Sequence[Callback] = ()) -> None:
        if not isinstance(functions, Sequence) or not all(map(callable, functions)):
            raise InputError("callbacks must be a list of functions, each of which takes one event")
        self._functions, self._warned = functions, False
        self._waiting: list[dict[str, Any]] = []

    def _add(self, event: str, trial: Trial, **more: Any) -> None:
        if self._functions and trial.role != "probe":
            about = {"trial": trial.number, "seed": trial.config["seed"], "settings": trial.point}
            self._waiting.append({"event": event, **about, "config": trial.config, **more})

    def evaluated(self, trial: Trial) -> None:
        for row in trial.evaluations[-1]["rows"]:
            self._add("evaluation", trial, **row)

    def ended(self, trial: Trial) -> None:
        self._add("trial_end", trial, state=trial.state, value=trial.value, error=trial.error)

    def call(self) -> None:
        """Send the events so far. A callback that raises, as when a logging server is down, does not end the study."""
        events, self._waiting = self._waiting, []
        for event in events:
            for function in self._functions:
                try:
                    function(copy.deepcopy(event))
                except Exception as error:
                    if not self._warned:
                        say(f"warning: a callback raised {describe(error)}; the study goes on, with no more warnings")
                    self._warned = True

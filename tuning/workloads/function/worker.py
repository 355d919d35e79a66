"""Runs one trial of the user's training function, a yield at a time."""

import copy
import inspect
import math
import random
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import chdir
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import InputError, describe, is_out_of_memory, spoils_process
from ...training import user_code
from ...training.inputs import Inputs
from ...training.loop import Evaluation
from ...training.orders import CHECKPOINT_RATE, CHECKPOINT_SECONDS, Order, Outcome
from .kept_state import KeptState, current

#: The most numbers that one yield may have.
MOST_NUMBERS = 200
_ENDED = object()


def _numbers(result: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the single numbers of a result by name. Nested keys are joined by a slash, as in Ray Tune."""
    for key, value in result.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif isinstance(value, Real):
            yield f"{prefix}{key}", float(value)
        elif isinstance(value, torch.Tensor | np.ndarray) and math.prod(value.shape) == 1:
            yield f"{prefix}{key}", float(value.item())


def _checked(result: Any, metric: str) -> dict[str, float | None]:
    """Return the numbers of one yield. A bare number is the metric."""
    numbers = dict(_numbers(result if isinstance(result, Mapping) else {metric: result}))
    if metric not in numbers:
        others = f"; its numbers are {', '.join(numbers)[:200]}" if numbers else f", but {result!r:.100}"
        raise InputError(f"the function yielded no number named {metric}{others}")
    if not math.isfinite(numbers[metric]):
        raise InputError(f"the function yielded {numbers[metric]} as {metric}")
    if len(numbers) > MOST_NUMBERS:
        raise InputError(f"the function yielded {len(numbers):,} numbers at once, and at most {MOST_NUMBERS} are kept")
    return {name: number if math.isfinite(number) else None for name, number in numbers.items()}


def _results(run: Mapping[str, Any]) -> Iterator[Any]:
    """Call the function and yield its results. The global generators are seeded, so earlier trials do not matter."""
    function, seed = user_code.find(run["function"], run["imports"] and Path(run["imports"])), run["seed"]
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    returned = function(copy.deepcopy(run["settings"]) | {"seed": seed})
    if inspect.isgenerator(returned):
        yield from returned
    elif returned is not None:
        yield returned


def _with_place(error: Exception) -> str:
    """Describe an error, with the innermost line of the user's own file."""
    if isinstance(error, InputError):
        return str(error)
    theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    own = [frame for frame in theirs if frame.filename == theirs[0].filename]
    return describe(error) + "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in own[-1:])


class FunctionWorker:
    def __init__(
        self,
        order: Order,
        inputs: Inputs,
        device: torch.device,
        node: str = "local",
        gpu: str = "",
        rank: int | None = None,
    ) -> None:
        """The function reads its own data, and picks its own device among those that Ray shows it."""
        ((self._trial, self._run),) = order.runs.items()
        self._place, self._state, self._results = (node, gpu), KeptState(order.checkpoint), _results(self._run)
        self._save_after = time.monotonic() + CHECKPOINT_SECONDS

    def advance(self) -> Outcome:
        """Run up to the next yield, or to the function's end."""
        outcome, directory = Outcome(*self._place), Path(self._run["directory"])
        token = current.set(self._state)
        try:
            with chdir(directory if directory.is_dir() else Path.cwd()):
                self._fill(outcome)
        except Exception as error:
            outcome.error, outcome.spoiled = _with_place(error), spoils_process(error)
            outcome.out_of_memory = is_out_of_memory(error)
        finally:
            current.reset(token)
        outcome.ended = time.time()
        return outcome

    def keep(self, members: list[int]) -> None:
        """Do nothing, since it has only one trial."""

    def _fill(self, outcome: Outcome) -> None:
        state, began = self._state, time.perf_counter()
        result = next(self._results, _ENDED)
        outcome.busy = time.perf_counter() - began
        if result is _ENDED and not state.yields:
            raise InputError("the function ended with no numbers; yield them, also in place of tune.report")
        if result is _ENDED:
            outcome.evaluation, outcome.finished = state.yields, True
            return
        numbers = _checked(result, self._run["metric"])
        state.yields, state.seconds = state.yields + 1, state.seconds + outcome.busy
        value = numbers[self._run["metric"]]
        row = {"seed": self._run["seed"], "evaluation": state.yields, "seconds": state.seconds, "value": value}
        row["numbers"] = numbers
        outcome.evaluation, outcome.members = state.yields, {self._trial: Evaluation(value, [row])}
        if state.yields >= self._run["budget"]["evaluations"]:
            row["cut"] = next(self._results, _ENDED) is not _ENDED  # what follows its last yield may save a model
            outcome.finished = True
        elif state.things and time.monotonic() > self._save_after:
            outcome.checkpoint = state.checkpoint()
            self._save_after = time.monotonic() + max(CHECKPOINT_SECONDS, len(outcome.checkpoint) / CHECKPOINT_RATE)

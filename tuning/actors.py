"""Tune's actor manager, changed so that a study outlives any worker and learns why it died."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray.air.execution import PlacementGroupResourceManager
from ray.air.execution._internal import RayActorManager
from ray.exceptions import RayActorError, RayTaskError


class Actors(RayActorManager):
    """Stock Tune ends the whole experiment when Ray kills a worker for lack of memory, and gives callbacks no
    cause for any other death. It has no setting for either."""

    #: Why the latest worker died.
    error: Exception

    def _actor_start_failed(self, tracked_actor: Any, exception: Exception) -> None:
        self.error = exception
        super()._actor_start_failed(tracked_actor, exception)

    def _actor_task_failed(self, tracked_actor_task: Any, exception: Exception) -> None:
        self.error = exception
        known = isinstance(exception, RayActorError | RayTaskError)
        super()._actor_task_failed(tracked_actor_task, exception if known else RayActorError(error_msg=str(exception)))


@contextmanager
def managed_actors() -> Iterator[Actors]:
    """The manager that a Tune experiment uses if it starts in this context."""
    actors = Actors(PlacementGroupResourceManager())
    with patch("ray.tune.execution.tune_controller.RayActorManager", lambda resource_manager: actors):
        yield actors

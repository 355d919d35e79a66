"""Every private part of Ray that we use, each with its reason. pyproject.toml caps Ray at the tested minor version.

Each function imports what it needs, since Tune takes seconds to import and a refused address needs none of it.
"""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import DEFAULT, patch


def usable_cpus() -> float:
    """The CPUs that a local Ray would count, a container's limit included. Publicly, only a started Ray tells."""
    from ray._private.utils import get_num_cpus

    return float(get_num_cpus(override_docker_cpu_warning=True))


def address_of_local_cluster() -> str:
    """What "auto" stands for. `ray.init` finds it too, but retries a stale one for minutes before we can check it."""
    from ray._private.services import canonicalize_bootstrap_address_or_die

    return canonicalize_bootstrap_address_or_die("auto")


def servers_in_group(group: int | None) -> AbstractContextManager[Any]:
    """Ray's servers start in this process group. `ray.init` has no setting for that."""
    from ray._private.services import ConsolePopen

    popen = ConsolePopen if group is None else partial(ConsolePopen, process_group=group)
    return patch("ray._private.services.ConsolePopen", popen)


def fewer_servers() -> AbstractContextManager[Any]:
    """A study's own Ray needs no autoscaler, nor the server that reports usage. They take seconds to start, and
    `ray.init` has no setting for either."""
    return patch.multiple("ray._private.node.Node", start_monitor=DEFAULT, start_api_server=DEFAULT)


def no_count_of_callbacks() -> AbstractContextManager[Any]:
    """For its usage report, even one that is turned off, Tune imports MLflow, Weights & Biases and Comet."""
    return patch("ray.air._internal.usage.tag_callbacks")


def own_sigterm_handler() -> AbstractContextManager[Any]:
    """Keeps `ray.init` from replacing our handler with one that exits at once, with code 15."""
    return patch("ray._private.utils.set_sigterm_handler")


def autoscales() -> bool:
    """Whether the cluster may grow, which no public call tells.

    Only an autoscaler's config names node types. Version 2 tells Ray the names; version 1 lists them in its
    status, where the nodes of a fixed cluster appear as node_ID.
    """
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client

    if any(node.ray_node_type_name for node in get_cluster_resource_state(internal_kv_get_gcs_client()).node_states):
        return True
    report = json.loads(_internal_kv_get("__autoscaling_status") or "{}").get("autoscaler_report", {})
    return any(not name.startswith("node_") for name in report.get("active_nodes", ()))


def forget_finished(trials: list[Any]) -> None:
    """A callback is given Tune's own list, which Tune looks through at every step. This keeps it short."""
    trials[:] = [trial for trial in trials if not trial.is_finished()]


@dataclass
class Deaths:
    #: Why the latest worker died.
    latest: Exception = field(default_factory=RuntimeError)


@contextmanager
def surviving_workers(*, end_actors: bool) -> Iterator[Deaths]:
    """A Tune experiment that starts in this context outlives any worker, and tells why it died.

    Stock Tune ends the whole experiment when Ray kills a worker for lack of memory, and gives callbacks no cause
    for any other death. It has no setting for either, so its actor manager is replaced.
    """
    from ray.air.execution import PlacementGroupResourceManager
    from ray.air.execution._internal import RayActorManager
    from ray.exceptions import RayActorError, RayTaskError

    deaths = Deaths()

    class Actors(RayActorManager):
        def _actor_start_failed(self, tracked_actor: Any, exception: Exception) -> None:
            deaths.latest = exception
            super()._actor_start_failed(tracked_actor, exception)

        def _actor_task_failed(self, tracked_actor_task: Any, exception: Exception) -> None:
            deaths.latest = exception
            if not isinstance(exception, RayActorError | RayTaskError):
                exception = RayActorError(error_msg=str(exception))
            super()._actor_task_failed(tracked_actor_task, exception)

    actors = Actors(PlacementGroupResourceManager())
    with patch("ray.tune.execution.tune_controller.RayActorManager", lambda resource_manager: actors):
        try:
            yield deaths
        finally:
            if end_actors:
                actors.cleanup()


def actor_of(trial: Any) -> Any:
    """A running Tune trial's actor, so that one that hangs can be killed. Tune itself only asks an actor to stop."""
    return trial.temporary_state.ray_actor

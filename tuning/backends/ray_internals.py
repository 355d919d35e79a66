"""Every private part of Ray that we use, each with its reason. pyproject.toml caps Ray at the tested minor version.

Each function imports what it needs, since Tune takes seconds to import and a refused address needs none of it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import DEFAULT, patch


def usable_cpus() -> float:
    """Count the CPUs as a local Ray would, within a container's limit. The public way needs a started Ray."""
    from ray._private.utils import get_num_cpus

    return float(get_num_cpus(override_docker_cpu_warning=True))


def short_folder() -> dict[str, Any]:
    """Return an argument that moves Ray's files to /tmp, if they would lie too deep for the path of a socket."""
    from ray._common.utils import get_default_ray_temp_dir

    socket = f"{get_default_ray_temp_dir()}/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store.1"
    return {"_temp_dir": f"/tmp/ray-{os.getuid()}"} if len(os.fsencode(socket)) > 103 else {}


def address_of_local_cluster() -> str:
    """Return the address that "auto" stands for, so that we can check it. `ray.init` retries a stale one for long."""
    from ray._private.services import canonicalize_bootstrap_address_or_die

    return canonicalize_bootstrap_address_or_die("auto")


def servers_in_group(group: int | None) -> AbstractContextManager[Any]:
    """Make Ray start its servers in this process group. `ray.init` has no setting for that."""
    from ray._private.services import ConsolePopen

    popen = ConsolePopen if group is None else partial(ConsolePopen, process_group=group)
    return patch("ray._private.services.ConsolePopen", popen)


def fewer_servers() -> AbstractContextManager[Any]:
    """Keep `ray.init` from starting the autoscaler and the server that reports usage, which take seconds."""
    return patch.multiple("ray._private.node.Node", start_monitor=DEFAULT, start_api_server=DEFAULT)


def no_count_of_callbacks() -> AbstractContextManager[Any]:
    """Keep Tune from importing MLflow, Weights & Biases and Comet for a usage report that is turned off."""
    return patch("ray.air._internal.usage.tag_callbacks")


def parameters_left_alone() -> AbstractContextManager[Any]:
    """Keep `ray.init` from taking the values of the user's `tune.with_parameters`, which would end with our Ray."""
    from ray._private.worker import _post_init_hooks

    others = [hook for hook in _post_init_hooks if hook.__qualname__ != "_ParameterRegistry.flush"]
    return patch("ray._private.worker._post_init_hooks", others)


def own_sigterm_handler() -> AbstractContextManager[Any]:
    """Keep `ray.init` from replacing our handler with one that exits at once, with code 15."""
    return patch("ray._private.utils.set_sigterm_handler")


def autoscales() -> bool:
    """Tell whether the cluster may grow, which no public call tells.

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
    """Drop finished trials from Tune's own list, which callbacks are given, since Tune reads it all at every step."""
    trials[:] = [trial for trial in trials if not trial.is_finished()]


@dataclass
class Deaths:
    #: Why the latest worker died.
    latest: Exception = field(default_factory=RuntimeError)


@contextmanager
def surviving_workers(*, end_actors: bool) -> Iterator[Deaths]:
    """Make a Tune experiment that starts in this context outlive any worker, and note why that died.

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
    """Return a running Tune trial's actor, so that one that hangs can be killed. Tune only asks it to stop."""
    return trial.temporary_state.ray_actor

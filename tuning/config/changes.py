"""A run that goes on from a checkpoint with other settings: they become one more of its `changes`."""

from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter

from msvr.algorithms.settings import CHANGEABLE, Settings
from msvr.datasets.spec import PATH_KEYS

from ..errors import InputError
from .run import RunConfig

#: What may differ and is no change: where files lie, and how the same steps are computed.
INCIDENTAL: dict[str, Any] = {
    "imports": True,
    "threads": True,
    "data": {*PATH_KEYS, "table", "loaders"},
    "model": {"weights", "id"},
    "solver": {"micro_batch", "compile", "cuda_graph"},
}


def essentials(run: RunConfig) -> dict[str, Any]:
    """As plain JSON."""
    return run.model_dump(mode="json", exclude=INCIDENTAL)


def settings_of(solver: dict[str, Any]) -> Settings:
    return TypeAdapter(Settings).validate_python(solver)


def _differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    """A key that only a later release has is left out."""
    if isinstance(before, dict) and isinstance(now, dict) and not key.endswith("_options"):
        for name in before:
            yield from _differences(before[name], now.get(name), f"{key}.{name}" if key else name)
    elif before != now:
        yield key


def with_change(solver: dict[str, Any], given_before: dict[str, Any], given: RunConfig, samples: int) -> dict[str, Any]:
    """The `solver` section of the whole run, if it is `given` this config after so many samples.

    `solver` is that of the run so far, and `given_before` the `essentials` of the config that it was last given.
    """
    if settings_of(solver) == given.solver:  # as when an exported config is restored
        given_before = given_before | {"solver": essentials(given)["solver"]}
    change = {}
    for key in _differences(given_before, now := essentials(given)):
        section, _, name = key.partition(".")
        if section != "solver" or name not in CHANGEABLE:
            raise InputError(
                f"{key} differs from the checkpoint's, and cannot change during a run; "
                "only the solver's rates, batch and rule can"
            )
        change[name] = now["solver"][name]
    if given.budget.samples and samples >= given.budget.samples:  # no step is left that it could act on
        return solver
    if not change or not samples:
        return solver | change
    changes = {each["samples"]: each for each in solver.get("changes") or ()}
    changes[samples] = changes.get(samples, {"samples": samples}) | change
    return solver | {"changes": [changes[each] for each in sorted(changes)]}

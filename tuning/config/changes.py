"""A run that goes on from a checkpoint with other settings: they become one more of its `changes`."""

from typing import Any

from pydantic import TypeAdapter

from msvr.algorithms.settings import CHANGEABLE, Settings

from ..errors import InputError
from .differences import Effect, differences
from .run import RunConfig


def as_json(run: RunConfig) -> dict[str, Any]:
    """Return the config as plain values, without a data frame that it may hold."""
    return run.model_dump(mode="json", exclude={"data": {"table"}})


def settings_of(solver: dict[str, Any]) -> Settings:
    return TypeAdapter(Settings).validate_python(solver)


def with_change(solver: dict[str, Any], given_before: dict[str, Any], given: RunConfig, samples: int) -> dict[str, Any]:
    """Return the `solver` section of the whole run, if it is `given` this config after so many samples.

    `solver` is that section for the run so far, and `given_before` is the config that the run was last given.
    """
    if settings_of(solver) == given.solver:  # as when an exported config is restored
        given_before = given_before | {"solver": as_json(given)["solver"]}
    change = {}
    for key, _, value in differences(given_before, as_json(given), Effect.MEANING):
        section, _, name = key.partition(".")
        if section != "solver" or name not in CHANGEABLE:
            raise InputError(
                f"{key} differs from the checkpoint's, and cannot change during a run; "
                "only the solver's rates, batch and rule can"
            )
        change[name] = value
    if given.budget.samples and samples >= given.budget.samples:  # no step is left that it could act on
        return solver
    if not change or not samples:
        return solver | change
    changes = {each["samples"]: each for each in solver.get("changes") or ()}
    changes[samples] = changes.get(samples, {"samples": samples}) | change
    return solver | {"changes": [changes[each] for each in sorted(changes)]}

"""Turns what a user of Ray Tune has in hand into a study's own terms: a `param_space`, and a wrapped function.

It reads Tune's objects by their attributes, so that checking a study never imports Ray.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from ..errors import InputError


def translated(study: Mapping[str, Any]) -> dict[str, Any]:
    """Return a study of the user's own code, with nothing of Tune's left in it."""
    result, function, space = dict(study), study.get("function"), study.get("space")
    if isinstance(space, Mapping) and _is_searched(space):
        result["space"] = _space(space, "space", in_choice=False)
        if isinstance(space.get("seed"), int):
            result.setdefault("seed", result["space"].pop("seed"))
    if asked := getattr(getattr(function, "_resources", None), "required_resources", None):  # of `with_resources`
        amounts = {"cpu": asked.get("CPU") or 1, "gpu": asked.get("GPU", 0)}
        if isinstance(given := study.get("resources") or {}, Mapping):
            result["resources"] = amounts | dict(given)
    if callable(function):
        result["function"] = _with_own_parameters(function)
    return result


def _with_own_parameters(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn the result of `tune.with_parameters` into a `partial`, which needs no object store."""
    if not inspect.isfunction(function) or function.__module__ != "ray.tune.trainable.util":
        return function
    held = inspect.getclosurevars(function).nonlocals
    values = {key: held["parameter_registry"].get(held["prefix"] + key) for key in sorted(held.get("keys", ()))}
    return partial(_with_own_parameters(held["trainable"]), **values)


def _is_domain(content: Any) -> bool:
    return any(kind.__module__ == "ray.tune.search.sample" for kind in type(content).__mro__)


def _is_searched(content: Any) -> bool:
    if isinstance(content, Mapping):
        return "grid_search" in content or any(map(_is_searched, content.values()))
    return any(map(_is_searched, content)) if isinstance(content, list | tuple) else _is_domain(content)


def _space(content: Any, key: str, *, in_choice: bool) -> Any:
    """Translate a part of a `param_space`. There a list is a value, so here it becomes a choice of one."""
    options = getattr(content, "categories", None) if _is_domain(content) else None
    if isinstance(content, Mapping) and "grid_search" in content:
        options = list(content["grid_search"])
    if options is not None:
        choices = [_space(option, key, in_choice=True) for option in options]
        return {"choice": choices} if in_choice else choices
    if _is_domain(content):
        return _range(content, key)
    if isinstance(content, Mapping):
        return {name: _space(each, f"{key}.{name}", in_choice=in_choice) for name, each in content.items()}
    if type(content) in (list, tuple):
        items = type(content)(_space(item, key, in_choice=True) for item in content)
        return items if in_choice else [items]
    return content


def _range(domain: Any, key: str) -> dict[str, Any]:
    sampler = domain.get_sampler()
    step, spread = getattr(sampler, "q", None), str(getattr(sampler, "sampler", sampler))
    if not hasattr(domain, "lower") or spread not in ("Uniform", "LogUniform"):
        raise InputError(
            f"{key}: a search cannot learn from tune.sample_from or tune.randn; "
            "use a range or a choice, or work the value out inside the function"
        )
    kind = int if type(domain).__name__ == "Integer" else float
    low, high = domain.lower, domain.upper
    if kind is int and step in (None, 1):  # Tune never draws the upper end of these
        step, high = 1, high - 1
    elif step:  # Tune draws the multiples of the step
        low = math.ceil(round(low / step, 9)) * Decimal(str(step))
    return {"low": kind(low), "high": kind(high), "log": spread == "LogUniform", "step": step and kind(step)}

"""A run config, as `msvr export` prints it, turned into settings under the names that `space` has for them."""

from collections.abc import Mapping
from typing import Any

from msvr.algorithms.parts.kinds import PART_KINDS

#: The batch shape and the budget at which a config's rates hold. Only settings from a config have this key.
REFERENCE = "reference"
#: A warm start sets this option, so it is no setting of its own.
DERIVED = "model.class_odds"


def is_run_config(content: Any) -> bool:
    return isinstance(content, Mapping) and isinstance(content.get("solver"), Mapping)


def is_exported(settings: Mapping[str, Any]) -> bool:
    return REFERENCE in settings


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run config's settings. Its data, budget, seed and model name are no settings, and are left out."""
    settings = {REFERENCE: None, **config["solver"]}
    sections = {kind: settings.pop(f"{kind}_options", None) for kind in PART_KINDS}
    sections |= {owner: config.get(owner) for owner in ("objective", "model", "problem")}
    if objective := sections["objective"]:
        settings["objective"] = objective.get("name") if isinstance(objective, Mapping) else objective
    for owner, options in sections.items():
        if isinstance(options, Mapping):
            settings |= {f"{owner}.{name}": value for name, value in options.items() if name != "name"}
    settings.pop(DERIVED, None)
    return settings

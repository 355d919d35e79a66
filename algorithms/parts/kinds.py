"""The three kinds of part that a solver's settings name."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..options import Option, declared_options
from ..own.names import name_of
from .methods import METHODS, method_named
from .rules import RULE_NAMES, RULES, rule_named
from .updates import UPDATES, update_named


class PartKind(NamedTuple):
    built_in: Mapping[str, Any]
    #: The names that a setting may have, beside those of the user's own parts.
    names: tuple[str, ...]
    #: From a part's name to its options.
    options: Callable[[str], Mapping[str, Option]]

    def name_of(self, part: Any) -> Any:
        """The name of a part that was given as an object. Anything else is returned as it is."""
        if not (callable(part) or hasattr(part, "options")):
            return part
        return next((name for name, known in self.built_in.items() if known is part), None) or name_of(part)


PART_KINDS = {
    "method": PartKind(METHODS, tuple(METHODS), lambda name: method_named(name).options),
    # No rule that "theorem" or "stagewise" may stand for has options, so any method will do.
    "rule": PartKind(RULES, RULE_NAMES, lambda name: rule_named(name, "sox").options),
    "update": PartKind(UPDATES, tuple(UPDATES), lambda name: declared_options(update_named(name))),
}

"""What the parts of a step have in common. Importing this module does not import torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from torch import Tensor


class Part:
    """A piece of the recursion, with all that it carries from step to step in `state`.

    In a pack, every tensor there has the members on its first axis. No two parts use the same name.
    A part may have options, which are class attributes of the type `Option`.
    """

    #: The names that may stand in `state`.
    keeps: tuple[str, ...] = ()
    #: Its attributes that, like its state, have the members on their first axis.
    by_member: tuple[str, ...] = ()

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self.state = {} if state is None else state

    def with_options(self, given: Mapping[str, Any] | None) -> Self:
        """Take those that are this part's. A method's options are its tracker's and its estimate's together."""
        for name, value in given.items() if given else ():
            if hasattr(type(self), name):
                setattr(self, name, value)
        return self

    def load(self, tensors: dict[str, Tensor], convert: Callable[[Tensor], Tensor]) -> None:
        """Take this part's share of a pack's tensors."""
        self.state = {name: convert(tensors[name]) for name in self.keeps if name in tensors}

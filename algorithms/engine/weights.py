"""A pack's weights."""

from torch import Tensor

from ..parts.part import Part


class Weights(Part):
    """w_t and, for a method that looks back, w_{t−1}: (members, weights)."""

    keeps = ("w", "w_before")
    by_member = ("lr_scale",)

    def __init__(self, w: Tensor) -> None:
        super().__init__({"w": w})
        #: What η is multiplied by for each weight, or None.
        self.lr_scale: Tensor | None = None

    @property
    def now(self) -> Tensor:
        return self.state["w"]

    @property
    def before(self) -> Tensor:
        return self.state["w_before"]

    def begin(self, *, looks_back: bool) -> None:
        if looks_back:
            self.state["w_before"] = self.now.clone()

    def remember(self) -> None:
        """Call this just before the weights move."""
        if "w_before" in self.state:
            self.before.copy_(self.now)

    def restart(self, member: int, w: Tensor) -> None:
        for tensor in self.state.values():
            tensor[member] = w

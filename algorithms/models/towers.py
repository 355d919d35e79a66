"""The model of pairs: a network for each side, or one for both."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..batches.sources import ModelInput
from ..errors import SettingError
from ..outputs import scores_in
from .words import BagOfWords


class Towers(nn.Module):
    """Each tower gives (rows, size). With one tower, both sides share it."""

    def __init__(self, towers: list[nn.Module], size: int) -> None:
        super().__init__()
        self.towers, self.size = nn.ModuleList(towers), size
        self.broadcasts = all(getattr(tower, "broadcasts", False) for tower in towers)
        self.width = max(2 * size, *(getattr(tower, "width", 1) for tower in towers))

    def embed(self, x: ModelInput, side: int) -> Tensor:
        """Unit vectors for rows of side 0 or 1."""
        return self._unit(self.towers[-side](x))

    def _unit(self, output: Any) -> Tensor:
        h = scores_in(output)
        if h.dim() < 2 or h.shape[-1] != self.size:
            raise SettingError(f"a tower must return shape (rows, {self.size}), not {tuple(h.shape)}")
        return normalize(h.to(torch.promote_types(h.dtype, torch.float32)), dim=-1)

    def forward(self, x: dict[str, ModelInput]) -> Tensor:
        """Both embeddings of each pair, side by side: (rows, 2 · size)."""
        if len(self.towers) == 1 and type(shared := self.towers[0]) is BagOfWords:
            sides: list[Any] = [x["a"], x["b"]]
            return torch.cat([self._unit(output) for output in shared.each(sides)], -1)
        return torch.cat([self.embed(x["a"], 0), self.embed(x["b"], 1)], -1)


class EachSide(nn.Module):
    """Passes each side of pairs through a module of its own, if it has one."""

    def __init__(self, a: nn.Module | None, b: nn.Module | None) -> None:
        super().__init__()
        self.a, self.b = a or nn.Identity(), b or nn.Identity()

    def forward(self, x: dict[str, ModelInput]) -> dict[str, ModelInput]:
        return {"a": self.a(x["a"]), "b": self.b(x["b"])}

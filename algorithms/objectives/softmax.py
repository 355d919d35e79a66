"""Ordinary training where every row has exactly one class: F is the mean softmax cross-entropy, and f(u) = u.

A block is a class, and its g the part of that mean which its own rows give, times the number of classes.
"""

from typing import Any

from torch import Tensor, nn

from ..errors import SettingError
from ..outputs import class_log_odds
from ..rows import Rows
from .cross_entropy import CrossEntropy
from .supervised import NEEDS_CLASSES


class Softmax(CrossEntropy):
    def __init__(self, model: nn.Module, train: Rows, **common: Any) -> None:
        super().__init__(model, train, **common | {"class_odds": False})  # steps are quicker on the raw outputs
        if not self.exclusive:
            raise SettingError(f"softmax {NEEDS_CLASSES}; use cross-entropy")

    def losses(self, blocks: Tensor, labels: Tensor, h: Tensor) -> Tensor:
        return self.log_chances(h).index_select(-2, blocks) * labels * -self.tasks

    def all_scores(self, rows: Rows) -> Tensor:
        """Metrics rank each class's log-odds. A raw output means nothing without the others of its row."""
        return class_log_odds(super().all_scores(rows).mT).mT

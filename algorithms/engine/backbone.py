"""`backbone_lr_scale`: another step size for all layers but the last."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..settings import Settings
from .evaluator import Evaluator


def backbone_scale(members: Sequence[Settings], evaluator: Evaluator) -> Tensor | None:
    """What η is multiplied by for each weight: (members, weights). None if that is 1 for all."""
    scales = [member.backbone_lr_scale for member in members]
    if set(scales) <= {1}:
        return None
    backbone, slow = set(evaluator.problem.backbone_parameters()), evaluator.parameters[0].new_tensor(scales)[:, None]
    return torch.cat(
        [(slow if p in backbone else torch.ones_like(slow)).expand(-1, p.numel()) for p in evaluator.parameters], 1
    )

"""The objectives as losses for your own training loop. docs/own-loop.md shows how they are used."""

from .auc import AUCLoss
from .contrastive import ContrastiveLoss
from .cox import CoxLoss
from .from_problem import ObjectiveLoss, StudyBatches
from .group_dro import GroupDROLoss
from .indexed import Indexed
from .means import FrechetLoss, TrackedCovariance, TrackedMean
from .ranking import APLoss, PartialAUCLoss
from .tracked import TrackedLoss

__all__ = [
    "APLoss",
    "AUCLoss",
    "ContrastiveLoss",
    "CoxLoss",
    "FrechetLoss",
    "GroupDROLoss",
    "Indexed",
    "ObjectiveLoss",
    "PartialAUCLoss",
    "StudyBatches",
    "TrackedCovariance",
    "TrackedLoss",
    "TrackedMean",
]

"""The public names of `scoring.metrics`: the validation metrics as plain functions."""

from .scoring.metrics import (
    OwnMetric,
    accuracy,
    average_precision,
    concordance,
    partial_auc,
    roc_auc,
    worst_group_accuracy,
)

__all__ = [
    "OwnMetric",
    "accuracy",
    "average_precision",
    "concordance",
    "partial_auc",
    "roc_auc",
    "worst_group_accuracy",
]

"""Metrics, and how a run is measured by them. This table can be read without importing torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MetricEntry:
    #: The class in judges.py that computes it, and knows its value by chance.
    judge: str
    #: The outcomes that it needs from the data.
    needs: tuple[str, ...]
    #: The objective that a study races against ordinary training for it.
    objective: str
    options: tuple[str, ...] = ()
    mode: str = "max"


METRICS = {
    "auc": MetricEntry("AUCJudge", ("y",), "auc"),
    "ap": MetricEntry("PrecisionJudge", ("y",), "ap"),
    "pauc": MetricEntry("PartialAUCJudge", ("y",), "pauc", ("max_fpr",)),
    "accuracy": MetricEntry("AccuracyJudge", ("y",), "auc"),
    "concordance": MetricEntry("ConcordanceJudge", ("time", "event"), "cox"),
    "worst-group-accuracy": MetricEntry("WorstGroupJudge", ("y", "group"), "group-dro"),
    "ndcg": MetricEntry("NDCGJudge", ("sides",), "contrastive", ("k",)),
    "recall": MetricEntry("RecallJudge", ("sides",), "contrastive", ("k",)),
}

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from msvr.algorithms import metrics
from msvr.algorithms.rows import Rows
from msvr.algorithms.scoring.judges import AccuracyJudge

cases = given(seed=st.integers(0, 10**6), rows=st.integers(2, 70), levels=st.sampled_from([1, 3, 10, 10**6]))
quick = settings(max_examples=40, derandomize=True, deadline=None)


@quick
@cases
def test_ranking_metrics_match_scikit_learn_with_ties(seed, rows, levels):
    random = np.random.default_rng(seed)
    scores, labels = random.integers(levels, size=(2, 3, rows)).astype("float32"), random.random((3, rows)) < 0.3
    labels[:, :2] = [True, False]
    pairs = [
        (metrics.roc_auc, roc_auc_score),
        (metrics.average_precision, average_precision_score),
        (lambda s, y: metrics.partial_auc(s, y, 0.3), lambda y, s: roc_auc_score(y, s, max_fpr=0.3)),
    ]
    for ours, theirs in pairs:
        expected = [np.mean([theirs(y, s) for y, s in zip(labels, member, strict=True)]) for member in scores]
        assert ours(torch.tensor(scores), torch.tensor(labels)).tolist() == pytest.approx(expected, abs=1e-12)


@quick
@cases
def test_concordance_matches_a_count_of_pairs(seed, rows, levels):
    random = np.random.default_rng(seed)
    risk, time = random.integers(levels, size=(2, rows)).astype(float), random.integers(1, 8, size=rows)
    event = random.random(rows) < 0.6
    event[0], time[0] = True, 0
    comparable = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    expected = [((np.sign(member[:, None] - member) + 1) / 2)[comparable].mean() for member in risk]
    assert metrics.concordance(*map(torch.tensor, (risk, time, event))).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("metric", [metrics.roc_auc, metrics.average_precision])
def test_a_task_with_one_class_is_skipped_and_a_nan_stays_with_its_member(metric, monkeypatch):
    monkeypatch.setattr("msvr.algorithms.scoring.metrics.CHUNK", 1)
    labels = torch.tensor([[0, 1, 1], [0, 0, 0], [1, 1, 1]]).bool()
    scores = torch.tensor([[0.0, 1, 2], [0, torch.nan, 2]])[:, None].expand(2, 3, 3)
    assert metric(scores, labels).tolist() == pytest.approx([1, float("nan")], nan_ok=True)


def test_worst_group_accuracy():
    labels, group = torch.tensor([[1, 0, 1, 0], [0, 1, 0, 1]]).bool(), torch.tensor([0, 0, 2, 2])
    scores = torch.tensor([[2.0, 1, 1, 3], [1, 2, -1, 2]])
    assert metrics.worst_group_accuracy(scores, labels, group, exclusive=True) == 0.5
    assert metrics.worst_group_accuracy(scores[:, 2:], labels[:, 2:], group[2:], exclusive=False) == 0.75


def test_accuracy_counts_classes_or_labels_and_by_chance_gives_the_most_common_answer():
    y = torch.tensor([[1, 0], [0, 1], [1, 0], [1, 0]]).bool()
    scores = torch.tensor([[2.0, 1, -1, 3], [1, 2, -2, 4]])
    plain, masked = Rows(torch.zeros(4, 1), y), Rows(torch.zeros(4, 1), y, labelled=torch.arange(8).view(4, 2) < 5)
    of_classes, of_labels = AccuracyJudge(0.1, 10, exclusive=True), AccuracyJudge(0.1, 10, exclusive=False)
    assert of_classes.value(scores, plain) == 3 / 4
    assert of_labels.value(scores, plain) == 4 / 8
    assert of_labels.value(scores, masked) == 2 / 5
    assert of_classes.by_chance(2, plain) == of_labels.by_chance(2, plain) == 3 / 4
    assert of_classes.value(scores * torch.nan, plain).isnan()

"""The bootstrap of a held-out score, and how many rows of each kind it rests on."""

import numpy as np
import pytest
import torch

from msvr.algorithms.rows import Pairs, Rows
from msvr.algorithms.scoring import METRICS, held_out, judges


def test_resamples_of_fewer_rows_have_the_spread_of_all(monkeypatch):
    monkeypatch.setattr(held_out, "MOST_OUTPUTS", 250)
    values = torch.randn(4000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    score, rows = float(values.mean()), Rows(torch.zeros(4000, 1))
    resamples = held_out.resampled_scores(None, values[None], rows, score, by_row=values)
    assert np.std(resamples) == pytest.approx(float(values.std()) / 4000**0.5, rel=0.15)
    assert np.mean(resamples) == pytest.approx(score)


X, NUMBER = torch.zeros(20, 1), torch.arange(20)
LABELLED = Rows(X, torch.stack([NUMBER < 8, NUMBER < 17, NUMBER < 0], 1), group=(NUMBER < 2).long())
RAREST = {
    **dict.fromkeys(("auc", "ap", "pauc"), (LABELLED, (3, "negatives of one task"))),
    "concordance": (Rows(X, time=NUMBER, event=NUMBER < 5), (5, "events")),
    "worst-group-accuracy": (LABELLED, (2, "rows of one group")),
    **dict.fromkeys(("ndcg", "recall"), (Pairs(Rows(X), Rows(X)), (20, "queries"))),
}


@pytest.mark.parametrize("metric", METRICS)
def test_each_judge_knows_what_its_rows_have_fewest_of(metric):
    rows, expected = RAREST[metric]
    judge = getattr(judges, METRICS[metric].judge)(0.1, 10, False)
    assert held_out.rarest(judge.kinds_of_row(rows)) == expected


def test_masked_labels_do_not_count_and_a_subject_counts_once():
    judge = judges.AUCJudge(0.1, 10, False)
    assert held_out.rarest(judge.kinds_of_row(Rows(X, NUMBER < 8, labelled=NUMBER < 11))) == (3, "negatives")
    assert held_out.rarest(judge.kinds_of_row(Rows(X, NUMBER < 8)), NUMBER // 4) == (2, "subjects with positives")

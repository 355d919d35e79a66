"""The bootstrap of a held-out score, and how many rows of each kind it rests on."""

import numpy as np
import pytest
import torch

from msvr.algorithms.rows import Pairs, Rows
from msvr.algorithms.scoring import METRICS, held_out, judges


def test_resamples_of_fewer_rows_have_the_spread_of_all(monkeypatch):
    monkeypatch.setattr(held_out, "MOST_OUTPUTS", 500)
    values = torch.randn(1, 4000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    score, rows, shown = float(values.mean()), Rows(torch.zeros(4000, 1)), set()

    def mean(outputs, _):
        shown.add(outputs.numel())
        return outputs.mean()

    resamples = held_out.slow_resamples(mean, values, rows, score, torch.arange(4000))
    assert shown == {500}
    assert np.std(resamples) == pytest.approx(float(values.std()) / 4000**0.5, rel=0.15)
    assert np.mean(resamples) == pytest.approx(score)


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("metric", [name for name, entry in METRICS.items() if "sides" not in entry.needs])
def test_one_sort_gives_each_resample_the_value_of_its_own_rows(metric, seed):
    """With ties, a task so rare that some resamples lack it, and by turns masked labels and subjects."""
    generator = torch.Generator().manual_seed(seed)
    y, labelled = torch.rand(2, 70, 3, generator=generator) < torch.tensor([[[0.03, 0.3, 0.9]], [[0.8, 0.8, 0.8]]])
    time, group, event, subjects = torch.randint(20, (4, 70), generator=generator)
    outcomes = {"time": time, "event": event > 6, "group": group % 4, "labelled": labelled if seed % 2 else None}
    rows, subjects = Rows(torch.zeros(70, 1), y, **outcomes), subjects if seed > 1 else torch.arange(70)
    scores = (3 * torch.randn(3, 70, generator=generator) + 2 * y.T).round()
    judge = getattr(judges, METRICS[metric].judge)(0.3, 10, False)
    expected = held_out.slow_resamples(judge.value, scores, rows, 0.0, subjects)
    assert np.std(expected) > 0
    assert held_out.quick_resamples(judge.resampler(scores, rows), subjects) == pytest.approx(expected, abs=1e-12)


X, NUMBER = torch.zeros(20, 1), torch.arange(20)
LABELLED = Rows(X, torch.stack([NUMBER < 8, NUMBER < 17, NUMBER < 0], 1), group=(NUMBER < 2).long())
RAREST = {
    **dict.fromkeys(("auc", "ap", "pauc"), (LABELLED, (3, "negatives of one task"))),
    "accuracy": (LABELLED, (20, "rows")),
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

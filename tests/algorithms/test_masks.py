"""A masked label counts in neither the objective nor the metric."""

import pytest
import torch
from toys import make_objective, make_rows

from msvr.algorithms import check_problem
from msvr.algorithms.models.dense import linear
from msvr.algorithms.rows import Rows

FORMS = ["auc", "auc-per-block", "ap", "pauc", "cross-entropy"]


def masked_rows(flipped=False):
    rows = make_rows()
    labelled = torch.rand(rows.y.shape, generator=torch.Generator().manual_seed(1)) < 0.7
    return Rows(rows.x, rows.y ^ (~labelled & flipped), group=rows.group, labelled=labelled)


@pytest.mark.parametrize("form", FORMS)
def test_each_task_is_as_if_its_masked_rows_were_gone(form):
    rows = masked_rows()
    problem, objectives, scores, blocks = make_objective(form, linear, rows), [], [], []
    for task, own in enumerate(rows.labelled.T):
        alone = make_objective(form, linear, Rows(rows.x[own], rows.y[own, task]))
        alone.model.load_state_dict({name: value[task, None] for name, value in problem.model.state_dict().items()})
        objectives.append(alone.exact_objective() * alone.num_blocks)
        scores.append(alone.evaluate("train"))
        blocks.append(alone.num_blocks)
    torch.testing.assert_close(problem.exact_objective(), sum(objectives) / sum(blocks))
    torch.testing.assert_close(problem.evaluate("train"), sum(scores) / 3)


@pytest.mark.parametrize("form", [*FORMS, "group-dro"])
def test_batches_are_unbiased_and_what_stands_under_a_mask_is_never_read(form):
    problem, other = (make_objective(form, rows=masked_rows(flipped)) for flipped in (False, True))
    assert check_problem(problem, draws=100) == []
    assert (problem.exact_objective(), problem.evaluate("train")) == (other.exact_objective(), other.evaluate("train"))


def test_a_groups_loss_and_accuracy_are_means_over_the_labels_that_it_has():
    rows = masked_rows()
    problem = make_objective("group-dro", rows=rows)
    h, groups = problem.model(rows.x), [rows.labelled & (rows.group == group)[:, None] for group in range(4)]
    losses = torch.nn.functional.binary_cross_entropy_with_logits(h, rows.y.double(), reduction="none")
    torch.testing.assert_close(problem.exact_inner()[:, 0], torch.stack([losses[own].mean() for own in groups]))
    assert problem.evaluate("train") == min(((h > 0) == rows.y)[own].double().mean() for own in groups)

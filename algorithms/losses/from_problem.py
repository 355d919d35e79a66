"""Any objective of a study as a loss, with the batches that the study draws for it."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..batches.sources import ModelInput, count_rows, loaded
from ..engine.draws import Draws, stream_seed
from ..engine.evaluator import Evaluator
from ..errors import SettingError
from ..objectives.supervised import Supervised
from ..schedules.costs import start_chunk, starts_lazily
from ..schedules.schedule import Schedule
from ..settings import Settings
from .processes import process_count
from .tracked import BlockValues, TrackedLoss


class StudyBatch(NamedTuple):
    #: The model's input.
    x: ModelInput
    blocks: Tensor
    #: What the problem's `sample` returned: the rows' outcomes and weights.
    drawn: Any
    #: Each block's weight in the gradient.
    share: float


class StudyBatches:
    """The batches of a run with this schedule and this seed.

    Each seeds torch's global random stream as the run did, so dropout and augmentation repeat too.
    """

    def __init__(self, problem: Supervised, schedule: Schedule, seed: int = 0) -> None:
        self.problem, self._settings, self._seed = problem, schedule.settings, seed
        self._draws, self._done = Draws(Evaluator(problem), schedule, seed), 0

    def opening(self) -> Iterator[StudyBatch]:
        """One batch of every block, for `MSVR.start`; or none, if the start is lazy."""
        problem, draws = self.problem, self._draws
        if starts_lazily(problem, self._settings):
            return
        draws.evaluator.reseed(stream_seed(self._seed, "start"))
        every = torch.arange(problem.num_blocks, device=problem.device)
        for blocks in every.split(start_chunk(problem, *draws.batch(0))):
            drawn = problem.sample(blocks, draws.batch(0)[1], draws.items)
            yield StudyBatch(loaded(drawn.x), blocks, drawn, 1 / problem.num_blocks)

    def steps(self, count: int) -> Iterator[StudyBatch]:
        """Those of the next `count` steps."""
        for _ in range(count):
            blocks, drawn, masks = self._draws.next(self._done)
            self._done += 1
            batch = StudyBatch(loaded(drawn.x), blocks, drawn, 1 / len(blocks))
            self._draws.evaluator.reseed(masks or 0)
            yield batch


class ObjectiveLoss(TrackedLoss):
    """Computes g as a study's steps do, so it serves every objective, masked labels and your own included.

    >>> loss_fn = ObjectiveLoss(problem)
    >>> for batch in StudyBatches(problem, optimizer.schedule).steps(1000):
    ...     loss_fn(problem.model(batch.x), batch).backward()

    Its parameters are the problem's, without the model's.
    """

    def __init__(self, problem: Supervised, *, beta: float = Settings.beta, order: str | None = None) -> None:
        objective = copy.copy(problem)
        objective._modules = problem._modules | {"model": nn.Identity()}
        blocks = torch.arange(min(2, problem.num_blocks), device=problem.device)
        with torch.no_grad(), Evaluator(problem).own_randomness():
            drawn = problem.sample(blocks, 2, torch.Generator())
            h = next(problem.parameters()).new_zeros(problem.tasks, count_rows(drawn.x))
            width = problem.from_outputs(blocks, drawn, h).shape[-1]
        kind = torch.zeros(problem.num_blocks, dtype=torch.long)
        super().__init__(objective, kind, width, beta, order)
        self.backbone = problem.backbone_parameters()
        self._share = 1.0
        self.to(problem.device)

    def forward(self, output: Any, batch: StudyBatch) -> Tensor:
        if process_count() > 1:
            raise SettingError("ObjectiveLoss runs in one process; for several, use msvr train or another loss")
        self._share = batch.share
        return self.compute(self.objective.as_scores(output, batch.x), batch)

    def estimate(self, output: Tensor, *columns: Any) -> BlockValues:
        (batch,) = columns
        return BlockValues(batch.blocks, self.objective.from_outputs(batch.blocks, batch.drawn, output))

    def _shares(self, blocks: Tensor | None) -> float:
        return self._share

"""What the objectives on rows of data have in common: the rows, the model, and validation.

Such an objective estimates g in three separate steps: `sample` draws rows, `scores` runs the model on them, and
`from_outputs` turns the outputs into g.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from ..batches.division import Division
from ..batches.sources import ModelInput, Pending, count_rows, loaded, loader_count, prefetch
from ..errors import SettingError, unknown
from ..models.heads import head_name
from ..options import declared_options
from ..outputs import class_log_odds, scores_in
from ..problem import Problem, add_piece, evaluating, upload
from ..rows import Pairs, Rows
from ..scoring import METRICS, judges
from ..scoring.held_out import RESAMPLES, Assessment, Rarest, quick_resamples, rarest, slow_resamples
from ..scoring.judges import Judge
from ..scoring.metrics import OwnMetric
from . import OBJECTIVES

#: An exact pass holds about this many activations at once, over all its members.
ACTIVATIONS = 2**22
#: Above so many chunks of rows, the recorded objective comes from a fixed sample.
COSTLY_CHUNKS = 24
#: A source loads the batches of so many steps while one is computed, or as many as it has loaders.
STEPS_AHEAD = 2
NEEDS_CLASSES = "needs several classes, and exactly one of them for every row"


def convolves(model: nn.Module) -> bool:
    return any(isinstance(module, nn.Conv2d) for module in model.modules())


def rows_per_chunk(model: nn.Module, rows: Rows) -> int:
    """How many rows go through the model at once: for a convolutional one, as many pixels as 256 images of 32²."""
    if isinstance(rows, Pairs):
        towers = getattr(model, "towers", [model])
        return min(rows_per_chunk(towers[0], rows.a), rows_per_chunk(towers[-1], rows.b))
    most: int = getattr(model, "rows_per_chunk", Problem.rows_per_chunk)
    if rows.source is not None:  # as many as fill 32 MB
        most = min(most, max(8, 2**23 // rows.x.shape[1:].numel()))
    return min(most, max(32, 2**18 // rows.x.shape[2:].numel())) if convolves(model) else most


class Batch(NamedTuple):
    """Rows, their labels for the drawn tasks, and weights whose sums are unbiased means."""

    x: ModelInput | Pending
    labels: Tensor
    weight: Tensor


class Supervised(Problem):
    """A model on training rows. `held_out` has the rows of "val" and "test", which `metric` judges.

    A subclass sets `num_blocks`, and writes `sample`, `from_outputs` and `outer`. Its attributes of the type `Option`
    are keywords of its constructor. With `class_odds`, a score is a class's log-odds under a softmax of the outputs.
    """

    #: The outcomes that the objective needs from the rows.
    needs: tuple[str, ...] = ("y",)
    mode = "max"
    divisible = True
    #: On rows of data a step draws few of many blocks or has a short memory, so no correction needs to be whole.
    guards_every_coordinate = True
    #: What is trained of a pretrained network, "whole" or its "head". A search then has other defaults.
    pretrained: str | None = None
    #: How many of the first places count, for the metrics of retrieval.
    k = 10

    def __init__(
        self,
        model: nn.Module,
        train: Rows,
        *,
        held_out: Mapping[str, Rows] | None = None,
        metric: str | None = None,
        max_fpr: float = 0.1,
        augment: nn.Module | None = None,
        own_metric: OwnMetric | None = None,
        class_odds: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        for name, value in options.items():
            if name not in (declared := declared_options(type(self))):
                raise TypeError(unknown(f"option of {type(self).__name__}", name, declared))
            setattr(self, name, value)
        self.model, self.data, self.held_out, self.augment = model, train, nn.ModuleDict(held_out), augment
        self.metric, self.max_fpr = metric or self.metric, max_fpr
        self.own_metric = own_metric
        if own_metric:
            self.metric, self.mode = own_metric.name, own_metric.mode
        for name in (*self.needs, *(() if own_metric else METRICS[self.metric].needs)):
            if getattr(train, name) is None:
                key = {"y": "labels", "sides": "pairs"}.get(name, name)
                raise SettingError(f"{type(self).__name__}, judged by {self.metric}, needs data.{key}")
        self.tasks = train.y.shape[1] if "y" in self.needs else 1
        #: Every row has exactly one of several labels.
        self.exclusive = (
            self.tasks > 1
            and train.labelled is None
            and all(bool((train.y[rows].sum(1) == 1).all()) for rows in train.chunks(Problem.rows_per_chunk))
        )
        self.class_odds = class_odds
        if class_odds and not self.exclusive:
            raise SettingError(f"model.class_odds {NEEDS_CLASSES}")
        self.rows_per_pass = self.items_per_block = len(train)
        self.broadcasts = getattr(model, "broadcasts", False)
        self.rows_per_chunk = rows_per_chunk(model, train)
        self.costly_pass = len(train) > COSTLY_CHUNKS * self.rows_per_chunk
        self.members_per_pass = max(1, ACTIVATIONS // (len(train) * max(self.tasks, getattr(model, "width", 1))))
        if train.source is not None:
            self.items_per_reading = min(self.items_per_reading, self.rows_per_chunk)
        self.steps_ahead = max(STEPS_AHEAD, loader_count(train.source)) if train.loads_ahead else 0

    @property
    def device(self) -> torch.device:
        return self.data.x.device

    def draw(self, counts: Tensor, size: int, generator: torch.Generator) -> Tensor:
        """For each count, `size` numbers drawn evenly from those below it: (len(counts), size)."""
        return upload(torch.randint(2**62, (len(counts), size), generator=generator), self.device) % counts[:, None]

    def backbone_parameters(self) -> list[nn.Parameter]:
        networks = getattr(self.model, "towers", [self.model])
        heads = (network.get_submodule(head_name(network)) for network in networks)
        head = {parameter for layer in heads for parameter in layer.parameters(recurse=False)}
        return [parameter for parameter in self.model.parameters() if parameter not in head]

    def divide(self, division: Division) -> None:
        super().divide(division)
        for rows in (self.data, *self.held_out.values()):
            assert isinstance(rows, Rows)
            rows.division = division

    def warm_problem(self) -> Problem:
        if self.data.y is None:
            return super().warm_problem()
        ordinary = OBJECTIVES["softmax" if self.class_odds else "cross-entropy"]
        problem: Problem = ordinary.load()(self.model, self.data, augment=self.augment)
        return problem

    def prefetch(self, batch: Any) -> None:
        prefetch(batch.x)

    def scores(self, x: ModelInput | Pending) -> Tensor:
        """The model's output h: (..., tasks, rows), in full precision even if it was computed in less."""
        return self.division.outputs(self.model, loaded(x), self._own_scores, dim=-1)

    def _own_scores(self, x: ModelInput) -> Tensor:
        return self.as_scores(self.model(x if self.augment is None else self.augment(x)), x)

    def as_scores(self, output: Any, x: ModelInput) -> Tensor:
        """What the model returned for the rows `x`, as `from_outputs` takes it."""
        h = scores_in(output)
        if h.dim() < 2:  # as after squeeze()
            h = h.reshape((1, -1) if count_rows(x) == 1 else (-1, 1))
        if h.shape[-2:] != (count := count_rows(x), self.tasks):
            raise SettingError(f"the model must return shape ({count}, {self.tasks}) here, not {tuple(h.shape)}")
        if isinstance(x, Tensor) and x.is_floating_point():
            dtype = x.dtype
        else:
            dtype = torch.promote_types(h.dtype, torch.float32)
        h = h if h.dtype == dtype else h.to(dtype)
        return (class_log_odds(h) if self.class_odds else h).mT

    def log_chances(self, h: Tensor) -> Tensor:
        """Where every row has one class: the logarithm of each one's chance, from (..., tasks, rows) scores."""
        return logsigmoid(h) if self.class_odds else h.log_softmax(-2)

    def from_outputs(self, blocks: Tensor, batch: Any, h: Tensor) -> Tensor:
        """g from the (..., tasks, rows) outputs of the batch's rows. It does not look at `batch.x`."""
        raise NotImplementedError(f"{type(self).__name__} needs from_outputs(blocks, batch, h)")

    def inner(self, blocks: Tensor, batch: Any) -> Tensor:
        return self.from_outputs(blocks, batch, self.scores(batch.x))

    def all_scores(self, rows: Rows) -> Tensor:
        return torch.cat([self.scores(x) for _, x in rows.in_chunks(self.rows_per_chunk)], -1)

    def rows(self, blocks: Tensor, batch: Any) -> int:
        return count_rows(batch.x)

    def _split(self, name: str) -> Rows:
        rows = self.data if name == "train" else self.held_out[name]
        assert isinstance(rows, Rows)
        return rows

    def evaluate(self, split: str) -> Tensor:
        rows = self._split(split)
        with evaluating(self):
            return self.judge(self.all_scores(rows), rows)

    @property
    def _judge(self) -> Judge:
        options = self.max_fpr, self.k, self.exclusive
        if self.own_metric:
            return judges.OwnJudge(*options, self.own_metric, self._outcomes)
        judge: Judge = getattr(judges, METRICS[self.metric].judge)(*options)
        return judge

    def _outcomes(self, rows: Rows) -> Tensor:
        """What a metric of the user's is shown."""
        if "y" not in self.needs:
            return rows.sides if "sides" in self.needs else torch.stack([rows.given_time, rows.event], 1)
        return rows.y if rows.labelled is None else rows.y.double().where(rows.labelled, torch.nan)

    def judge(self, scores: Tensor, rows: Rows) -> Tensor:
        """The metric of these rows' (..., tasks, rows) outputs."""
        return self._judge.value(scores, rows)

    def by_task(self, scores: Tensor, rows: Rows) -> Tensor:
        """The metric of each task, if it is a mean over tasks: (..., tasks). NaN with only one class."""
        values = self._judge.by_task(scores, rows)
        return scores.new_zeros(0) if values is None else values

    def by_chance(self, split: str) -> float:
        """The metric of a model that knows nothing."""
        return self._judge.by_chance(self.tasks, self._split(split))

    def rarest(self, split: str, subjects: Tensor | None = None) -> Rarest:
        """What the split has fewest of, among the kinds of row that the metric needs."""
        return rarest(self._judge.kinds_of_row(self._split(split)), subjects)

    def assess(self, split: str, subjects: Tensor | None = None) -> Assessment:
        """The score with its bootstrap. Rows with one number in `subjects` are resampled together."""
        rows = self._split(split)
        with evaluating(self), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            outputs = self.all_scores(rows)
            score = float(self.judge(outputs, rows))
            subjects = torch.arange(len(rows)) if subjects is None else subjects
            if math.isnan(score):
                resamples = [math.nan] * RESAMPLES
            elif type(self).judge is Supervised.judge and (resampler := self._judge.resampler(outputs, rows)):
                resamples = quick_resamples(resampler, subjects)
            else:
                resamples = slow_resamples(self.judge, outputs, rows, score, subjects)
            return Assessment(score, resamples, self.by_task(outputs, rows).tolist())


class Coupled(Supervised):
    """An objective whose blocks share work: its exact pass needs each row's score once, not once a pair."""

    def parts(self) -> Sequence[Any]:
        """The outputs that blocks depend on apart from all others, as indices: by default, each task."""
        return range(self.tasks)

    def from_scores(self, task: Any, scores: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (blocks, their exact g) for a task's blocks, from its (..., rows) scores. Pieces share no graph."""
        raise NotImplementedError

    def exact_inner(self) -> Tensor:
        total, scores = None, self.all_scores(self.data)
        for task in self.parts():
            for blocks, piece in self.from_scores(task, scores[..., task, :]):
                total = add_piece(total, blocks, piece, self.num_blocks)
        assert total is not None
        return total

    def exact_terms(self, weights: Tensor) -> Iterator[Tensor]:
        devices = [self.device] if self.device.type == "cuda" else []
        with torch.no_grad(), torch.random.fork_rng(devices):  # the second pass must see the same dropout masks
            scores = self.all_scores(self.data)
        slope = torch.zeros_like(scores)
        for task in self.parts():
            own = scores[..., task, :].clone().requires_grad_()
            for blocks, piece in self.from_scores(task, own):
                slope[..., task, :] += torch.autograd.grad((piece * weights.index_select(-2, blocks)).sum(), own)[0]
        for part, x in self.data.in_chunks(self.rows_per_chunk):
            yield (self.scores(x) * slope[..., part]).sum()

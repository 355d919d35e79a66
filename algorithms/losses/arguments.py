"""Gives what users pass to a loss its shape and type, or says what is wrong with it."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..errors import SettingError
from ..outputs import scores_in

SQUASHING = ("SigmoidBackward0", "SoftmaxBackward0")


def as_tensor(values: Any, device: torch.device | str = "cpu") -> Tensor:
    """From a tensor, an array, a list, or columns of a data frame."""
    if isinstance(values, Tensor):
        return values.detach().to(device)
    if hasattr(values, "__array__"):
        array = values.__array__()
        try:  # mixed columns and durations become numbers
            return torch.asarray(array.copy() if array.dtype.kind in "biuf" else array.astype("float64"), device=device)
        except (TypeError, ValueError):
            raise SettingError(f"a loss needs numbers, not values such as {array.flat[0]!r}") from None
    if len(values) and hasattr(values[0], "__array__"):
        return torch.stack([as_tensor(item, device) for item in values])
    tensor = torch.tensor(values, device=device)
    return torch.tensor(values, dtype=torch.float64, device=device) if tensor.is_floating_point() else tensor


def training_labels(labels: Any) -> Tensor:
    """(rows, tasks) bool, from 0/1, −1/1 or bool. A vector of three or more classes gives a task for each."""
    y = as_tensor(labels)
    if y.dim() not in (1, 2) or not y.numel():
        raise SettingError(f"labels must have shape (rows,) or (rows, tasks), not {tuple(y.shape)}")
    values = y.unique().tolist()
    if y.shape[1:].numel() == 1 and len(values) > 2 and values == list(range(len(values))):
        return one_hot(y.flatten().long()).bool()
    if not (set(values) <= {0, 1} or set(values) == {-1, 1}):
        raise SettingError(f"labels must be 0 and 1, or classes from 0 on, but they hold {values[:6]}")
    return y.reshape(len(y), -1) > 0


def batch_outputs(output: Any, tasks: int) -> Tensor:
    """(rows, tasks)"""
    h = scores_in(output)
    if h.grad_fn is not None and h.grad_fn.name() in SQUASHING:
        warnings.warn("this loss takes the model's raw output; leave the sigmoid or softmax out", stacklevel=5)
    if h.dim() < 2 and (tasks == 1 or h.numel() == tasks):
        h = h.reshape(-1, tasks)
    if h.shape[1:] != (tasks,):
        raise SettingError(f"the output must have shape (rows, {tasks}), a score for each task, not {tuple(h.shape)}")
    return h


def batch_labels(labels: Any, h: Tensor) -> Tensor:
    """Bool, in the shape of the outputs. Its forms are those of `training_labels`."""
    y = as_tensor(labels, h.device)
    if y.numel() == h.numel() and (y.shape == h.shape or 1 in h.shape):
        positive, known = y.reshape(h.shape) > 0, y.dtype == torch.bool or torch.equal(y, y.sign())
    elif y.numel() == len(h):
        positive = y.reshape(-1, 1) == torch.arange(h.shape[1], device=h.device)
        known = bool(positive.any(1).all())
    else:
        raise SettingError(f"the labels have shape {tuple(y.shape)}, but the output has {tuple(h.shape)}")
    if not known:
        raise SettingError(
            f"labels must be 0 and 1, or classes from 0 on, but this batch has {y.unique().tolist()[:6]}"
        )
    return positive


def batch_column(name: str, values: Any, h: Tensor) -> Tensor:
    """A whole number for each row."""
    column = as_tensor(values, h.device).flatten()
    if len(column) != len(h) or column.is_floating_point():
        raise SettingError(f"{name} must be {len(h)} whole numbers, one a row, not {len(column)} of {column.dtype}")
    return column.long()


def distinct_rows(index: Tensor, rows: int) -> Tensor | None:
    """The places in the batch of each row's first copy, or None if no row stands twice."""
    listed = index.tolist()
    if listed and not 0 <= min(listed) <= max(listed) < rows:
        raise SettingError(f"index must be positions among the {rows:,} rows that the loss was built from; see Indexed")
    if len(set(listed)) == len(listed):
        return None
    first = {row: place for place, row in reversed(list(enumerate(listed)))}
    return index.new_tensor(sorted(first.values()))

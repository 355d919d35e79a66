"""Gives what users pass to a loss its shape and type, or says what is wrong with it."""

import reprlib
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..errors import SettingError
from ..outputs import scores_in
from .hugging_face import calling_trainer
from .placement import working_device

SQUASHING = ("SigmoidBackward0", "SoftmaxBackward0")
#: torch can hardly compute with these.
UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def plain(value: Any) -> Any:
    """A single value of NumPy or torch as Python's own, also within a dict. One that is being trained stays."""
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    single = getattr(value, "shape", None) in ((), (1,)) and not getattr(value, "requires_grad", False)
    return value.item() if single else value


def as_tensor(values: Any, device: torch.device | str = "cpu") -> Tensor:
    """From a tensor, an array, a list, or columns of a data frame."""
    if isinstance(values, Tensor):
        return values.detach().to(device, torch.long if values.dtype in UNSIGNED else None)
    if hasattr(values, "__array__"):
        array = values.__array__()
        kind = array.dtype.kind
        whole = kind in "iu" or (kind == "O" and all(isinstance(each, Integral) for each in array.flat))
        try:  # mixed columns and durations become numbers
            numbers = array.astype("bool" if kind == "b" else "int64" if whole else "float64")
            return torch.asarray(numbers, device=device)
        except (TypeError, ValueError):
            raise SettingError(f"a loss needs numbers, not values such as {array.flat[0]!r}") from None
    values = _listed(values)
    try:
        tensor = torch.tensor(values, device=device)
    except (TypeError, ValueError, RuntimeError):
        raise SettingError(f"a loss needs numbers in rows of one length, not {reprlib.repr(values)}") from None
    return torch.tensor(values, dtype=torch.float64, device=device) if tensor.is_floating_point() else tensor


def _listed(values: Any) -> Any:
    """Python's own values, in lists, from any mix of lists, arrays and tensors."""
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return [_listed(each) for each in values]
    return values.tolist() if hasattr(values, "tolist") else values


def as_key(value: Any) -> Any:
    """An id that is equal to another if their values are. A tensor, as a key, is equal to itself alone."""
    value = _listed(value)
    if not isinstance(value, list):
        return value
    return as_key(value[0]) if len(value) == 1 else tuple(map(as_key, value))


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
        raise SettingError("this loss takes the model's raw output; leave the sigmoid or softmax out")
    if h.dim() < 2 and (tasks == 1 or h.numel() == tasks):
        h = h.reshape(-1, tasks)
    if h.shape[1:] != (tasks,):
        raise SettingError(f"the output must have shape (rows, {tasks}), a score for each task, not {tuple(h.shape)}")
    return h


def batch_labels(labels: Any, h: Tensor) -> Tensor:
    """Bool, in the shape of the outputs. Its forms are those of `training_labels`."""
    y = as_tensor(labels, working_device(h.device))
    if y.numel() == h.numel() and (y.shape == h.shape or 1 in h.shape):
        positive, known = y.reshape(h.shape) > 0, y.dtype == torch.bool or torch.equal(y, y.sign())
    elif y.numel() == len(h):
        positive = y.reshape(-1, 1) == torch.arange(h.shape[1], device=y.device)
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
    if values is None:
        raise SettingError(f"this loss needs each row's {name}; {_how_to_pass(name)}")
    column = as_tensor(values, working_device(h.device)).flatten()
    if len(column) != len(h) or (column.is_floating_point() and column.frac().any()):
        raise SettingError(f"{name} must be {len(h)} whole numbers, one a row, not {len(column)} of {column.dtype}")
    return column.long()


def _how_to_pass(name: str) -> str:
    trainer = calling_trainer()
    if trainer and trainer.args.remove_unused_columns:
        return (
            "Hugging Face's Trainer drops the columns that the model does not take; set remove_unused_columns=False, "
            f'and pop "{name}" from the inputs in compute_loss'
        )
    return "wrap the dataset in Indexed, and pass on the index" if name == "index" else "pass it as the last argument"


def distinct_rows(index: Tensor, rows: int) -> Tensor | None:
    """The places in the batch of each row's first copy, or None if no row stands twice."""
    listed = index.tolist()
    if listed and not 0 <= min(listed) <= max(listed) < rows:
        raise SettingError(f"index must be positions among the {rows:,} rows that the loss was built from; see Indexed")
    if len(set(listed)) == len(listed):
        return None
    first = {row: place for place, row in reversed(list(enumerate(listed)))}
    return index.new_tensor(sorted(first.values()))

"""A dataset whose items say which row they are."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils.data import Dataset, IterableDataset

from ..errors import SettingError


class Indexed(Dataset[Any]):
    """Appends each row's position to its item: `(x, y)` becomes `(x, y, index)`. A dict gets the key "index".

    Wrap the training split itself, after any `random_split`, and build the loss from that split's labels.
    """

    def __init__(self, dataset: Any) -> None:
        if not hasattr(dataset, "__len__") or isinstance(dataset, IterableDataset):
            raise SettingError(f"Indexed needs a dataset with a length and positions, not a {type(dataset).__name__}")
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return _with_index(self.dataset[int(index)], int(index))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """A loader asks for a whole batch, which some datasets fetch faster."""
        indices = [int(index) for index in indices]
        fetch = getattr(self.dataset, "__getitems__", None)
        items = fetch(indices) if fetch else [self.dataset[index] for index in indices]
        return [_with_index(item, index) for item, index in zip(items, indices, strict=True)]


def _with_index(item: Any, index: int) -> Any:
    if isinstance(item, Mapping):
        return {**item, "index": index}
    return (*item, index) if isinstance(item, tuple | list) else (item, index)

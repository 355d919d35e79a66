"""The `data` section of a study file. Importing this module is quick: it loads no array library."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Column = str | int
PATH_KEYS = ("root", "path", "val_path", "test_path")


class DataError(ValueError):
    """Data that cannot be used as given. The message is one line, with the cause and the way out."""


class DataConfig(BaseModel):
    """Where the rows come from, which columns are outcomes, and how the rows are split."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = Field(None, description="A built-in set: digits, planted or an image set.")
    root: Path | None = Field(None, description="The folder that holds an image set's files; default: download.")
    path: Path | None = Field(None, description="A table or an .npz file.")
    val_path: Path | None = None
    test_path: Path | None = None
    split_seed: int = Field(0, ge=0, lt=2**32, description="The only seed that the split depends on.")

    blocks: int = Field(200, ge=1, description="planted: the number of blocks, m.")
    items: int = Field(64, ge=1, description="planted: the items of a block, n.")
    dim: int = Field(20, ge=1, description="planted: the number of weights, d.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either name or path")
        return self

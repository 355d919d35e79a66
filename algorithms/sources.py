"""The public names of `batches.sources`."""

from .batches.sources import Share, Source

__all__ = ["Share", "Source"]

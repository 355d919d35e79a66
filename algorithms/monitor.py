"""The public names of `scoring.monitor`."""

from .scoring.monitor import measure, score

__all__ = ["measure", "score"]

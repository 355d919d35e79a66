"""What a method is made of, and all that you need to write your own. docs/own-parts.md shows how.

Importing this package does not import torch.
"""

from ..options import Option
from .estimates import CorrectedMomentum, Momentum
from .methods import METHODS, Method
from .rules import RULES, Knobs, Rule, RunShape
from .trackers import Average, CorrectedAverage, Latest, Storm, Tracker, TrackerRates
from .updates import UPDATES, Adam, AdamW, Update

__all__ = [
    "METHODS",
    "RULES",
    "UPDATES",
    "Adam",
    "AdamW",
    "Average",
    "CorrectedAverage",
    "CorrectedMomentum",
    "Knobs",
    "Latest",
    "Method",
    "Momentum",
    "Option",
    "Rule",
    "RunShape",
    "Storm",
    "Tracker",
    "TrackerRates",
    "Update",
]

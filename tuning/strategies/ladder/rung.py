"""A rung of a ladder."""

from ...search.arm import Arm, Sampling
from ...search.sizes import Version


class Rung(Arm):
    """One size of the run, and the trials at it. All but the last are *stand-ins* for the full size."""

    def __init__(self, version: Version, sampling: Sampling, number: int, *, is_full: bool) -> None:
        super().__init__(version.space, sampling)
        self.label, self.work, self.size = version.label, version.work, version.size
        self.number, self.rung, self.name, self.is_full = number, number, f"rung {number}", is_full

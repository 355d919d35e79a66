"""One run that trains the problem's own parameters."""

from typing import Any

from torch import Tensor

from .engine.pack import Pack
from .errors import SettingError
from .problem import Problem
from .schedules.schedule import Schedule
from .settings import Settings


class Solver(Pack):
    """One run, which updates the problem's parameters in place. Keywords are the fields of `Settings`.

    >>> solver = Solver(problem, method="msvr-v2", lr=0.05, alpha=0.3, beta=0.2, blocks_per_step=5)
    >>> for _ in range(1000):
    ...     solver.step()
    """

    def __init__(
        self,
        problem: Problem,
        method: Any = Settings.method,
        *,
        seed: int = 0,
        samples: int | None = None,
        steps: int | None = None,
        over_processes: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(
            problem,
            [Settings(method=method, **settings)],
            seed=seed,
            samples=samples,
            steps=steps,
            over_processes=over_processes,
        )
        self._trained = [(parameter, parameter.requires_grad) for parameter in problem.parameters()]
        self._bind(adopt=False)

    def _bind(self, *, adopt: bool) -> None:
        """Make the parameters views of w. With `adopt`, values that were assigned to them since then win."""
        for parameter, view in zip(self.evaluator.parameters, self.evaluator.leaves(self.weights.now), strict=True):
            if parameter.data_ptr() != view.data_ptr():
                if (parameter.dtype, parameter.device) != (view.dtype, view.device):
                    raise SettingError("the problem was moved or cast after its solver was built; do that first")
                if adopt:
                    view.detach().copy_(parameter.detach())
                parameter.data = view

    def start(self) -> None:
        if not self.tracker.state:
            self._bind(adopt=True)
        super().start()

    def step(self, blocks: Tensor | None = None, batch: Any = None) -> None:
        if any(parameter.requires_grad != trained for parameter, trained in self._trained):
            raise SettingError(
                "a parameter was frozen or unfrozen after its solver was built; build a new solver, or use "
                "msvr.algorithms.optim.MSVR, which allows that"
            )
        self._bind(adopt=True)
        super().step(blocks, batch)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        self._bind(adopt=False)

    @property
    def schedule(self) -> Schedule:
        return self.schedules[0]

    @property
    def steps(self) -> int | None:
        """The length of the run, if one was given or follows from a target."""
        return self.schedule.total_steps

    @property
    def u(self) -> Tensor:
        """The tracker: (m, p)."""
        self.start()
        return self.tracked(self.all_blocks())[0]

    @property
    def z(self) -> Tensor:
        """The gradient estimate, flat, in the order of the trained parameters."""
        self.start()
        return self.estimate.z[0].clone()

"""The Tune trainable that a study runs: it trains in its own process, or leads a team of them."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.tune import Trainable

from ..training.orders import Outcome
from .ray_process import Process


@dataclass(repr=False)
class Delivery:
    """An outcome, and the handle through which the driver drops members."""

    outcome: Outcome | None
    actor: Any

    def take(self) -> tuple[Outcome, Any]:
        """Return the outcome and the handle, and forget both, since Tune keeps every trial's last result."""
        assert self.outcome
        taken = self.outcome, self.actor
        self.outcome, self.actor = None, None
        return taken


class Unfit(Exception):
    """Carries an outcome, its only argument, from a worker that must be replaced. Tune reuses none that has raised."""


class PackTrainable(Trainable):
    """Trains the order in its config. An iteration goes up to the next evaluation."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        # After a slow set-up, Tune would advise `reuse_actors`, which is on already.
        logging.getLogger(Trainable.__module__).setLevel(logging.WARNING)
        inputs, resources, folder = shared.pop("inputs"), shared.pop("resources"), Path(self.logdir) / "code"
        self.leads_team = resources.processes > 1
        if self.leads_team:
            from .ray_team import Team  # it imports torch, which a worker of the user's own code does without

            self.trainer: Process | Team = Team(inputs, shared, folder, resources)
        else:
            self.trainer = Process(inputs, shared, folder)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.trainer.take(new_config["order"])
        self.config = {}  # Tune sends it along with every result, and the order may hold a large checkpoint
        return True

    def keep(self, members: list[int]) -> None:
        self.trainer.keep(members)

    def step(self) -> dict[str, Any]:
        outcome = self.trainer.advance()
        if outcome.spoiled or (outcome.error is not None and self.leads_team):
            raise Unfit(outcome)
        return {"delivery": Delivery(outcome, ray.get_runtime_context().current_actor)}

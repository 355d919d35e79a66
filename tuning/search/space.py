"""A search space: which settings a trial has, what each may be, and the config that a worker gets for them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..config import Study, exported
from ..config.domains import Range, middle
from ..config.nested import NestedSpace
from ..config.scales import Scale
from ..record.goal import Goal
from ..record.trial import Trial
from .pruning import Bracket

#: A trial's settings by their plain names, such as method, lr and model.hidden.
Point = dict[str, Any]


class Group(NamedTuple):
    """Settings that are drawn together. Optuna knows them under the prefix, so each branch learns its own."""

    prefix: str
    keys: list[str]


class Given(NamedTuple):
    """A trial to run before the sampler has its turn. The sampler draws whatever `pins` leaves open."""

    #: The settings that the user named. A trial that has them all has run this.
    asked: Point
    pins: Point
    #: The trial's column `origin`.
    origin: str = "start"
    #: The batch shape at which an exported config's rates hold, so that its trial repeats it.
    reference: dict[str, int] | None = None
    #: Its id in the journal, if it was enqueued through Optuna.
    enqueued: int | None = None


class Space(ABC):
    """The space as the study file writes it: a trial has the settings of `space` that apply to it, and trains alone.

    A subclass says what a worker needs, in `run_config`. It overrides more if some settings decide which others there
    are. A choice of those, such as a method and a rule, is a *branch* of the space.
    """

    #: A point is drawn a group at a time. Each function gets the settings of the groups before it.
    groups: Sequence[Callable[[Point], Group]]
    #: The settings whose names begin so mean much the same in all branches, which learn them from one another.
    pooled: tuple[str, ...] = ()
    #: Whether each branch begins with a `first_pack`. Otherwise only the study does, and only if settings are pooled.
    sweeps_every_opening = False
    #: How often a complete trial is evaluated. None if that is known only once a trial has ended.
    evaluations: int | None = None

    def __init__(self, study: Study, goal: Goal, *, keep: str, length: str) -> None:
        """`keep` says whether a trial's "best" or "last" evaluation counts, and `length` in words how long it is."""
        self.study, self.goal, self.keep, self.length = study, goal, keep, length
        #: The domains that the user wrote, without any default ones.
        self.written = self.nested.domains() if study.own_training else study.space
        if study.own_training:
            choices = dict.fromkeys([*setting.conditions][-1] for setting in self.nested.settings if setting.conditions)
            self.groups = [partial(self._group_under, key) for key in (None, *choices)]

    @cached_property
    def nested(self) -> NestedSpace:
        return NestedSpace(self.study.space)

    def _group_under(self, choice: str | None, point: Point) -> Group:
        """Return the settings that come with the point's option of this choice; for None, those that always apply."""
        under = [setting for setting in self.nested.settings if [None, *setting.conditions][-1] == choice]
        keys = [setting.key for setting in under if setting.applies(point)]
        return Group(f"{choice}={json.dumps(point[choice])}/" if choice and keys else "", keys)

    @staticmethod
    def written_goal(study: Study, default_mode: str = "min") -> Goal:
        """Return the goal of a study that names a number of the user's as its metric."""
        assert study.metric
        return Goal(study.metric.name, study.metric.mode or default_mode, Scale(study.metric.name))

    @abstractmethod
    def run_config(self, point: Point) -> dict[str, Any]:
        """Return what a worker needs to train this point, as plain JSON with the keys `seed` and `budget.keep`."""

    def config_of_given(self, point: Point, given: Given) -> dict[str, Any]:
        """Return the config of a point that the user has asked for."""
        return self.run_config(point)

    def relocated(self, trial: Trial) -> dict[str, Any]:
        """Return an earlier trial's config, with the paths at which its files lie now."""
        return self.run_config(trial.point) | {"seed": trial.config["seed"]}

    def filled(self, trials: int) -> Study:
        """Return the study with its defaults written out."""
        budget = self.study.budget.model_copy(update={"trials": trials})
        search = self.study.search.model_copy(update={"keep": self.keep})
        return self.study.model_copy(update={"budget": budget, "search": search})

    def resume(self, trials: Sequence[Trial]) -> None:  # noqa: B027
        """Take over whatever must stay as it was for these earlier trials."""

    # The settings

    def domain(self, key: str, point: Point) -> Any:
        """Return what a setting may be, given those drawn before it: a range, a list of choices, or one value."""
        setting = self.nested.setting(key, point)
        return setting.domain if setting else self.written[key]

    def acts(self, key: str, point: Point) -> bool:
        """Tell whether a setting has any effect at this point."""
        return self.nested.setting(key, point) is not None

    def takes_any_value(self, key: str) -> bool:
        """Tell whether any value of this setting can run, so that one to try first may lie outside its domain."""
        return True

    def is_limit(self, key: str, side: str, end: float) -> bool:
        """Tell whether a range's "low" or "high" end could go no further. Few go below 0, or counts below 1."""
        return side == "low" and (end == 0 or (end == 1 and isinstance(end, int)))

    def qualifier(self, key: str) -> str:
        """Return any words that must follow a setting's value in a sentence, for it to be read rightly."""
        return ""

    def lists(self) -> dict[str, Any]:
        """Return the settings from which `compare` can take its rivals, with their choices."""
        domains = self.domains_at({}) if self.study.own_training else self.study.space
        return {key: domain for key, domain in domains.items() if not isinstance(domain, Range)}

    def heads(self) -> Iterator[Point]:
        """Yield every branch, as the settings that define it."""
        yield from {repr(setting.conditions): setting.conditions for setting in self.nested.settings}.values()

    def domains_at(self, point: Point) -> dict[str, Any]:
        """Return the domains of a point's branch. A trial from before the space changed may have other settings."""
        return {key: self.domain(key, point) for group in self.groups for key in group(point).keys}

    def domains(self) -> Iterator[tuple[str, Any]]:
        """Yield every setting with its domain, once for each branch."""
        for point in self.heads():
            yield from self.domains_at(point).items()

    def build(self, choose: Callable[[str, Any], Any]) -> Point:
        """Return the point whose every setting is `choose(key, domain)`."""
        point: Point = {}
        for group in self.groups:
            point |= {key: choose(key, self.domain(key, point)) for key in group(point).keys}
        return point

    def centre(self, pinned: Point) -> Point:
        """Return the point that has these settings, and lies in the middle of the space in all others."""
        return pinned | self.build(lambda key, domain: pinned[key] if key in pinned else middle(key, domain))

    def with_choice(self, point: Point, key: str, choice: Any) -> Point:
        """Return the point with another choice. Any settings that come with that lie in the middle of their domains."""
        if not self.study.own_training:
            return point | {key: choice}
        kept = {setting.key for setting in self.nested.settings if key not in setting.conditions}
        return self.centre({name: value for name, value in point.items() if name in kept} | {key: choice})

    # Settings that come from the user, or from earlier studies

    def given(self, start: Point) -> Given:
        """Turn settings to try first into a trial. An export's seed is left out, since the study gives its own."""
        asked = {key: value for key, value in self.nested.point(start).items() if key != "seed"}
        return Given(asked, asked)

    def check_given(self, source: str, start: Point) -> None:  # noqa: B027
        """Refuse settings to try first that cannot run. `source` names them in the error."""

    def settings_in(self, config: dict[str, Any]) -> Point:
        """Return the settings of another study's exported config, under the keys that they have here."""
        if self.study.own_training:
            return self.nested.point(config)
        return exported.settings_of(config) if exported.is_run_config(config) else config

    def adapted(self, settings: Point) -> Point:
        """Return another study's settings, with something in place of any branch that this space lacks."""
        return settings

    # How trials are spent

    def openings(self, pinned: Point) -> list[Point]:
        """Return the branches that each get a pack at the start, in order."""
        return []

    def opening_size(self, opening: Point, usual: int) -> int:
        """Return how many members a branch's first pack gets."""
        return usual

    def first_pack(self, opening: Point, size: int) -> list[Point]:
        """Return the settings to pin for each member of a study's very first pack."""
        return [opening] * size

    def branch_instead(self, drawn: Point, leader: Trial, trials: Sequence[Trial], *, short_of_time: bool) -> Point:
        """Return the settings to pin for another draw, if the drawn point's branch is not worth its cost."""
        return {}

    def bracket(self, point: Point) -> Bracket:
        """Say with which other trials this point's trial is ranked for pruning."""
        return Bracket()

    def pack_key(self, point: Point) -> Point:
        """Return the settings that the members of a pack must have in common."""
        return point

    def largest_pack(self) -> int:
        return 1

"""Puts the sections of one or more studies into a page that needs nothing else."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from ..record.tables import Record
from .about import about_section
from .answer import answer
from .curves import curves_section, default_target, find_curves
from .expected import expected_section
from .function import FunctionView, yielded_section
from .ladder import ladder_section
from .overview import overview
from .parts import Note, Part
from .plots import Palette
from .rates import rates_section
from .settings import settings_section
from .shapes import shapes_section
from .unfinished import unfinished, unfinished_section
from .view import View


def _views(records: Sequence[Record]) -> list[View]:
    """Make a view of each record. They share a palette, and studies with the same name get a number."""
    palette, names = Palette(), Counter(source.name for source in records)
    views = [(View if source.has_solver else FunctionView)(source, palette) for source in records]
    data_of = {view: view.study["record"]["fingerprint"] for view in views}
    outcomes = {data: view.scored_on for view, data in data_of.items() if view.scored_on != data}
    for place, view in enumerate(views, start=1):
        view.scored_on = outcomes.get(data_of[view], view.scored_on)
        view.name += f" ({place})" if names[view.name] > 1 else ""
    return views


def _curves(views: list[View], target: float | None) -> list[list[Part]]:
    """Draw each study's curves. Studies with one yardstick share a default target, the easiest of theirs."""
    curves = {view: find_curves(view) for view in views}
    own = {view: default_target(view, found) for view, found in curves.items() if found}

    def shared(view: View) -> float | None:
        alike = [value for other, value in own.items() if other.yardstick == view.yardstick]
        return max(alike, key=lambda value: view.sign * value, default=None)

    return [curves_section(view, curves[view], shared(view) if target is None else target) for view in views]


def _sections(views: list[View], target: float | None) -> dict[str, list[list[Part]]]:
    """Return the parts of each study, by the title of their section. A section that no study has is left out."""

    def of_search(section: Callable[[View], list[Part]], view: View) -> list[Part]:
        if view.single or view.experiment:
            return []
        if view.has_ladder:
            return [Note("These are the trials of the ladder's smallest rung.", "aside"), *section(view.broad_search)]
        return section(view)

    sections = {
        "The ladder": [*map(ladder_section, views)] if any(view.has_ladder for view in views) else [],
        "Unfinished trials": [*map(unfinished_section, views)] if any(map(unfinished, views)) else [],
        "Learning curves": _curves(views, target),
        "What your code reported": [yielded_section(v) if isinstance(v, FunctionView) else [] for v in views],
        "What more trials buy": [of_search(expected_section, view) for view in views],
        "Which settings matter": [of_search(settings_section, view) for view in views],
        "Rates over time": [rates_section(view) if view.has_solver else [] for view in views],
        "Step size and batch shape": [of_search(shapes_section, view) if view.has_solver else [] for view in views],
        "About the study": [*map(about_section, views)],
    }
    return {title: columns for title, columns in sections.items() if any(columns)}


@cache
def _template() -> Template:
    loader = PackageLoader(__package__, ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html.jinja")


def render(records: Sequence[Record], target: float | None = None) -> str:
    views = _views(records)
    return _template().render(
        names=[view.name for view in views],
        overview=overview(views) if len(views) > 1 else [],
        answers=[answer(view) for view in views],
        sections=_sections(views, target),
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"),
    )

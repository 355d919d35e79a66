"""The section that lists what was studied, from study.yaml."""

from pathlib import PurePath

from ..config import as_list
from ..record import schema
from ..wording import edits, scores
from .parts import Part, Table, count
from .view import View

MOST_TASKS = 100


def about_section(view: View) -> list[Part]:
    study = view.study
    data, search, budget, tasks = study["data"] or {}, study["search"], study["budget"], study["record"]["tasks"]
    states = view.trials["state"].value_counts()
    more = f", and {len(tasks) - MOST_TASKS:,} more" if len(tasks) > MOST_TASKS else ""
    facts = {
        "function": study.get("function"),
        "command": " ".join(as_list(study.get("command") or "")),
        "data": data.get("name") or PurePath(data.get("path") or "").name,
        count(len(tasks), "task"): ", ".join(map(str, tasks[:MOST_TASKS])) + more,
        "problem": (study["problem"] or {}).get("name"),
        "objective": ", ".join(objective["name"] for objective in study["objective"] or ()),
        "model": (study["model"] or {}).get("name"),
        "judged by": f"{view.label}; {'higher' if view.sign < 0 else 'lower'} is better",
        "methods": ", ".join(study["methods"] or ()),
        "rules": ", ".join(study["rules"] or ()),
        "search": f"sampler {search['sampler']}, pruner {search['pruner']}, seed {study['seed']}",
        "budget": count(budget["trials"], "trial")
        + (f" of {scores.length(budget)}" if scores.length(budget) else "")
        + (f" for each {view.kind}" if study["compare"] else ""),
        "learnt from": ", ".join(PurePath(each.partition("?")[0]).name for each in search["learn_from"]),
        "trials": ", ".join(f"{states[state]:,} {state}" for state in schema.STATES if state in states),
        "versions": ", ".join(f"{name} {version}" for name, version in study["record"]["versions"].items()),
    }
    if view.single:
        del facts["search"], facts["trials"]
    if view.has_ladder:
        facts["budget"] = f"{budget['full_runs']:g} runs of the full size, with a ladder"
    if view.experiment:
        facts["search"] = "a Ray Tune experiment, with a searcher and a scheduler of its own"
    changes = [["changed", edits.sentence(edit)] for edit in study["record"].get("edits", ())]
    return [Table("", [], [*([name, fact] for name, fact in facts.items() if fact), *changes], words=2)]

"""Default budgets and ranges, fitted to the problem and the update. config/editions.py says which a study gets."""

import math
from typing import Any

from msvr.algorithms.objectives import objective_named
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.supervised import Supervised, convolves
from msvr.algorithms.parts.rules import EXPONENTS, RULE_SETTINGS
from msvr.algorithms.parts.updates import Update, update_named
from msvr.algorithms.problem import Problem
from msvr.algorithms.schedules.costs import Planner

from ..config import Study
from ..config.domains import Range, searched
from ..config.editions import Edition
from ..config.exported import is_exported

TRIALS = 48
PASSES = 30
#: Batches of shared rows are sized for a run of about so many steps.
STEPS = 1000
#: From this many weights on, a network takes smaller steps.
LARGE = 20_000
#: A pretrained network is trained briefly, in small batches, with a backbone that moves slowly.
FINE_TUNING_PASSES = 5
#: Further settings, by what is trained of such a network. A head often has more features than rows.
PRETRAINED: dict[str | None, dict[str, Any]] = {
    "whole": {"backbone_lr_scale": Range(low=0.003, high=0.3, log=True), "warmup": 0.1, "start": "lazy"},
    "head": {"weight_decay": Range(low=0.01, high=30.0, log=True)},
    None: {},
}
#: Default rules of earlier editions, which a setting to try first may still name.
EARLIER_RULES = ("cosine",)
DROPOUT = [0.0, 0.1, 0.3]


def _pretrained(problem: Problem) -> str | None:
    return problem.pretrained if isinstance(problem, Supervised) else None


def samples(problem: Problem) -> int:
    """About thirty passes over the data, within bounds that keep a first study short."""
    rows = problem.rows_per_pass or problem.num_blocks * (problem.items_per_block or 32)
    if _pretrained(problem) == "whole":
        return int(float(f"{max(FINE_TUNING_PASSES * rows, 2000):.2g}"))
    return int(float(f"{max(min(max(PASSES * rows, 100_000), 2_000_000), 4 * rows):.2g}"))


def methods(study: Study) -> list[str]:
    edition = study.defaults
    only_baselines = study.objectives and all(objective_named(each.name).baseline for each in study.objectives)
    if edition.races_baseline and only_baselines and not study.compare:
        return list(dict.fromkeys(["bsgd", *(start["method"] for start in study.search.start if "method" in start)]))
    return list(edition.methods_on_pairs if study.paired else edition.methods)


def rules(study: Study) -> list[str]:
    """On data, the edition's; and those of any other study too, if this one is about rules."""
    on_data = study.defaults.rules_on_pairs if study.paired else study.defaults.rules_on_data
    if "rules" in study.model_fields_set or on_data is None or not study.supervised:
        return study.rules
    on_data = on_data[:1] if study.search.sampler == "grid" else on_data  # each more would multiply the grid
    keys = {*study.space, *study.search.chosen_keys}
    about_rules = study.shapes or keys & {"rule", *RULE_SETTINGS} or (study.compare and "rule" in study.compare.by)
    named = [start["rule"] for start in study.search.start if "rule" in start and _brings_its_rule(start)]
    return list(dict.fromkeys([*on_data, *(study.rules if about_rules else ()), *named]))


def _brings_its_rule(start: dict[str, Any]) -> bool:
    return start["rule"] in EARLIER_RULES or is_exported(start)


def options(study: Study) -> dict[str, Any]:
    """The options of the model and of the objective that are searched, unless the study gives them."""
    if not study.defaults.searches_options or not study.supervised or study.search.sampler == "grid":
        return {}
    model = study.network
    chosen: dict[str, Any] = {}
    if model.name in ("mlp", "cnn") and model.options.get("hidden") != [] and not model.options["head_only"]:
        chosen |= {} if "dropout" in model.model_fields_set or study.paired else {"model.dropout": DROPOUT}
    by_objective = study.metric and study.metric.name == "objective"
    if by_objective or any(key.startswith("objective.") for key in study.space):
        return chosen
    return chosen | _objective_options(study)


def _objective_options(study: Study) -> dict[str, Any]:
    """An option has one domain in a study, so it is searched only if all its objectives ask for the same."""
    asked: dict[str, list[Any]] = {}
    for objective in study.objectives:
        entry = objective_named(objective.name)
        left_open = objective.model_fields_set <= {"name", *entry.incidental}
        for name, option in entry.options.items():
            asked.setdefault(f"objective.{name}", []).append(searched(option) if left_open else None)
    return {key: first for key, (first, *others) in asked.items() if first and all(each == first for each in others)}


def updates(problem: Problem, edition: Edition) -> list[str]:
    if isinstance(problem, Supervised):
        return ["adamw" if problem.pretrained else edition.update_on_data]
    return ["plain"] if isinstance(problem, Planted) else ["plain", "adam"]


def batches(planner: Planner, budget: int, edition: Edition) -> tuple[list[int], list[int]]:
    """Choices of B1 and B2. They depend on what one more block costs."""
    problem = planner.problem
    m, cost = problem.num_blocks, planner.costs(min(problem.num_blocks, 4), 64, False).step
    if problem.blocks_are_items:  # a batch is its blocks
        sizes = (16, 32) if _pretrained(problem) == "whole" else (64, 128, 256)
        return sorted({min(m, size) for size in sizes}), [1]
    shares = sorted({math.ceil(min(m, 1024) / part) for part in (2, 1)})
    if cost >= 128:  # each block has rows of its own
        return (shares, [16, 32, 64]) if m <= 32 else ([4, 8, 16], [4, 8, 16])
    rows = (
        32
        if _pretrained(problem) == "whole"
        else 2 ** round(math.log2(min(max(budget / STEPS, 128), 128 if convolves(problem) else 512)))
    )
    # Blocks that share their rows are free, unless each adds a row of its own.
    free = [m] if edition.fits_batches else shares
    return free if cost <= 64 else sorted({min(m, rows // part) for part in (4, 2)}), [rows // 2, rows, 2 * rows]


def _step_sizes(problem: Problem, update: type[Update]) -> tuple[float, float]:
    supervised = isinstance(problem, Supervised)
    if update.adaptive is None:
        return 1e-4, 1.0
    if update.adaptive:
        large = sum(p.numel() for p in problem.parameters() if p.requires_grad) >= LARGE
        return (1e-4, 1e-2) if large else (3e-4, 3e-2) if supervised else (1e-4, 1e-1)
    if supervised and not update.normalises:
        return 1e-2, 10.0
    return (3e-3, 0.3) if isinstance(problem, Planted) else (1e-3, 1.0)


def ranges(problem: Problem, update_name: str, edition: Edition) -> dict[str, Any]:
    supervised, update = isinstance(problem, Supervised), update_named(update_name)
    lr = _step_sizes(problem, update)
    return {
        "lr": Range(low=lr[0], high=lr[1], log=True),
        "alpha": Range(low=0.03 if supervised else 0.005, high=1.0, log=True),
        "beta": Range(low=0.04, high=0.5, log=True),
        "gamma_scale": Range(low=1e-3, high=1.0, log=True),
        "offset": Range(low=0.01, high=1.0, log=True),
        "stages": Range(low=2, high=6),
        "growth": [round(math.sqrt(2), 4), 2.0],
        **{name: Range(low=0.0, high=1.0 if name.endswith("c") else 1.5) for name in EXPONENTS},
        **(
            _on_data(problem, update, lr, edition)
            if isinstance(problem, Supervised) and edition.searches_options
            else {}
        ),
        **({"batch_growth": list(edition.batch_growth)} if edition.batch_growth and _may_grow(problem) else {}),
        **PRETRAINED[_pretrained(problem)],
    }


def _on_data(problem: Supervised, update: type[Update], lr: tuple[float, float], edition: Edition) -> dict[str, Any]:
    chosen: dict[str, Any] = {"stages": Range(low=2, high=edition.most_stages_on_data)}
    chosen |= {"guards": True} if edition.guards else {}
    if update.adaptive and update.decouples and not problem.pretrained:
        high = lr[1] * (3 if convolves(problem) else 5)
        high = min(high, edition.largest_lr) if problem.backbone_parameters() else high
        chosen["lr"] = Range(low=3 * lr[0], high=high, log=True)
        chosen["weight_decay"] = Range(low=edition.weight_decays[0], high=edition.weight_decays[1], log=True)
        chosen["alpha"] = Range(low=0.03, high=0.6, log=True)
    if problem.blocks_are_items:  # m/B1 is large, and the paper's γ with it
        chosen |= {"beta": Range(low=0.1, high=1.0, log=True), "gamma": Range(low=1e-3, high=0.3, log=True)}
    elif problem.data.y is not None:
        chosen["warm_start"] = [0.0, 0.5]
    return chosen


def _may_grow(problem: Problem) -> bool:
    """A batch of pairs is its blocks, which do not grow. A large network's batch is as large as fits already."""
    return not problem.blocks_are_items and _pretrained(problem) != "whole"

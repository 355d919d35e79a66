"""Default budgets and ranges, fitted to the problem and the update."""

import math
from typing import Any

from msvr.algorithms.objectives import objective_named
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.objectives.supervised import Supervised, convolves
from msvr.algorithms.parts.rules import EXPONENTS, RULE_SETTINGS
from msvr.algorithms.parts.updates import Update, update_named
from msvr.algorithms.problem import Problem
from msvr.algorithms.schedules.costs import Planner

from ...config import Study
from ...config.domains import Range, searched
from . import wide_means

METHODS = ("sox", "bsgd", "msvr-v1", "msvr-v2", "msvr-v3")
#: On pairs, a correction of the gradient estimate costs much and has not paid.
METHODS_ON_PAIRS = METHODS[:3]
RULES_ON_DATA, RULES_ON_PAIRS = ("cosine-sqrt", "stagewise"), ("anneal-sqrt", "stagewise")
#: A method with snapshots is no default if an exact pass compares more pairs than this.
MOST_COMPARISONS = 10**8
#: The largest η of a model with hidden layers, under an update like AdamW.
LARGEST_LR = 0.05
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
DROPOUT = [0.0, 0.1, 0.3]


def _pretrained(problem: Problem) -> str | None:
    return problem.pretrained if isinstance(problem, Supervised) else None


def samples(problem: Problem) -> int:
    """Choose about thirty passes over the data, within bounds that keep a first study short."""
    rows = problem.rows_per_pass or problem.num_blocks * (problem.items_per_block or 32)
    if _pretrained(problem) == "whole":
        return int(float(f"{max(FINE_TUNING_PASSES * rows, 2000):.2g}"))
    return int(float(f"{max(min(max(PASSES * rows, 100_000), 2_000_000), 4 * rows):.2g}"))


def length(study: Study, problem: Problem, *, wide: bool) -> dict[str, Any]:
    """Choose a trial's length. It is in passes where methods compete in earnest, so that each pays for its own."""
    usual = wide_means.PASSES // 2 if wide else samples(problem)
    in_samples = study.ladder or any(shape.samples for shape in study.shapes)
    compete = wide or (study.compare and "method" in study.compare.by)
    return {"passes": 2 * usual} if compete and not in_samples else {"samples": usual}


def methods(study: Study, *, wide: bool = False) -> list[str]:
    named = [start["method"] for start in study.search.start if "method" in start]
    if wide:
        return list(dict.fromkeys([*wide_means.METHODS, *named]))
    only_baselines = study.objectives and all(objective_named(each.name).baseline for each in study.objectives)
    if only_baselines and not study.compare:
        return list(dict.fromkeys(["bsgd", *named]))
    return list(METHODS_ON_PAIRS if study.paired else METHODS)


def rules(study: Study, usual: tuple[str, ...]) -> list[str]:
    """Return the rules to search. By default they are the few `usual` ones, unless the study is about rules."""
    if "rules" in study.model_fields_set:
        return study.rules
    usual = usual[:1] if study.search.is_grid else usual  # each more would multiply the grid
    keys = {*study.space, *study.search.chosen_keys}
    about_rules = study.shapes or keys & {"rule", *RULE_SETTINGS} or (study.compare and "rule" in study.compare.by)
    named = [start["rule"] for start in study.search.start if "rule" in start]
    return list(dict.fromkeys([*usual, *(study.rules if about_rules else ()), *named]))


def options(study: Study) -> dict[str, Any]:
    """Return the options of the model and of the objective that are searched, unless the study gives them."""
    if not study.supervised or study.search.is_grid:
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
    """Return the objectives' options to search. An option has one domain, so all that have it must ask for the same."""
    asked: dict[str, list[Any]] = {}
    for objective in study.objectives:
        entry = objective_named(objective.name)
        left_open = objective.model_fields_set <= {"name", *entry.incidental}
        for name, option in entry.options.items():
            asked.setdefault(f"objective.{name}", []).append(searched(option) if left_open else None)
    return {key: first for key, (first, *others) in asked.items() if first and all(each == first for each in others)}


def updates(problem: Problem, *, wide: bool) -> list[str]:
    if wide or isinstance(problem, Supervised):
        return ["adamw"]
    return ["plain"] if isinstance(problem, Planted) else ["plain", "adam"]


def batches(planner: Planner, budget: int) -> tuple[list[int], list[int]]:
    """Return the choices of B1 and B2. They depend on what one more block costs."""
    problem = planner.problem
    m, cost = problem.num_blocks, planner.costs(min(problem.num_blocks, 4), 64, False).step
    if problem.blocks_are_items:  # a batch is its blocks
        sizes = (16, 32) if _pretrained(problem) == "whole" else (64, 128, 256)
        return sorted({min(m, size) for size in sizes}), [1]
    shares = sorted({math.ceil(min(m, 1024) / part) for part in (2, 1)})
    if cost >= 128:  # each block has rows of its own
        return (shares, [16, 32, 64]) if m <= 32 else ([4, 8, 16], [4, 8, 16])
    most = 128 if convolves(problem) else 512
    rows = 32 if _pretrained(problem) == "whole" else 2 ** round(math.log2(min(max(budget / STEPS, 128), most)))
    # Blocks that share their rows are free, unless each adds a row of its own.
    return [m] if cost <= 64 else sorted({min(m, rows // part) for part in (4, 2)}), [rows // 2, rows, 2 * rows]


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


def ranges(problem: Problem, update_name: str) -> dict[str, Any]:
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
        **(_on_data(problem, update, lr) if isinstance(problem, Supervised) else {}),
        **({"batch_growth": [1.0, 2.0]} if _may_grow(problem) else {}),
        **PRETRAINED[_pretrained(problem)],
    }


def _on_data(problem: Supervised, update: type[Update], lr: tuple[float, float]) -> dict[str, Any]:
    chosen: dict[str, Any] = {"stages": Range(low=2, high=4), "guards": True}
    if update.adaptive and update.decouples and not problem.pretrained:
        high = lr[1] * (3 if convolves(problem) else 5)
        high = min(high, LARGEST_LR) if problem.backbone_parameters() else high
        chosen["lr"] = Range(low=3 * lr[0], high=high, log=True)
        chosen["weight_decay"] = Range(low=0.01, high=5.0, log=True)
        chosen["alpha"] = Range(low=0.03, high=0.6, log=True)
    if problem.blocks_are_items:  # m/B1 is large, and the paper's γ with it
        chosen |= {"beta": Range(low=0.1, high=1.0, log=True), "gamma": Range(low=1e-3, high=0.3, log=True)}
    elif problem.data.y is not None:
        chosen["warm_start"] = [0.0, 0.5]
    return chosen


def _may_grow(problem: Problem) -> bool:
    """Tell whether the batch can grow. A batch of pairs is its blocks, and a large network's fills the memory."""
    return not problem.blocks_are_items and _pretrained(problem) != "whole"

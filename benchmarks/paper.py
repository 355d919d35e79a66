"""The studies of examples/paper, cut down to what two cores allow, and their claims with intervals.

A claim "A is better than B" holds if the paired 95% interval of the final training objective, over five fresh
seeds, lies on A's side of zero; does not hold if it lies on the other; and is otherwise unclear.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import ROOT, arguments, print_table, real_sets, span
from figures import draw_curves

from msvr.tuning import load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import config_file
from msvr.tuning.record.statistics import interval, paired
from msvr.tuning.record.tables import Record

ORDER = [("msvr-v1", "sox"), ("msvr-v2", "msvr-v1"), ("msvr-v3", "msvr-v2")]
#: The paper's step sizes are far too small for short runs, so every rival gets the same wider search.
RANGES = {
    "lr": {"low": 0.02, "high": 2.0, "log": True},
    "alpha": {"low": 0.1, "high": 1.0, "log": True},
    "beta": {"low": 0.1, "high": 0.9, "log": True},
}
#: Turns off the defaults that the paper lacks.
AS_IN_THE_PAPER = {"guards": False, "warm_start": 0}


def small(name: str, out: Path, space: dict[str, Any] | None = None, **changes: Any) -> Record:
    study = config_file.read(ROOT / f"examples/paper/{name}.yaml") | changes
    study |= {"space": study["space"] | RANGES | (space or {}), "search": {"sampler": "random", "pruner": "none"}}
    study["space"] = AS_IN_THE_PAPER | study["space"]
    study["objective"] |= {"margin": 1.0}  # an option that is given is not searched
    study["search"]["keep"] = "last"
    run_here(study, out, workers=1)
    return load(out)


def column(record: Record, name: str) -> dict[str, dict[int, float]]:
    """For each rival, its value on each fresh seed on which it did not diverge."""
    sound = record.seeds[record.seeds.state == "complete"]
    return {arm: dict(sound[sound.arm == arm][["seed", name]].values) for arm in record.seeds.arm.unique()}


def claims(values: dict[str, dict[int, float]], pairs: list[tuple[str, str]], digits: int = 4) -> Iterator[list[str]]:
    for better, worse in pairs:
        gap = paired(values.get(better, {}), values.get(worse, {}))
        verdict = "holds" if gap["high"] < 0 else "does not hold" if gap["low"] > 0 else "unclear"
        yield [f"`{better}` below `{worse}`", span(gap, digits), str(gap["n"]), verdict]


def show(title: str, record: Record, pairs: list[tuple[str, str]]) -> None:
    print(f"{title}\n")
    objective, test = column(record, "train_objective"), column(record, "test")
    rows = (
        [f"`{arm}`", *(span(interval(list(each[arm].values()))) for each in (objective, test)), len(test[arm])]
        for arm in objective
    )
    print_table(["rival", "final training objective", "test AUC", "seeds"], rows)
    print_table(["claim", "difference", "seeds", "verdict"], claims(objective, pairs))


def show_steps(title: str, record: Record) -> None:
    """The steps to reach the highest objective at which any rerun ends, which all of them reach."""
    target = record.seeds.train_objective.max()
    steps = record.steps.merge(record.seeds[["trial", "seed", "arm"]])
    first = steps[steps.train_objective <= target].groupby(["arm", "seed"]).step.min()
    arms = sorted(record.seeds.arm.unique(), key=lambda arm: int(arm.split("=")[1]))
    needed = {arm: first[arm].astype(float).to_dict() for arm in arms}
    print(f"{title}: steps to an objective of {target:.4f}\n")
    print_table(["rival", "steps"], ([f"`{arm}`", span(interval(list(needed[arm].values())), 0)] for arm in arms))
    print_table(["claim", "difference", "seeds", "verdict"], claims(needed, list(zip(arms[1:], arms, strict=False)), 0))


def main() -> None:
    given = arguments(__doc__, "methods", "ablation", "batches", "networks")
    sets, out, figures = real_sets(given.data), given.out / "paper", ROOT / "docs/figures"
    mlp = {"name": "mlp", "hidden": [32], "dropout": 0.0}
    fashion = {"data": sets["fashion-mnist"] | {"max_rows": 10_000}, "model": mlp}
    if "methods" in given.only:
        record = small(
            "methods", out / "methods", **fashion, budget={"trials": 16, "samples": 400_000, "evaluations": 16}
        )
        show("methods", record, ORDER)
        draw_curves({"Fashion-MNIST, MLP": record}, "train_objective", figures / "paper-methods.svg")
    if "ablation" in given.only:
        budget = {"trials": 8, "samples": 120_000, "evaluations": 8}
        record = small(
            "ablation", out / "ablation", {"samples_per_block": 8}, data=sets["cifar-100"], model=mlp, budget=budget
        )
        show("ablation", record, [(f"msvr-v{n}", f"variant-v{n}") for n in (1, 2, 3)])
        draw_curves({"CIFAR-100 subset, MLP": record}, "train_objective", figures / "paper-ablation.svg")
    if "batches" in given.only:
        budget, records = {"trials": 8, "samples": 200_000, "evaluations": 32}, {}
        for key, sizes in (("blocks_per_step", [2, 5, 9]), ("samples_per_block", [32, 64, 128])):
            space = {"blocks_per_step": 5, key: sizes}
            records[key] = small("batches", out / key, space, **fashion, budget=budget, compare={"by": key})
            show_steps(key, records[key])
        draw_curves(records, "train_objective", figures / "paper-batches.svg", against="step")
    if "networks" in given.only:
        budget, records = {"trials": 4, "samples": 6_000, "evaluations": 4}, {}
        for name, size in (("resnet18", "width"), ("resnet34", "width"), ("densenet121", "growth")):
            model, data = {"name": name, size: 4, "stem": "standard"}, sets["usps"] | {"max_rows": 600}
            records[name] = small(
                "networks", out / name, {"samples_per_block": 24}, data=data, model=model, budget=budget
            )
            show(name, records[name], ORDER)
        draw_curves(records, "train_objective", figures / "paper-networks.svg")


if __name__ == "__main__":
    main()

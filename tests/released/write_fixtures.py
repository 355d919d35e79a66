"""Has a release write the files that every later one must open: python write_fixtures.py FOLDER

Run it with that release on the path, and keep the result as tests/released/format-N. Configs hold absolute paths, so
give a FOLDER that says nothing of the machine, such as /project. It starts Ray, and needs tests/support on the path.
An earlier format was written by this script as it was then.
"""

import copy
import dataclasses
import inspect
import itertools
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from loops import NAMES, make_loop
from pydantic import BaseModel
from typer.main import get_command

from msvr.algorithms import Solver
from msvr.tuning import MSVRTrainable, build_problem, train
from msvr.tuning.cli import app

COMMAND = [sys.executable, "-m", "msvr.tuning"]
TABLE = {"path": "churn.csv", "labels": ["left"], "drop": ["months", "site"]}
CLASSES = {"path": "churn.csv", "labels": ["plan"], "drop": ["months"]}
PAIRS = {"path": "texts.csv", "pairs": ["question", "answer"]}
PLANTED = {"name": "planted", "blocks": 20, "items": 8, "dim": 4}
STUDIES = {
    "study": {
        "data": CLASSES,
        "model": {"name": "mlp", "hidden": [4]},
        "budget": {"trials": 8, "samples": 4000, "evaluations": 2},
        "search": {"pack": 1},
    },
    "half-finished": {
        "data": CLASSES,
        "model": {"name": "mlp", "hidden": [4]},
        "metric": {"name": "slow:brier", "mode": "min"},
        "methods": ["bsgd", "msvr-v2"],
        "budget": {"trials": 8, "samples": 2000, "evaluations": 4},
        "space": {"samples_per_block": 16, "warm_start": 0.5},
        "search": {"pack": 2, "pruner": "none"},
        "resources": {"workers": 1},
    },
    "comparison": {
        "data": PLANTED,
        "methods": ["sox", "msvr-v2"],
        "budget": {"trials": 2, "samples": 2000, "evaluations": 2},
        "space": {"blocks_per_step": 4, "samples_per_block": 4, "lr": {"low": 0.01, "high": 0.05}},
        "compare": {"seeds": 2},
    },
}
BRIEF = {
    "solver": {"method": "sox", "update": "adamw", "blocks_per_step": 3, "samples_per_block": 8},
    "budget": {"samples": 400, "evaluations": 2},
}
TEXTS = {"path": "texts.csv", "text": "question", "labels": ["topic"]}
#: Run configs whose models score texts.csv.
MODELS = {
    "on-texts": {"data": TEXTS, "model": {"name": "bag-of-words", "width": 4}, **BRIEF},
    "on-pairs": {"data": PAIRS, "model": {"name": "bag-of-words", "width": 4, "embedding_size": 4}, **BRIEF},
    "head-on-texts": {"data": TEXTS, "model": {"name": "pretrained", "id": "encoder", "head_only": True}, **BRIEF},
    "encoder-on-pairs": {"data": PAIRS, "model": {"name": "pretrained", "id": "encoder"}, **BRIEF},
}
SLOW = '''"""A metric that can be made slow, so that a study takes checkpoints and can be stopped half-way."""

import os
import time


def brier(outputs, outcomes):
    time.sleep(float(os.environ.get("PAUSE", "0")))
    return (outputs.sigmoid() - outcomes).square().mean()
'''
#: Modules that are public as a whole, and single names of others.
WHOLE = "algorithms.rules algorithms.metrics tuning.config tuning.trainables tuning.errors datasets.load datasets.spec"
WHOLE += " algorithms.optim"
OBJECTIVES = "auc contrastive cox cross_entropy group_dro labels planted ranking supervised"
SINGLE = {"algorithms.monitor": "score", "tuning.report": "report", "tuning.launcher": "launch", "tuning.cli": "main"}
SINGLE |= {"algorithms.outputs": "scores_in", "algorithms.rows": "Rows Pairs"}
SINGLE |= {"algorithms.objectives": "Objective ObjectiveEntry"}


def msvr(*arguments):
    return subprocess.run([*COMMAND, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def write_table():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.normal(40, 10, 240).round(), "plan": random.choice(["a", "b", "c"], 240)})
    risk = table.age + 10 * (table.plan == "b") + random.normal(0, 6, 240)
    table["left"] = np.where(risk > 50, "yes", "no")
    table["months"] = (random.exponential(1, 240) * np.exp(5 - risk / 20)).round() + 1
    table["site"] = random.choice(["north", "south", "west"], 240)
    table.loc[::40, "age"] = None
    table.to_csv("churn.csv", index=False)
    table[["site", "left", "age"]].head(12).to_csv("new.csv", index=False)


def write_texts():
    """Also a tiny encoder of them, as sentence-transformers saves one."""
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    random = np.random.default_rng(0)
    words = ["card", "loan", "rate", "fee", "bank", "cash", "pin", "app", "late", "lost", "new", "old"]
    topics = random.integers(3, size=90)
    questions = [" ".join([words[topic], *random.choice(words[3:], 4)]) for topic in topics]
    answers = [" ".join(random.permutation(question.split())[:4]) for question in questions]
    table = pd.DataFrame({"question": questions, "answer": answers, "topic": np.array(words)[topics]})
    table.to_csv("texts.csv", index=False)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=16, **sizes)).save_pretrained("scratch")
    BertTokenizer(vocab={token: place for place, token in enumerate(tokens)}).save_pretrained("scratch")
    SentenceTransformer("scratch", device="cpu").save("encoder", create_model_card=False)
    shutil.rmtree("scratch")


def write_half_finished():
    """Also the steps of the same study when it goes on to its end."""
    command = [*COMMAND, "tune", "half-finished.yaml", "--out", "half-finished"]
    with subprocess.Popen(command, env=os.environ | {"PAUSE": "0.7"}) as driver:
        while not Path("half-finished/checkpoints/pack-4.pt").exists() and driver.poll() is None:
            time.sleep(0.05)
        driver.send_signal(signal.SIGINT)
    msvr("tune", "half-finished.yaml", "--out", shutil.copytree("half-finished", "scratch"))
    shutil.move("scratch/steps.parquet", "half-finished-steps.parquet")
    shutil.rmtree("scratch")


def run_configs():
    """Every objective and every method, with the updates, rules and options spread over them."""
    jobs = [{"data": TABLE, "objective": name} for name in ("auc", "ap", "pauc", "cross-entropy")]
    jobs += [
        {"data": {"path": "churn.csv", "time": "months", "event": "left"}},
        {"data": TABLE | {"drop": ["months"], "group": "site"}, "objective": "group-dro"},
        {"data": CLASSES, "objective": {"name": "auc", "sampling": "per-block"}},
    ]
    methods = ("bsgd", "sox", "msvr-v1", "msvr-v2", "msvr-v3", "variant-v1", "variant-v2", "variant-v3")
    updates = itertools.cycle(("plain", "adamw", "normalised", "amsgrad", "adam"))
    rules = itertools.cycle(("anneal", "theorem", "cosine"))
    others = [{"clip": 0.1, "order": "each"}, {"weight_decay": 0.01}, {"start": "lazy", "warmup": 0.2}, {"gamma": 0.2}]
    extras = itertools.cycle([{}, *others, {"warm_start": 0.4}, {"order": "after"}])
    for job, method in itertools.product(jobs, methods):
        solver = {"method": method, "update": next(updates), "rule": next(rules), "lr": 0.002, "alpha": 0.4}
        solver |= {"beta": 0.3, "gamma_scale": 0.01, "samples_per_block": 16, **next(extras)}
        solver["blocks_per_step"] = 1 if job.get("objective") in ("auc", "cross-entropy") else 2
        if "time" in job["data"]:
            solver.pop("warm_start", None)
        budget = {"samples": 2000, "evaluations": 3, "keep": "best"}
        yield job | {"model": {"name": "mlp", "dropout": 0.1}, "solver": solver, "budget": budget, "threads": 1}


def write_solver_states():
    saved = []
    for method, update in (("variant-v3", "amsgrad"), ("msvr-v2", "adam"), ("sox", "plain")):
        job = {"data": TABLE, "objective": "ap", "model": {"name": "mlp", "hidden": [4], "dropout": 0.1}}
        settings = {"method": method, "update": update, "iterate": "random", "steps": 12, "snapshot_every": 4}
        settings |= {"lr": 0.01, "gamma_scale": 0.01, "blocks_per_step": 3, "samples_per_block": 8}
        solver = Solver(build_problem(job, "cpu"), **settings)
        for _ in range(5):
            solver.step()
        state = solver.state_dict()
        for _ in range(7):
            solver.step()
        end = {"problem": solver.problem.state_dict(), "u": solver.u, "z": solver.z}
        saved.append({"job": job, "settings": settings, "state": state, "end": end})
    torch.save(saved, "solver-states.pt")


def write_loop_states():
    """Every loss with `MSVR`, after five steps; and where seven more lead."""
    saved = []
    updates = itertools.cycle(("adamw", "amsgrad", "plain", "adam", "normalised"))
    for name, method in itertools.product((*NAMES, "contrastive"), ("sox", "msvr-v1", "msvr-v2", "variant-v2")):
        settings = {"update": next(updates), "lr": 0.002, "weight_decay": 0.1, "rule": "cosine", "steps": 12}
        loop = make_loop(name, method, settings).run(range(5))
        state = copy.deepcopy(loop.state())
        saved.append({"loop": [name, method, settings], "state": state, "end": loop.run(range(5, 12)).result()})
    torch.save(saved, "loop-states.pt")


def write_trainable_checkpoint():
    trainable = MSVRTrainable(yaml.safe_load(Path("exported.yaml").read_text()))
    trainable.step()
    Path("trainable").mkdir()
    trainable.save_checkpoint("trainable")


def describe(thing):
    """What a caller can rely on: a function's parameters, a class's members, a config's keys."""
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        return {"parameters": [[p.name, p.kind.name, p.default is not p.empty] for p in parameters]}
    if not inspect.isclass(thing):
        return {}
    own = {n for kind in thing.__mro__ if kind.__module__.startswith("msvr.") for n in vars(kind)}
    names = [n for n in sorted(own) if not n.startswith(("_", "model_")) or n == "__init__"]
    keys = list(thing.model_fields) if issubclass(thing, BaseModel) else list(getattr(thing, "_fields", ()))
    keys += [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    return {"members": {name: describe(getattr(thing, name)) for name in names}, "keys": keys}


def public_names():
    def defined(module):
        source = inspect.getsource(module)
        starts = (f"\n{{}}{end}" for end in (" =", ":")), ("\nclass {}", "\ndef {}(")
        patterns = list(itertools.chain(*starts))
        return [n for n in vars(module) if n[0] != "_" and any(p.format(n) in source for p in patterns)]

    modules = {name: import_module(f"msvr.{name}") for name in ("algorithms", "algorithms.losses", "tuning")}
    names = {name: module.__all__ for name, module in modules.items()} | {k: v.split() for k, v in SINGLE.items()}
    for name in [*WHOLE.split(), *(f"algorithms.objectives.{each}" for each in OBJECTIVES.split())]:
        module = import_module(f"msvr.{name}")
        names[name] = [n for n in defined(module) if name in WHOLE.split() or inspect.isclass(getattr(module, n))]
    return {
        f"msvr.{module}:{name}": describe(getattr(import_module(f"msvr.{module}"), name))
        for module in names
        for name in names[module]
    }


def write_lines(name, items):
    Path(name).write_text("".join(json.dumps(item) + "\n" for item in items))


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    write_table()
    write_texts()
    Path("slow.py").write_text(SLOW)
    for name, study in STUDIES.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(study))
    msvr("tune", "study.yaml", "--out", "study")
    msvr("compare", "comparison.yaml", "--out", "comparison")
    write_half_finished()
    Path("exported.yaml").write_text(msvr("export", "study"))
    Path("exported.py").write_text(msvr("export", "study", "--format", "python"))
    msvr("train", "exported.yaml", "--out", "train", "--device", "cpu")
    msvr("predict", "study", "new.csv", "--out", "scores.csv")
    msvr("launcher", "half-finished.yaml", "--file", "launcher.py")
    Path("loop.py").write_text(msvr("export", "study", "--format", "loop", "--method", "sox"))
    runpy.run_path("loop.py")
    Path("trained.pt").rename("loop-trained.pt")
    runpy.run_path("exported.py")
    for name, config in MODELS.items():
        train(config, name, device="cpu")
        msvr("predict", name, "texts.csv", "--out", f"{name}.csv")
    write_solver_states()
    write_loop_states()
    write_trainable_checkpoint()
    runs = []
    for config in run_configs():
        summary = train(config, "scratch", device="cpu")
        runs.append(
            {"config": config, **{key: summary[key] for key in ("val", "train_objective", "samples", "passes")}}
        )
        shutil.rmtree("scratch")
    write_lines("runs.jsonl", runs)
    write_lines("names.jsonl", public_names().items())
    commands = get_command(app).commands.items()
    write_lines("commands.jsonl", ((name, [each.opts for each in command.params]) for name, command in commands))
    for pattern in ("*/report.html", "*/.lock", "__pycache__/*"):  # a page holds 5 MB of Plotly, and nothing reads it
        for file in folder.glob(pattern):
            file.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

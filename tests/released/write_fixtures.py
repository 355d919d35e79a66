"""Has a release write the files that every later one must open: python write_fixtures.py FOLDER

Run it with that release on the path, and keep the result as tests/released/format-N. Configs hold absolute paths, so
give a FOLDER that says nothing of the machine, such as /project. It starts Ray, and needs tests/support on the path.
An earlier format was written by this script as it was then.
"""

import copy
import itertools
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from loops import NAMES, make_loop

from msvr.algorithms import Solver
from msvr.tuning import MSVRTrainable, build_problem, train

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
    "ladder": {
        "data": CLASSES,
        "model": {"name": "mlp", "hidden": [16]},
        "metric": {"name": "slow:brier", "mode": "min"},
        "methods": ["bsgd", "sox"],
        "ladder": [{"samples": 2000, "model.hidden": [4]}, {"samples": 6000, "model.hidden": [8]}],
        "budget": {"trials": 4, "samples": 24000, "evaluations": 4, "full_runs": 20},
        "space": {"samples_per_block": 32},
        "resources": {"workers": 1},
    },
    "function": {
        "function": "mine:train",
        "metric": {"name": "error", "mode": "min"},
        "space": {"lr": {"low": 0.01, "high": 0.3, "log": True}, "momentum": [0.0, 0.5]},
        "budget": {"trials": 5},
        "search": {"start": [{"lr": 0.1}]},
        "resources": {"workers": 1},
    },
}
BRIEF = {
    "solver": {"method": "sox", "update": "adamw", "blocks_per_step": 3, "samples_per_block": 8},
    "budget": {"samples": 400, "evaluations": 2},
}
TEXTS = {"path": "texts.csv", "text": "question", "labels": ["topic"]}
#: Run configs whose models score texts.csv.
MODELS = {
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
FUNCTION = '''"""A training function that can be made slow, and that keeps its state."""

import os
import time

import torch

from msvr.tuning import keep_state


def train(config):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), config["lr"], momentum=config["momentum"])
    for _ in range(keep_state(model, optimizer), 4):
        x = torch.randn(64, 4)
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(float(os.environ.get("PAUSE", "0")))
        yield {"error": loss.item(), "bias": model.bias.item()}
'''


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


def write_half_finished(study, out, pack):
    """Interrupt a study once it has a checkpoint of this pack or a later one."""
    command = [*COMMAND, "tune", study, "--out", out]
    with subprocess.Popen(command, env=os.environ | {"PAUSE": "0.7"}) as driver:
        while driver.poll() is None:
            if any(int(file.stem.removeprefix("pack-")) >= pack for file in Path(out).glob("checkpoints/pack-*.pt")):
                driver.send_signal(signal.SIGINT)
                break
            time.sleep(0.05)


def write_steps_at_the_end(study, out):
    """Keep the steps that a half-finished study has once it has gone on to its end."""
    msvr("tune", study, "--out", shutil.copytree(out, "scratch"))
    shutil.move("scratch/steps.parquet", f"{out}-steps.parquet")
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
    extras = itertools.cycle([{}, *others, {"warm_start": 0.4}, {"order": "after"}, {"guards": True}])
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


def write_lines(name, items):
    Path(name).write_text("".join(json.dumps(item) + "\n" for item in items))


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    write_table()
    write_texts()
    Path("slow.py").write_text(SLOW)
    Path("mine.py").write_text(FUNCTION)
    for name, study in STUDIES.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(study))
    msvr("tune", "study.yaml", "--out", "study")
    msvr("compare", "comparison.yaml", "--out", "comparison")
    msvr("tune", "ladder.yaml", "--out", "ladder")
    msvr("tune", "function.yaml", "--out", "function")
    write_half_finished("half-finished.yaml", "half-finished", 4)
    write_half_finished("ladder.yaml", "half-ladder", 6)
    write_half_finished("function.yaml", "half-function", 2)
    write_steps_at_the_end("half-finished.yaml", "half-finished")
    write_steps_at_the_end("function.yaml", "half-function")
    Path("exported-ladder.yaml").write_text(msvr("export", "ladder"))
    wider = ["--set", "model.hidden=[64]", "--set", "budget.samples=96000"]
    Path("exported-ladder-wider.yaml").write_text(msvr("export", "ladder", *wider))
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
    for pattern in ("*/report.html", "*/.lock", "__pycache__/*"):  # a page holds 5 MB of Plotly, and nothing reads it
        for file in folder.glob(pattern):
            file.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

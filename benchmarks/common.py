"""What the benchmarks share. It needs torch alone."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"


def real_sets(folder: Path) -> dict[str, dict[str, Any]]:
    """The `data` section of each real set in a folder that is laid out as docs/benchmarks.md says."""
    bare = {"header": False}
    return {
        "letter": {"path": folder / "letter/letter-recognition.data", "labels": [0], **bare},
        "yeast": {"path": folder / "yeast/yeast.arff", "labels": "Class*"},
        "bibtex": {"path": folder / "bibtex/bibtex.arff", "labels": "TAG_*"},
        "adult": {
            "path": folder / "adult/adult.data",
            "test_path": folder / "adult/adult.test",
            "labels": [14],
            **bare,
        },
        "mammography": {"path": folder / "mammography/mammography.csv", "labels": [6], **bare},
        "gbsg2": {"path": folder / "gbsg2/GBSG2.arff", "time": "time", "event": "cens"},
        "support": {"path": folder / "support/support.csv.gz", "time": "duration", "event": "event"},
        "fashion-mnist": {"name": "fashion-mnist", "root": folder / "fashion_mnist"},
        "usps": {"name": "usps", "root": folder / "usps"},
        "medquad": {"path": folder / "medquad/medquad.csv.gz", "pairs": ["question", "answer"], "split_by": "focus"},
        "banking77": {
            "path": folder / "banking77/train.csv.gz",
            "test_path": folder / "banking77/test.csv.gz",
            "text": "text",
            "labels": ["category"],
        },
        "cifar-100": {"path": folder / "cifar100/cifar100_12k.npz"},
    }


def race(*rivals: Callable[[], object], rounds: int = 21, seconds: float = 0.05) -> list[float]:
    """Each rival's median seconds a call. They take turns, so that a change in the machine's load hits all."""

    def timed(work: Callable[[], object], calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / calls

    for work in rivals:
        timed(work, 3)
    calls = [max(1, round(seconds / timed(work, 3))) for work in rivals]
    times = [[timed(work, count) for work, count in zip(rivals, calls, strict=True)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row as soon as it is measured."""
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for cells in rows:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()


def arguments(description: str | None, *parts: str, **lists: Sequence[Any]) -> argparse.Namespace:
    """The usual flags, and which of the benchmark's `parts` to run. Each of `lists` is a flag that picks from it."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of real data sets")
    parser.add_argument("--out", type=Path, default=ROOT / "runs/benchmarks", help="where studies are kept and resumed")
    for flag, choices in (({"only": parts} if parts else {}) | lists).items():
        parser.add_argument(f"--{flag}", nargs="+", type=type(choices[0]), choices=choices, default=choices)
    torch.set_num_threads(1)
    return parser.parse_args()


def span(interval: dict[str, float], digits: int = 4) -> str:
    return f"{interval['mean']:.{digits}f} ± {interval['high'] - interval['mean']:.{digits}f}"

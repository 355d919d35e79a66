"""Time and memory to load a table of 100 columns and train on it for one pass, at 100,000 and 1,000,000 rows.

The last column only loads the large table.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import torch
from common import print_table

from msvr.tuning import train

COLUMNS = 100
HEADER = ["format", "100,000 rows", "1,000,000 rows", "ratio", "peak memory", "loading alone"]
TIME_LOADING = """
import sys, time, pandas, pyarrow.csv, pyarrow.parquet
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
began = time.perf_counter()
load_dataset(DataConfig(path=sys.argv[1], labels="label"))
print(time.perf_counter() - began)
"""


def write(file: Path, rows: int) -> None:
    x = np.random.default_rng(0).standard_normal((COLUMNS, rows), dtype="float32").round(4)
    table = pa.table({f"x{i}": column for i, column in enumerate(x)} | {"label": x[:3].sum(0) > 2})
    (pyarrow.csv.write_csv if file.suffix == ".csv" else pyarrow.parquet.write_table)(table, file)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def load_and_train(file: Path, rows: int, warm_up: Path) -> tuple[float, float]:
    """Seconds, and the peak memory beyond the imports as a multiple of the float32 array."""
    torch.set_num_threads(1)
    solver = {"method": "msvr-v2", "update": "adam", "lr": 1e-3, "samples_per_block": 512}
    for path, samples in ((warm_up, 1000), (file, rows)):  # the first run does the imports
        began, before = time.perf_counter(), peak_bytes()
        config = {
            "data": {"path": path, "labels": "label"},
            "solver": solver | {"samples_per_block": min(512, samples // 20)},
        }
        train(config | {"budget": {"samples": samples}}, tempfile.mkdtemp(dir=file.parent), device="cpu")
    return time.perf_counter() - began, (peak_bytes() - before) / (4 * rows * COLUMNS)


def apart(function: Any, *given: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def loading(file: Path) -> float:
    """The seconds that `load_dataset` takes in a new process, as the least of three turns."""
    command = [sys.executable, "-c", TIME_LOADING, str(file)]
    return min(float(subprocess.check_output(command, cwd=file.parent)) for _ in range(3))


def rows(folder: Path) -> Iterator[list[str]]:
    for suffix in ("csv", "parquet"):
        files = {count: folder / f"{count}.{suffix}" for count in (1000, 100_000, 1_000_000)}
        for count, file in files.items():
            apart(write, file, count)
        (small, _), (large, peak) = (apart(load_and_train, files[n], n, files[1000]) for n in (100_000, 1_000_000))
        loaded = f"{loading(files[1_000_000]):.1f} s"
        yield [suffix, f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}×", f"{peak:.1f}×", loaded]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(HEADER, rows(Path(scratch)))

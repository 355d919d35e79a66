"""A short fine-tuning of all-MiniLM-L6-v2 on medquad: our loss beside sentence-transformers' own, in one plain loop.

Each run has a process of its own, so that its peak memory can be read. Each loss gets the same two step sizes, chosen
on validation pairs, and sentence-transformers' default temperature of 0.05, in both directions.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch
from common import arguments, print_table, real_sets
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses

from msvr.algorithms.losses import ContrastiveLoss
from msvr.algorithms.scoring.retrieval import retrieval
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig

PAIRS, HELD_OUT, EPOCHS, TOKENS = 512, 600, 2, 48
STEP_SIZES = (3e-5, 1e-4)
BOTH_WAYS = {"directions": ("query_to_doc", "doc_to_query"), "partition_mode": "per_direction"}
RIVALS = [
    ("none", 0),
    ("MultipleNegativesRankingLoss", 16),
    ("CachedMultipleNegativesRankingLoss", 128),
    ("ContrastiveLoss", 16),
]


def run(data: dict[str, Any], loss: str, batch: int, lr: float) -> tuple[float, ...]:
    """The validation and test NDCG@10, the seconds of training, and the peak memory in GiB."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    pairs = load_dataset(DataConfig(**data))
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").train()
    model.max_seq_length = TOKENS
    sides = [part.train.x.fetch(list(range(PAIRS))) for part in pairs.parts]
    ours = ContrastiveLoss(PAIRS, sides=sides)
    options = BOTH_WAYS | ({"mini_batch_size": 16} if loss.startswith("Cached") else {})
    theirs = getattr(losses, loss)(model, **options) if "Ranking" in loss else None
    optimizer, began = torch.optim.AdamW(model.parameters(), lr=lr), time.perf_counter()
    for index in [index for _ in range(EPOCHS if batch else 0) for index in torch.randperm(PAIRS).split(batch)]:
        tokens = [model.preprocess([side[row] for row in index]) for side in sides]
        optimizer.zero_grad()
        (theirs(tokens, None) if theirs else ours(*(model(x)["sentence_embedding"] for x in tokens), index)).backward()
        optimizer.step()
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    scores = []
    for split in ("val", "test"):
        texts = (getattr(part, split).x.fetch(list(range(HELD_OUT))) for part in pairs.parts)
        a, b = (model.encode(side, convert_to_tensor=True, normalize_embeddings=True).T for side in texts)
        scores.append(float(retrieval(a, b, torch.tensor(getattr(pairs, split).sides[:HELD_OUT]), "ndcg", 10).mean()))
    return *scores, seconds, peak


def row(data: dict[str, Any], loss: str, batch: int) -> list[object]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        results = {lr: pool.submit(run, data, loss, batch, lr).result() for lr in STEP_SIZES[: 2 if batch else 1]}
    lr = max(results, key=lambda each: results[each][0])
    _, test, seconds, peak = results[lr]
    return [f"`{loss}`", batch, lr, f"{test:.3f}", f"{seconds:.0f} s", f"{peak:.2f} GiB"]


if __name__ == "__main__":
    medquad = real_sets(arguments(__doc__).data)["medquad"]
    header = ["loss", "batch", "η", "test NDCG@10", "training", "peak memory"]
    print_table(header, (row(medquad, *rival) for rival in RIVALS))

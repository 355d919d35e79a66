"""Fine-tunes a sentence-transformers model with every training pair as a negative, in batches of 16.

python examples/sentence_transformers_loop.py pairs.csv question answer tuned-model
"""

import sys
from collections.abc import Sequence

import pandas as pd
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device
from torch.utils.data import DataLoader, StackDataset

from msvr.algorithms.losses import ContrastiveLoss, Indexed


def embed(model: SentenceTransformer, texts: Sequence[str]) -> torch.Tensor:
    return model(batch_to_device(model.preprocess(list(texts)), model.device))["sentence_embedding"]


def fine_tune(model: SentenceTransformer, questions: list[str], answers: list[str], epochs: int = 1) -> None:
    loader = DataLoader(Indexed(StackDataset(questions, answers)), batch_size=16, shuffle=True)
    loss_fn = ContrastiveLoss(len(questions), temperature=0.05, sides=(questions, answers))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    model.train()
    for _ in range(epochs):
        for question, answer, index in loader:
            optimizer.zero_grad()
            loss_fn(embed(model, question), embed(model, answer), index).backward()
            optimizer.step()


if __name__ == "__main__":
    file, first, second, out = sys.argv[1:]
    pairs = pd.read_csv(file).dropna(subset=[first, second])
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    fine_tune(encoder, list(pairs[first]), list(pairs[second]))
    encoder.save(out)

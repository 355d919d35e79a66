"""A small transformer on characters, which knows nothing of msvr-tune: `msvr tune examples/char-transformer.yaml`.

It learns the text of Python's language reference, which comes with Python.
"""

import argparse
import math
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.nn.functional import cross_entropy

CONTEXT, LAYERS, HEADS, EVALUATIONS = 32, 2, 4, 4

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.003)
parser.add_argument("--batch", type=int, default=32, help="the sequences of a step")
parser.add_argument("--weight-decay", type=float, default=0.1)
parser.add_argument("--width", type=int, default=96)
parser.add_argument("--tokens", type=int, default=800_000, help="the characters to train on")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)

# Some topics quote others, so each paragraph is kept once, and every twentieth is held out.
paragraphs = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
train_text = "\n\n".join(paragraph for number, paragraph in enumerate(paragraphs) if number % 20)
train, held_out = (
    torch.tensor(list(text.encode("ascii", "replace"))).unfold(0, CONTEXT + 1, stride)
    for text, stride in ((train_text, 1), ("\n\n".join(paragraphs[::20]), CONTEXT))
)


class Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.characters, self.places = nn.Embedding(128, width), nn.Embedding(CONTEXT, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, 4 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128))
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, sequences: torch.Tensor) -> torch.Tensor:
        """Return the loss of predicting each character from those before it."""
        hidden = self.characters(sequences[:, :-1]) + self.places.weight
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return cross_entropy(self.head(hidden).flatten(0, 1), sequences[:, 1:].flatten())


model, steps = Transformer(args.width), max(EVALUATIONS, args.tokens // (args.batch * CONTEXT))
optimizer = torch.optim.AdamW(model.parameters(), args.lr, (0.9, 0.95), weight_decay=args.weight_decay, fused=True)
for step in range(1, steps + 1):
    warmup, decay = min(1, 20 * step / steps), (1 + math.cos(math.pi * (step - 1) / steps)) / 2
    optimizer.param_groups[0]["lr"] = args.lr * warmup * decay
    optimizer.zero_grad()
    model(train[torch.randint(len(train), (args.batch,))]).backward()
    optimizer.step()
    if step * EVALUATIONS % steps < EVALUATIONS:
        with torch.no_grad():
            print(f"step {step} val_loss {model(held_out):.4f}")

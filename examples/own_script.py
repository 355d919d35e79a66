"""A training script that knows nothing of msvr-tune: `msvr tune examples/own-script.yaml`."""

import argparse
import pickle
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.001)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--optimizer", default="adam")
parser.add_argument("--momentum", type=float, default=0.9)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

pixels, digits = load_digits(return_X_y=True)
model = MLPClassifier(
    [args.width], solver=args.optimizer, learning_rate_init=args.lr, momentum=args.momentum, random_state=args.seed
)
for epoch in range(16):
    model.partial_fit(pixels[:1200] / 16, digits[:1200], classes=range(10))
    print(f"epoch {epoch} val_loss {log_loss(digits[1200:], model.predict_proba(pixels[1200:] / 16)):.4f}")
Path("model.pkl").write_bytes(pickle.dumps(model))

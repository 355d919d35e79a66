"""A metric that can be made slow, so that a study takes checkpoints and can be stopped half-way."""

import os
import time


def brier(outputs, outcomes):
    time.sleep(float(os.environ.get("PAUSE", "0")))
    return (outputs.sigmoid() - outcomes).square().mean()

"""A user's own problem, through which a test watches and steers workers. Tests copy it beside their study."""

import hashlib
import json
import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import torch

from msvr.algorithms.objectives.planted import Planted


class Gated(Planted):
    """On a worker, each evaluation is logged, and waits while the log has as many lines as the gate allows."""

    def evaluate(self, split="val"):
        if self.on_worker:
            self._log_and_wait()
        return super().evaluate(split)

    def _log_and_wait(self):
        weights = hashlib.sha256(self.w.detach().numpy().tobytes()).hexdigest()
        entry = {"pid": os.getpid(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), "weights": weights}
        with (self.control / "log").open("a") as log:
            log.write(json.dumps(entry) + "\n")
        if (self.control / "slow").exists():
            time.sleep(1.1)  # so that a checkpoint is due
        while (self.control / "log").read_text().count("\n") >= int((self.control / "gate").read_text()):
            time.sleep(0.05)

    def _fall_ill(self):
        """The first process that finds the file "hang" or "leak" takes it, and suffers that from then on."""
        for illness in ("hang", "leak"):
            with suppress(FileNotFoundError):
                (self.control / illness).rename(self.control / f"had-{illness}")
                os.environ["ILLNESS"] = illness
        if os.environ.get("ILLNESS") == "hang":
            time.sleep(3600)
        if os.environ.get("ILLNESS") == "leak" and os.environ.setdefault("LEAKED_BY", self.name) != self.name:
            raise torch.OutOfMemoryError("CUDA out of memory")

    def inner(self, blocks, batch):
        if self.fault == "large" and len(blocks) > 2 and (self.division.micro_batch or len(blocks)) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        if self.on_worker:
            self._fall_ill()
        members = len(self.w) if self.w.dim() == 2 else 1
        if self.fault == "raise":
            raise ValueError("boom")
        if self.fault == "memory" and members > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        if self.on_worker and self.fault == "hog" and members > 1:
            held = [torch.ones(2**26) for _ in range(16)]  # 4 GiB
            time.sleep(120)
            raise RuntimeError(f"Ray left {len(held)} arrays alone")
        return super().inner(blocks, batch)


def make_problem(control, fault=None):
    problem = Gated(20, 8, 4)
    problem.control, problem.fault = Path(control), fault
    problem.on_worker = sys.argv[0].endswith(("default_worker.py", "train_processes.py")) or "train" in sys.argv
    problem.name = uuid.uuid4().hex
    return problem

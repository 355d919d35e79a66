"""What low precision does to the tracker's error. It needs torch alone.

It trains an MLP on 100 tasks and reads ‖u − g(w)‖² against g in float32. A batch is 128 drawn rows, or all
the rows, so that no sampling noise hides the rounding. TF32 is imitated by rounding each layer's inputs to 10
bits, and bf16 by rounding its inputs and outputs to 7.
"""

from itertools import product
from statistics import fmean

import torch
from common import print_table
from torch import Tensor, nn

from msvr.algorithms import Solver
from msvr.algorithms.objectives.auc import AUC, TaskBatch
from msvr.algorithms.rows import Rows

TASKS, STEPS = 100, 300
BITS = {"float32": (23, 23), "TF32": (10, 23), "bf16": (7, 7)}


def rounded(x: Tensor, bits: int) -> Tensor:
    fraction, exponent = x.detach().frexp()
    return x + (torch.ldexp((fraction * 2 ** (bits + 1)).round() / 2 ** (bits + 1), exponent) - x.detach())


class Layer(nn.Linear):
    bits = BITS["float32"]

    def forward(self, x: Tensor) -> Tensor:
        inputs, outputs = Layer.bits
        return rounded(nn.functional.linear(rounded(x, inputs), rounded(self.weight, inputs), self.bias), outputs)


class WholeBatches(AUC):
    def sample(self, blocks: Tensor, size: int, generator: torch.Generator) -> TaskBatch:
        return self._weighted(blocks, self.data.x, self.data.y, torch.ones(1))


def tracker_error(method: str, blocks: int, batch: str, precision: str) -> float:
    torch.manual_seed(0)
    x = torch.randn(256, 32)
    model = nn.Sequential(Layer(32, 64), nn.ReLU(), Layer(64, TASKS))
    problem = (WholeBatches if batch == "all rows" else AUC)(model, Rows(x, x @ torch.randn(32, TASKS) > 5))
    rates = {"lr": 1e-5, "alpha": 0.3, "beta": 0.1, "update": "adam", "snapshot_every": 50}
    solver = Solver(problem, method, blocks_per_step=blocks, samples_per_block=128, **rates)
    errors = []
    for _ in range(STEPS):
        Layer.bits = BITS["float32"]
        with torch.no_grad():
            exact = problem.exact_inner()
        Layer.bits = BITS[precision]
        solver.step()
        errors.append(float((solver.u - exact).square().sum(1).mean()))
    return fmean(errors[STEPS // 2 :])


if __name__ == "__main__":
    torch.set_num_threads(1)
    cases = [("sox", 5, "128 rows"), *product(("msvr-v2",), (50, 5), ("128 rows", "all rows"))]
    cases += product(("msvr-v3",), (50, 5), ("128 rows",))
    rows = ([f"`{m}`", TASKS // b1, b, *(f"{tracker_error(m, b1, b, p):.1e}" for p in BITS)] for m, b1, b in cases)
    print_table(["method", "m/B1", "batch", *BITS], rows)

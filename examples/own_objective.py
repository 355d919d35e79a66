"""An objective of one's own: two-way partial AUC, in the smooth form of Zhu et al. (2022).

A block is a positive row. Its g is the mean of exp(ℓ/λ) over the negatives, so that the hardest of those count most.
Then f(u) = λ' (u^(λ/λ') − 1), so that the hardest positives do too.
"""

from msvr.algorithms.objectives.ranking import Ranking
from msvr.algorithms.parts import Option


class TwoWayPartialAUC(Ranking):
    metric = "pauc"
    default_order = "each"

    #: λ and λ'. The lower they are, the fewer rows count.
    over_negatives = Option(1.0, low=0.3, high=3.0, log=True)
    over_positives = Option(1.0, low=0.3, high=3.0, log=True)

    def from_outputs(self, blocks, batch, h):
        # Written as 1 + mean (exp − 1), the estimate is at least 1 even if a batch has no negative.
        excess = (self.pair_losses(blocks, h).double() / self.over_negatives).expm1()
        return 1 + (excess * self.negative_weights(blocks, batch)).sum(-1, keepdim=True)

    def outer(self, blocks, u):
        return self.over_positives * (u[:, 0] ** (self.over_negatives / self.over_positives) - 1)

    def project(self, blocks, u):
        return u.clamp(min=1)

"""The mean and covariance of features as one mean over rows, and the Fréchet distance between two such."""

import torch
from torch import Tensor, nn

from .errors import SettingError

#: An eigenvalue below this share of the largest that the real features have counts as this share, in the gradient.
FLOOR = 1e-12


def moments(features: Tensor) -> Tensor:
    """Return the mean of (rows, d) features in the first row, and the mean of their outer products in the other d.

    A covariance is not a mean over rows, but this is, so it can be tracked. The result is in float64.
    """
    if features.dim() != 2:
        raise SettingError(f"features must have the shape (rows, d), not {tuple(features.shape)}; flatten each row")
    with torch.autocast(features.device.type, enabled=False):
        features = features.to(torch.promote_types(features.dtype, torch.float32))
        mean = features.mean(0, keepdim=True)
        centred = features - mean  # in float32, a large mean would drown the covariance
        mean, spread = mean.double(), (centred.T @ centred).double() / len(features)
        return torch.cat([mean, spread + mean.T * mean])


def mean_and_covariance(given: Tensor) -> tuple[Tensor, Tensor]:
    """Turn `moments` into a mean and a covariance, which divides by the number of rows."""
    mean = given[0]
    return mean, given[1:] - mean[:, None] * mean


class FrechetDistance(nn.Module):
    """The squared Fréchet distance from real features to those whose `moments` it is called with, as in the FID.

    That is ‖μ − μ_real‖² + tr(Σ + Σ_real − 2 (Σ_real^½ Σ Σ_real^½)^½).
    """

    def __init__(self, real_features: Tensor) -> None:
        super().__init__()
        real = torch.as_tensor(real_features).detach().cpu().double()
        mean, covariance = mean_and_covariance(moments(real))
        if len(real) <= len(mean):
            raise SettingError(
                f"the covariance of {len(mean)} features needs more than {len(mean)} rows of real features, and "
                f"there are {len(real)}; give more rows, or fewer features"
            )
        if not real.isfinite().all():
            row = int(real.isfinite().all(1).int().argmin())
            raise SettingError(f"the real features are not finite, first in row {row}; drop or mend such rows")
        variances, axes = torch.linalg.eigh(covariance)
        # These are no buffers, so that a cast of the module leaves them in float64.
        self._mean, self._root = mean, (axes * variances.clamp_min(0).sqrt()) @ axes.T
        self._trace = float(covariance.trace())
        self._floor = max(FLOOR * float(variances[-1]) ** 2, torch.finfo(torch.float64).tiny)

    def checked(self, given: Tensor) -> Tensor:
        """Return these moments, or refuse them if they are of other features."""
        if given.shape[-1] != len(self._mean):
            raise SettingError(f"the real rows have {len(self._mean)} features, but these have {given.shape[-1]}")
        return given

    def forward(self, given: Tensor) -> Tensor:
        if self._mean.device != given.device:
            with torch.inference_mode(False):
                self._mean, self._root = self._mean.to(given.device), self._root.to(given.device)
        mean, covariance = mean_and_covariance(self.checked(given).double())
        # torch's eigenvalues raise on NaN. The trace below still passes it on to the result.
        product = (self._root @ covariance @ self._root).nan_to_num(0, 0, 0)
        roots = self._square_roots(torch.linalg.eigvalsh(product))
        distance: Tensor = (mean - self._mean).square().sum() + covariance.trace() + self._trace - 2 * roots.sum()
        return distance

    def _square_roots(self, eigenvalues: Tensor) -> Tensor:
        """Take square roots whose gradient stays finite, and goes on raising an eigenvalue that is below zero.

        A tracked covariance can have such eigenvalues. Their size then shows its error, and bounds the slope.
        """
        fixed = eigenvalues.detach()
        slope = fixed.abs().clamp_min(self._floor).rsqrt() / 2
        return fixed.clamp_min(0).sqrt() + slope * (eigenvalues - fixed)

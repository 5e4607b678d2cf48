"""Epistemic uncertainty split by class: C_k, rho_k, C_crit_max and CBEC.

From "Not Just How Much, But Where: Decomposing Epistemic Uncertainty into Per-Class
Contributions". Moments divide by the number of samples S, not by S - 1.
"""

import numpy as np

from demur.schema.arrays import Bools, Floats

RELIABLE_RHO = 0.3
# rho cannot exceed (S - 2) / 3, so with fewer samples it would always look reliable.
MIN_SAMPLES_FOR_RELIABILITY = 5


class PerClass:
    """The moments of sampled probabilities, shaped (batch, samples, classes)."""

    def __init__(self, samples: Floats) -> None:
        self.samples = samples.shape[1]
        if self.samples < 2:
            raise ValueError(f"C_k needs at least 2 samples, got {self.samples}.")
        self.mean: Floats = samples.sum(1) / self.samples
        self._deviations = samples - self.mean[:, None]
        self._twice_mean = 2 * np.maximum(self.mean, 1e-12)
        powers = self._deviations * self._deviations
        second = powers.sum(1)
        powers *= self._deviations
        self.c: Floats = second / (self.samples * self._twice_mean)
        # Where the samples differ only by rounding, rho is 0.
        second[second <= self.samples * 1e-24] = np.inf
        self.rho: Floats = abs(powers.sum(1)) / (1.5 * self._twice_mean * second)

    def reliable(self) -> Bools | None:
        return self.rho < RELIABLE_RHO if self.samples >= MIN_SAMPLES_FOR_RELIABILITY else None

    def c_max(self, critical: Bools) -> Floats:
        largest: Floats = self.c.max(1, where=critical, initial=0)
        return largest

    def cbec(self, critical: Bools) -> Floats:
        """Sum over safe i and critical j of max(0, -cov_ij) / (2 sqrt(mu_i mu_j))."""
        roots = np.sqrt(self._twice_mean)
        products = self._deviations.mT @ self._deviations.compress(critical, 2)
        opposed = (np.maximum(-products, 0) / roots.compress(critical, 1)[:, None]).sum(2)
        total: Floats = (opposed / roots).sum(1, where=~critical) / self.samples
        return total

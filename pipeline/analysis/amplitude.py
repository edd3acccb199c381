"""A smooth correction for the power that a least-squares restorer loses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.polynomial import polynomial

from pipeline.analysis.bao.boxes import require_same_boxes

MAX_DEGREE = 3
# In h/Mpc: one and a half periods of the BAO, so that the polynomial cannot follow them.
SPAN_PER_DEGREE = 0.093
# Added to each shell's sampling error, so that the many modes at high k do not decide the curve.
ERROR_FLOOR = 0.01


@dataclass(frozen=True)
class Branch:
    """ln c(k) as a polynomial in k, held constant outside the range on which it was fitted."""

    k_low: float
    k_high: float
    coefficients: tuple[float, ...]
    """Lowest power first."""

    def __call__(self, k: np.ndarray) -> np.ndarray:
        return np.exp(polynomial.polyval(np.clip(k, self.k_low, self.k_high), self.coefficients))


@dataclass(frozen=True)
class AmplitudeCorrection:
    """The factor c(k) by which to multiply restored modes. It may jump at the mask's `k_min`."""

    k_min: float
    below: Branch
    above: Branch

    def __call__(self, k: np.ndarray) -> np.ndarray:
        return np.where(k < self.k_min, self.below(k), self.above(k))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        below, above = (
            Branch(side["k_low"], side["k_high"], tuple(side["coefficients"]))
            for side in (saved["below"], saved["above"])
        )
        return cls(saved["k_min"], below, above)


def fit_correction(true: xr.Dataset, restored: xr.Dataset, k_min: float) -> AmplitudeCorrection:
    """Fit c ≈ 1/T to the spectra of no-wiggle validation boxes.

    The shell that straddles `k_min` is left out. A side with no shell that holds power gets c = 1.
    """
    require_same_boxes(true, restored)
    squared = true.power.sum("realization") / restored.power.sum("realization")
    squared = squared[np.isfinite(squared) & (squared > 0)]
    boxes = true.sizes["realization"]
    return AmplitudeCorrection(
        float(k_min),
        below=_fit_branch(squared[squared.k_high <= k_min], boxes),
        above=_fit_branch(squared[squared.k_low >= k_min], boxes),
    )


def _fit_branch(squared: xr.DataArray, boxes: int) -> Branch:
    if not squared.size:
        return Branch(0.0, 0.0, (0.0,))
    low, high = float(squared.k_low[0]), float(squared.k_high[-1])
    degree = min(MAX_DEGREE, int((high - low) / SPAN_PER_DEGREE), squared.size // 2)
    k, modes = squared.k.values, boxes * squared.modes.values
    # ln T has a variance of 2(1 − r²)/modes, and r ≈ T. The first pass supplies a smooth T.
    lost = np.ones_like(k)
    for _ in range(2):
        error = np.sqrt(2 * lost / modes + ERROR_FLOOR**2)
        fitted = polynomial.polyfit(k, np.log(squared.values) / 2, degree, w=1 / error)
        lost = np.abs(1 - np.exp(-2 * polynomial.polyval(k, fitted)))
    return Branch(low, high, tuple(fitted.tolist()))

"""How well a box's posterior samples describe its truth."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.stats
from scipy.ndimage import binary_dilation

from pipeline.analysis.fidelity import COARSE_EDGES
from pipeline.mesh import fft
from pipeline.mesh.grid import Grid
from pipeline.mesh.spectra import shell_power

SMOOTHING = 8.0  # Mpc/h, the rms of a Gaussian.
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.68, 0.8, 0.9, 0.95, 0.99)
BESIDE = 2  # Channels on each side of a flagged one.
HIGHEST_K, BIN = 0.3, 0.06  # h/Mpc


def measure_errors(
    grid: Grid,
    truth: np.ndarray,
    restored: np.ndarray,
    samples: Iterable[np.ndarray],
    flagged: np.ndarray,
) -> dict[str, Any]:
    """Each entry is a number or a list, with NaN where the box has nothing to say.

    Intervals are Student's, about the samples' mean, so that a few samples suffice.
    """
    scales = _LargeScales(grid)
    true = scales.of(truth)
    # As differences from the truth, so that the variances lose no digits.
    sums: list[Any] = [0] * 4
    powers, strengths = [], []
    for sample in samples:
        cells, modes, power = scales.of(sample)
        off = (cells - true[0], modes - true[1])
        sums = [
            x + new for x, new in zip(sums, (*off, *(abs(one) ** 2 for one in off)), strict=True)
        ]
        powers.append(power)
        strengths.append(np.log(np.sum(abs(modes) ** 2) / np.sum(abs(true[1]) ** 2)))
    count = len(powers)
    cell_miss, mode_miss = (abs(total / count) ** 2 for total in sums[:2])
    # What each miss should come to, given the chance in the samples' own mean.
    cell_variance, mode_variance = (
        (squares / count - miss) * (count + 1) / (count - 1)
        for squares, miss in zip(sums[2:], (cell_miss, mode_miss), strict=True)
    )

    limits = scipy.stats.t(count - 1).isf((1 - np.array(LEVELS)) / 2) ** 2
    covered = cell_miss <= float(limits[LEVELS.index(0.68)]) * cell_variance
    density = scales.of(restored)[0]
    fifth = np.digitize(density, np.quantile(density, [0.2, 0.4, 0.6, 0.8]))
    beside = binary_dilation(flagged, iterations=BESIDE)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "coverage": [np.mean(cell_miss <= float(limit) * cell_variance) for limit in limits],
            "coverage_by_fifth": [np.mean(covered, where=fifth == n) for n in range(5)],
            "coverage_beside_flags": covered[..., beside].mean() if beside.any() else np.nan,
            "mode_variance_ratio": scales.binned(mode_miss) / scales.binned(mode_variance),
            "power_ratio": np.exp(np.log(powers).mean(axis=0)) / true[2],
            "amplitude_sigmas": _in_sigmas(np.array(strengths)),
        }


def _in_sigmas(misses: np.ndarray) -> float:
    """Of a Gaussian, for the same chance as under Student's distribution."""
    t = misses.mean() / (misses.std(ddof=1) * np.sqrt(1 + 1 / len(misses)))
    return float(np.sign(t) * scipy.stats.norm.isf(scipy.stats.t(len(misses) - 1).sf(abs(t))))


class _LargeScales:
    def __init__(self, grid: Grid) -> None:
        kx, ky, kz = (k.astype(np.float32) for k in grid.wavenumbers())
        k = np.sqrt(kx**2 + ky**2 + kz**2)
        self._grid, self._low = grid, (k > 0) & (k < HIGHEST_K)
        self._smoothing = np.exp(-((k * SMOOTHING) ** 2) / 2)
        self._side = round(HIGHEST_K / BIN)
        self._bins = (np.hypot(kx, ky) // BIN * self._side + kz // BIN)[self._low].astype(int)

    def of(self, cube: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The smoothed cube, the modes below HIGHEST_K, and the power in the coarse bins."""
        modes = fft.forward(cube)
        power = shell_power(self._grid, modes, edges=COARSE_EDGES).power.values
        return fft.inverse(modes * self._smoothing), modes[self._low], power

    def binned(self, values: np.ndarray) -> np.ndarray:
        """Their sums, by k⊥ and then k∥."""
        return np.bincount(self._bins, values, self._side**2)

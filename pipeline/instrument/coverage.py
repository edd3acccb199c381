"""What a restorer is told about a survey's cube."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft

from pipeline.instrument.delay import DelayFilter, across, back_across

# h/Mpc: the cut is described by its height at these two k⊥.
CUT_AT = np.array([0.1, 0.8])
# In Nyquist wavenumbers: the array is described by how well it sees these two ranges of k⊥.
SHORT_BASELINES, LONG_BASELINES = (0, 0.2), (0.6, 1.2)
CONDITIONS, CELL_INPUTS = 7, 3
WELL_COVERED = 0.4  # Of a pointing's weight at its centre. A mosaic has more throughout.


@dataclass(frozen=True, eq=False)
class Coverage:
    """The cube is about delay(gain · (uv_weight ⊛ sky) + noise)."""

    delay: DelayFilter
    uv_weight: np.ndarray
    """By (kx, ky ≥ 0), from 0 where no baseline samples the mode to 1."""
    noise_colour: np.ndarray
    """The noise power of the same modes, over the square of `noise_level`."""
    gain: np.ndarray
    """By cell, from 0 in holes and beyond the edges to 1."""
    noise_map: np.ndarray
    """Each cell's noise rms over `noise_level`."""
    noise_level: float
    """In mK, at the centre of a typical pointing by itself."""
    redshift: float
    noise_along: np.ndarray | float = 1.0
    """By cosine along z, a further factor on the noise's power, from the regridding of channels."""

    @cached_property
    def window(self) -> np.ndarray:
        """By (x, y) pixel: 1 where it is well covered, and falling to 0 with its weight."""
        weight = self.weights().sum(axis=2) / np.sum(~self.delay.flagged)
        return np.minimum(weight / (WELL_COVERED * min(weight.max(), 1)), 1).astype(np.float32)

    @property
    def footprint(self) -> np.ndarray:
        return self.window == 1

    @cached_property
    def passed(self) -> np.ndarray:
        """The share of the power that the filter passes, by kx, ky ≥ 0 and cosine along z."""
        shares = np.empty((self.uv_weight.size, len(self.delay.flagged)), np.float32)
        for members, matrix in self.delay.rings():
            shares[members] = np.sum(scipy.fft.dct(matrix, norm="ortho") ** 2, axis=0)
        return shares.reshape(*self.uv_weight.shape, -1)

    def smoothed_variances(self, widths: Iterable[tuple[float, float]]) -> np.ndarray:
        """The variance over the footprint of the noise, and of a white sky of unit variance.

        Each is given for Gaussian smoothings with these widths across and along, in Nyquist
        wavenumbers.
        """
        delay, channels = self.delay, len(self.delay.flagged)
        along = self.passed.reshape(-1, channels)
        k_perp, k_par = delay.k_perp.ravel() / delay.grid.nyquist, np.arange(channels) / channels
        # Each mode with ky > 0 stands for its conjugate too.
        count = np.full(self.uv_weight.shape, 2.0)
        count[:, [0, -1]] = 1
        noise = self.noise_level**2 * np.mean(self.noise_map[self.footprint] ** 2)
        spectra = np.stack([noise * self.noise_colour, self.uv_weight**2]) * count / count.sum()
        variances = [
            (spectra.reshape(2, -1) * np.exp(-((k_perp / side) ** 2)))
            @ (along @ np.exp(-((k_par / width) ** 2)) / channels)
            for side, width in widths
        ]
        return np.transpose(variances)

    @cached_property
    def noise_variance(self) -> float:
        """In mK², over the footprint."""
        return float(self.smoothed_variances([(np.inf, np.inf)])[0, 0])

    def faded(self, cube: np.ndarray) -> np.ndarray:
        """With each mode times its `uv_weight`."""
        return back_across(across(cube) * self.uv_weight[..., None])

    def weights(self) -> np.ndarray:
        """Each cell's signal-to-noise ratio squared, over that at a typical pointing's centre."""
        seen = (self.noise_map > 0) & ~self.delay.flagged
        ratio = np.divide(self.gain, self.noise_map, out=np.zeros_like(self.gain), where=seen)
        return ratio**2

    def size(self) -> list[float]:
        """The logs of the well covered cells and of the channels, which are 0 for a cube of 128."""
        channels = len(self.delay.flagged)
        return [np.log(self.footprint.sum() * channels / 128**3) / 2, np.log(channels / 128)]

    def conditions(self, mean_tb: float) -> np.ndarray:
        """The noise, flagged share, cut, redshift and array, as numbers from about −1 to 1."""
        low, high = self.delay.edge(CUT_AT)
        noise = np.log1p(self.noise_level / mean_tb)
        flagged = self.delay.flagged.mean()
        short, long = map(self._depth_between, (SHORT_BASELINES, LONG_BASELINES))
        cut = [6 * (low - 0.28), 2 * (high - 0.65)]
        return np.array(
            [noise - 1.5, 5 * flagged - 0.5, *cut, 2 * (self.redshift - 1), short, long], "f4"
        )

    def _depth_between(self, limits: tuple[float, float]) -> float:
        """The log of the signal-to-noise ratio at those k⊥, over that of `noise_level`."""
        k = self.delay.k_perp / self.delay.grid.nyquist
        ring = (limits[0] <= k) & (k < limits[1])
        squared = self.uv_weight[ring] ** 2 / (self.noise_colour[ring] + 1e-6)
        return float(np.log(squared.mean() + 0.02) / 2)

    def cell_inputs(self) -> list[np.ndarray]:
        """Three cubes that are 0 where the data are as good as they get."""
        # What the filter leaves of a channel falls towards gaps and the ends of the band.
        cut = float(self.delay.edge(CUT_AT).mean())
        left = np.diag(self.delay.matrix(cut)) / max(1 - cut / self.delay.grid.nyquist, 0.1)
        return [self.noise_map - 1, 1 - self.gain, np.broadcast_to(1 - left, self.gain.shape)]

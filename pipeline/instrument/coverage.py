"""What a restorer is told about a survey's cube."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft

from pipeline.instrument.delay import DelayFilter

# h/Mpc: the cut is described by its height at these two k⊥.
CUT_AT = np.array([0.1, 0.8])
CONDITIONS, CELL_INPUTS = 4, 3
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

    @cached_property
    def footprint(self) -> np.ndarray:
        """The (x, y) pixels that are well covered."""
        weight = self.weights().sum(axis=2) / np.sum(~self.delay.flagged)
        return weight > WELL_COVERED * min(weight.max(), 1)

    def smoothed_variances(self, widths: Iterable[tuple[float, float]]) -> np.ndarray:
        """The variance over the footprint of the noise, and of a white sky of unit variance.

        Each is given for Gaussian smoothings with these widths across and along, in Nyquist
        wavenumbers.
        """
        delay, channels = self.delay, len(self.delay.flagged)
        along = np.empty((delay.k_perp.size, channels))
        for members, matrix in delay.rings():
            along[members] = np.sum(scipy.fft.dct(matrix, norm="ortho") ** 2, axis=0)
        k_perp, k_par = delay.k_perp.ravel() / delay.grid.nyquist, np.arange(channels) / channels
        # Each mode with ky > 0 stands for its conjugate too.
        count = np.full(self.uv_weight.shape, 2.0)
        count[:, [0, -1]] = 1
        noise = self.noise_level**2 * np.mean(self.noise_map[self.footprint] ** 2)
        spectra = np.stack([noise * self.noise_colour, self.uv_weight**2]) * count / count.sum()
        variances = [
            (spectra.reshape(2, -1) * np.exp(-((k_perp / across) ** 2)))
            @ (along @ np.exp(-((k_par / width) ** 2)) / channels)
            for across, width in widths
        ]
        return np.transpose(variances)

    def weights(self) -> np.ndarray:
        """Each cell's signal-to-noise ratio squared, over that at a typical pointing's centre."""
        seen = (self.noise_map > 0) & ~self.delay.flagged
        ratio = np.divide(self.gain, self.noise_map, out=np.zeros_like(self.gain), where=seen)
        return ratio**2

    def conditions(self, mean_tb: float) -> np.ndarray:
        """The noise, the flagged share and the cut, as numbers that lie from about −1 to 1."""
        low, high = self.delay.edge(CUT_AT)
        noise = np.log1p(self.noise_level / mean_tb)
        flagged = self.delay.flagged.mean()
        return np.array([noise - 1.5, 5 * flagged - 0.5, 6 * (low - 0.28), 2 * (high - 0.65)], "f4")

    def cell_inputs(self) -> list[np.ndarray]:
        """Three cubes that are 0 where the data are as good as they get."""
        # What the filter leaves of a channel falls towards gaps and the ends of the band.
        cut = float(self.delay.edge(CUT_AT).mean())
        left = np.diag(self.delay.matrix(cut)) / max(1 - cut / self.delay.grid.nyquist, 0.1)
        return [self.noise_map - 1, 1 - self.gain, np.broadcast_to(1 - left, self.gain.shape)]

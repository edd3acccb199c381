"""The power in a survey's cube, and how much of it is noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.fft
import scipy.optimize

from pipeline.instrument.coverage import Coverage
from pipeline.instrument.delay import across

# In Nyquist wavenumbers, like the next. The noise is measured above this k∥.
FINEST = 0.6
WIDEST = 0.8  # And below this k⊥, beyond which the regridding of images weakens it.
# The hydrogen's power falls with k⊥ like some sum of Gaussians of these widths.
SIGNAL_WIDTHS = np.array([np.inf, 1.2, 0.7, 0.4, 0.2])
LEAST_WEIGHT = 0.2
# The share by which a measured noise is off in mocks, beyond its chance, over 64² pixels.
NOISE_ACCURACY = 0.02


@dataclass(frozen=True, eq=False)
class Spectrum:
    coverage: Coverage
    modes: np.ndarray
    """By kx, ky ≥ 0 and cosine along z. White noise of unit variance has unit power."""
    noise_colour: np.ndarray
    """By (kx, ky ≥ 0): the power before the filter of a noise whose level is 1, like the next."""
    response: np.ndarray
    """That of a white sky."""

    @classmethod
    def of(cls, cube: np.ndarray, coverage: Coverage) -> Self:
        window, used = coverage.window, ~coverage.delay.flagged
        waves = across(cube * window[..., None]) / np.float32(np.linalg.norm(window))
        noise, gain = (
            np.average(np.mean(one**2, axis=2, where=used), weights=window**2)
            for one in (coverage.noise_map, coverage.gain)
        )
        modes = scipy.fft.dct(waves, norm="ortho", overwrite_x=True)
        return cls(coverage, modes, noise * coverage.noise_colour, gain * coverage.uv_weight**2)

    @cached_property
    def noise_level(self) -> tuple[float, float]:
        """The one that the cube shows, and its error, in mK.

        The noise follows the uv coverage. The hydrogen is the same in every direction on the sky,
        and only fades with k⊥.
        """
        delay, first = self.coverage.delay, round(FINEST * self.modes.shape[2])
        counts = self.coverage.passed[..., first:].sum(axis=2)
        of_noise = (self.coverage.passed * np.float32(self.coverage.noise_along))[..., first:].sum(
            axis=2
        )
        used = (counts > 1) & (self.coverage.uv_weight > LEAST_WEIGHT)
        used &= delay.k_perp < WIDEST * delay.grid.nyquist
        power = np.sum(np.abs(self.modes[..., first:]) ** 2, axis=2)[used] / counts[used]
        if not power.any():
            return 0.0, np.inf
        k = delay.k_perp[used, None] / delay.grid.nyquist
        signals = self.response[used, None] * np.exp(-((k / SIGNAL_WIDTHS) ** 2))
        terms = np.column_stack([(self._mixed_colour() * of_noise)[used] / counts[used], signals])

        expected = terms[:, :2] @ (1 / terms[:, :2].mean(axis=0)) * power.mean()
        for _ in range(3):
            weight = np.sqrt(counts[used]) / (expected + 1e-6 * power.mean())
            shares, misfit = scipy.optimize.nnls(terms * weight[:, None], power * weight)
            expected = terms @ shares
        design = np.column_stack([terms[:, 0], signals[:, shares[1:] > 0]]) * weight[:, None]
        chance = misfit * np.sqrt(np.linalg.pinv(design.T @ design)[0, 0] / len(power))
        level = np.sqrt(shares[0])
        # A narrow field has few rings of k⊥ to tell the hydrogen by.
        accuracy = NOISE_ACCURACY * max(1, 64**2 / self.coverage.footprint.sum())
        error = np.hypot(np.sqrt(shares[0] + chance) - level, accuracy * level)
        return float(level), float(error)

    def _mixed_colour(self) -> np.ndarray:
        """The noise's, once the edges of the field have mixed neighbouring k⊥."""
        envelope = self.coverage.window * self.coverage.noise_map.mean(axis=2)
        overlap = scipy.fft.irfft2(np.abs(scipy.fft.rfft2(envelope)) ** 2)
        return scipy.fft.rfft2(scipy.fft.irfft2(self.noise_colour) * overlap / overlap[0, 0]).real

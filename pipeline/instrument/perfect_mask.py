"""The ideal telescope described as a survey, so that one code judges the cubes of both kinds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.fft
import scipy.linalg

from pipeline.instrument.coverage import Coverage
from pipeline.instrument.delay import DelayFilter
from pipeline.instrument.reduction import NOISE_ACROSS, mosaic_sampling, uv_weight_of
from pipeline.mesh.grid import Shape

if TYPE_CHECKING:
    from pipeline.instrument.telescope import Telescope


class PerfectMask(DelayFilter):
    """It removes whole Fourier modes of a band that is periodic and has no flags."""

    def rings(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        lost = self._lost(self.edge(self.k_perp)).ravel()
        for count in np.unique(lost):
            yield np.flatnonzero(lost == count), self._without(count)

    def matrix(self, cut: float) -> np.ndarray:
        return self._without(int(self._lost(np.array(cut))))

    def _lost(self, cuts: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.grid.wavenumbers()[2].ravel(), cuts, "right")

    def _without(self, lost: int) -> np.ndarray:
        kept = np.arange(len(self.flagged) // 2 + 1) >= lost
        return scipy.linalg.circulant(scipy.fft.irfft(kept.astype(np.float32)))


def masked_coverage(telescope: "Telescope", shape: Shape, noisy: bool) -> Coverage:
    """Its redshift is nominal, since a model for the ideal telescope is never told one."""
    delay = PerfectMask(telescope.grid(shape), np.zeros(shape[2], bool), telescope.filter_edge)
    tile, even = telescope.tile, np.broadcast_to(np.float32(1), shape)
    # Two cells share their noise only as far as they lie in one tile.
    lags = np.arange(1 - tile, tile) % tile
    covariance = scipy.fft.ifft2(telescope.noise_power).real[np.ix_(lags, lags)]
    variance = mosaic_sampling(covariance[..., None], np.ones((tile, tile)), shape[:2])[..., 0]
    variance = variance.clip(1e-6 * variance.max()) / telescope.cell_size**3
    sampled = telescope.sampled_modes(shape)[:, : shape[1] // 2 + 1].astype(np.float32)
    level = _level(delay, variance * sampled)
    return Coverage(delay, sampled, variance * sampled / level**2, even, even, noisy * level, 1.0)


def as_mosaic(cube: np.ndarray, masked: Coverage, redshift: float) -> tuple[np.ndarray, Coverage]:
    """For a mosaic's model, which expects the noisiest modes to have been turned down."""
    sampled = masked.uv_weight > 0
    weight = uv_weight_of(
        np.divide(1, masked.noise_colour, np.zeros_like(masked.uv_weight), where=sampled)
    )
    colour = masked.noise_colour * weight**2
    factor = _level(masked.delay, colour)
    coverage = replace(
        masked,
        uv_weight=weight,
        noise_colour=colour / factor**2,
        noise_level=factor * masked.noise_level,
        redshift=redshift,
    )
    return coverage.faded(cube), coverage


def _level(delay: DelayFilter, variance: np.ndarray) -> float:
    return float(variance[delay.k_perp < NOISE_ACROSS * delay.grid.nyquist].mean()) ** 0.5

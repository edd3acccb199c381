"""The maps that could be the truth, given a restored one.

A sample is G ⊛ restored + Σ_b S_b ⊛ (σ_b · white noise), over three bands b of k. One network gives
the filters G and S, and another each cell's σ. In each band both terms are scaled by as much as
similar mocks were off, which is mostly because their hydrogen was not known.
"""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pipeline.learning.network import Network
from pipeline.learning.restored_map import BANDS, KNEE, RestoredMap
from pipeline.mesh import fft
from pipeline.numerics.streams import stream_key
from pipeline.numerics.threads import parallel_map

SPECTRUM, CELLS = Network((64, 64), 2), Network((24, 24), BANDS)
# The lowest band's filter blurs σ along the band twice, in the fit and in a sample. Raising its
# profile by this further power gives gaps their true contrast in maps smoothed over 8 Mpc/h.
SHARPENING = 0.6
RINGS = 256  # Of k⊥, at which the filters are worked out.


@dataclass(frozen=True, eq=False)
class ErrorModel:
    spectrum: np.ndarray
    """The weights of several networks, whose outputs are averaged."""
    cells: np.ndarray
    """The weights of one."""
    spreads: np.ndarray
    """The weights of `spread_network`."""
    correlation: np.ndarray
    """Between the misses of G and of S."""
    lowest: np.ndarray
    highest: np.ndarray
    """Of the mocks' descriptions."""
    mocks: int


def spread_network(hydrogen: int) -> Network:
    """It gives the usual misses of G and of S, and then the log of each miss's rms about that.

    The misses are, by band, the share by which G is too low and the log of the factor by which S
    is, and then those of the hydrogen's coordinates.
    """
    return Network((16,), 4 * BANDS + hydrogen)


class _Terms(NamedTuple):
    centre: np.ndarray
    """The modes of G ⊛ restored."""
    filters: list[np.ndarray]
    scales: list[np.ndarray]
    """S and σ, by band."""


@dataclass(frozen=True, eq=False)
class Posterior:
    model: ErrorModel
    restored: RestoredMap

    def cube(self) -> np.ndarray:
        return self.restored.cube

    def fresh(self) -> "Posterior":
        """A copy that has worked nothing out, since that takes ten cubes of memory."""
        coverage = replace(self.restored.coverage)
        return Posterior(self.model, replace(self.restored, coverage=coverage))

    def sample(self, seed: int) -> np.ndarray:
        modes = self._scatter(seed)
        modes += self._centre(seed)
        return self.restored.cube_of(modes)

    def centre_and_scatter(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The two terms of `sample`."""
        return self.restored.cube_of(self._centre(seed)), self.restored.cube_of(self._scatter(seed))

    def error(self) -> np.ndarray:
        """The rms distance of the samples from the restored map, in each cell."""
        terms, (usual, rms) = self._terms, self._misses
        bands = [self.restored.cube_of(terms.centre * share) for share in self.restored.shares]
        mean = sum((1 + miss) * band for miss, band in zip(usual[:BANDS], bands, strict=True))
        variance = (mean - self.restored.cube) ** 2
        covariance = self.model.correlation[:BANDS, :BANDS] * np.outer(rms[:BANDS], rms[:BANDS])
        for (one, other), value in np.ndenumerate(covariance):
            variance += value * bands[one] * bands[other]
        factors = np.exp(2 * usual[BANDS:] + 2 * rms[BANDS : 2 * BANDS] ** 2)
        for factor, spectrum, scale in zip(factors, terms.filters, terms.scales, strict=True):
            spread = fft.forward(self.restored.cube_of(spectrum.astype(np.complex64)) ** 2)
            variance += factor * self.restored.cube_of(spread * fft.forward(scale**2))
        return np.sqrt(variance.clip(0))

    @property
    def amplitude_error(self) -> float:
        """The share by which the large scales may be too strong or too weak as a whole."""
        return float(self._misses[1][0])

    @property
    def hydrogen_error(self) -> np.ndarray:
        return self._misses[1][2 * BANDS :]

    def prepared(self) -> Self:
        """With the work done that its samples share."""
        _ = self._terms
        return self

    def _centre(self, seed: int) -> np.ndarray:
        shifts = zip(self._drawn(seed)[0], self.restored.shares, strict=True)
        return self._terms.centre * sum((shift * share for shift, share in shifts), np.float32(1))

    def _scatter(self, seed: int) -> np.ndarray:
        terms, factors, cube = self._terms, np.exp(self._drawn(seed)[1]), self.restored.cube
        # Two maps must not share their chance, or the error of their mean would be too large.
        stream = f"posterior/{zlib.crc32(cube[len(cube) // 2].tobytes())}"
        random = np.random.default_rng(int(stream_key(seed, stream)))
        total = np.zeros_like(terms.centre)
        for factor, spectrum, scale in zip(factors, terms.filters, terms.scales, strict=True):
            white = random.standard_normal(cube.shape, np.float32)
            modes = fft.forward(np.multiply(white, scale, out=white))
            total += np.multiply(modes, factor * spectrum, out=modes)
        return total

    def _drawn(self, seed: int) -> np.ndarray:
        """The misses of G and of S. Maps do share this draw, as they share their hydrogen."""
        random, (usual, rms) = (
            np.random.default_rng(int(stream_key(seed, "hydrogen"))),
            self._misses,
        )
        normal = np.linalg.cholesky(self.model.correlation) @ random.normal(size=2 * BANDS)
        return (usual + rms[: 2 * BANDS] * normal).astype(np.float32).reshape(2, BANDS)

    @cached_property
    def _misses(self) -> tuple[np.ndarray, np.ndarray]:
        """The usual ones of G and of S, and the rms of all."""
        network, description = spread_network(len(self.restored.hydrogen)), self._description
        answers = network(self.model.spreads, description[:0], description)
        return answers[: 2 * BANDS], np.exp(answers[2 * BANDS :])

    @cached_property
    def _description(self) -> np.ndarray:
        """The networks are never asked to extrapolate."""
        return self.restored.description.clip(self.model.lowest, self.model.highest)

    @cached_property
    def _terms(self) -> _Terms:
        restored = self.restored
        (k_perp, k_par), kept = restored.wavenumbers, restored.kept()
        step = np.arcsinh(np.sqrt(2) / KNEE) / RINGS
        ring = np.rint(np.arcsinh(k_perp[..., 0] / KNEE) / step).astype(int)
        nodes = KNEE * np.sinh(step * np.arange(RINGS + 1))
        features = restored.mode_features(nodes[:, None], k_par, np.arange(2)[:, None, None])
        answers = [SPECTRUM(one, features, self._description) for one in self.model.spectrum]
        gain, log_power = np.moveaxis(np.mean(answers, axis=0), -1, 0)
        gain, rms = (
            np.where(kept, table[1][ring], table[0][ring])
            for table in (gain, restored.unit * np.exp(log_power / 2))
        )
        # No interferometer measures the mean, so every map is without it.
        gain[0, 0, 0] = rms[0, 0, 0] = 0
        filters = [rms * np.sqrt(share) for share in restored.shares]
        return _Terms(gain * restored.modes, filters, self._scales())

    def _scales(self) -> list[np.ndarray]:
        features, gain = self.restored.cell_features(), self.restored.coverage.gain
        variances = np.empty((BANDS, *gain.shape), np.float32)

        def fill(x: int) -> None:
            plane = np.stack([feature[x].ravel() for feature in features], axis=-1)
            logs = CELLS(self.model.cells, plane, self._description)
            variances[:, x] = np.exp(logs.T).reshape(BANDS, *gain.shape[1:])

        parallel_map(fill, range(len(gain)))
        variances[0] *= variances[0].mean(axis=(0, 1)) ** SHARPENING
        weights = gain**2
        return [np.sqrt(one / np.float32(np.average(one, weights=weights))) for one in variances]

"""What is kept of a restored mock, whose truth is known, to learn a model's errors from."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from pipeline.learning.restored_map import KNEE, RestoredMap
from pipeline.mesh import fft

BINS = 15  # Along each of k⊥ and k∥. The first holds the modes where that is 0.
CELLS_KEPT = 1500
# A bin's G is drawn towards 1 as if by so many modes, so that it cannot fit a few by chance.
PRIOR_MODES = 20


@dataclass(frozen=True, eq=False)
class Trials:
    """Each array's first axis is the mock."""

    survey: np.ndarray
    statistics: np.ndarray
    """These two are the trust check's."""
    descriptions: np.ndarray
    hydrogen_misses: np.ndarray
    mode_features: np.ndarray
    """By bin, like the next two."""
    mode_counts: np.ndarray
    powers: np.ndarray
    """Restored, cross and true, in the square of the map's `unit`."""
    cell_features: np.ndarray
    """By cell, like the next."""
    cell_squares: np.ndarray
    """Of the whitened error in each band, over its mean."""

    @classmethod
    def of(
        cls,
        restored: RestoredMap,
        truth: np.ndarray,
        hydrogen: np.ndarray,
        survey: np.ndarray,
        statistics: np.ndarray,
        random: np.random.Generator,
    ) -> Self:
        """Of one mock, with its true `hydrogen`."""
        gain, unit = restored.coverage.gain, np.float32(restored.unit)
        bins = _Bins(restored)
        # The spectra are those of what was seen.
        seen = gain / np.float32(unit * np.sqrt(np.sum(gain**2)))
        mean = np.float32(np.average(truth, weights=gain**2))
        found, true = fft.forward(seen * restored.cube), fft.forward(seen * (truth - mean))
        products = (np.abs(found) ** 2, (found * true.conj()).real, np.abs(true) ** 2)
        powers = np.stack([bins.mean(one) for one in products], axis=-1)
        k_perp, k_par = map(bins.mean, restored.wavenumbers)
        features = restored.mode_features(k_perp, k_par, np.arange(len(k_par)) % 2)

        own, cross, _ = powers.T
        best = (bins.counts * cross / (own + 1e-12) + PRIOR_MODES) / (bins.counts + PRIOR_MODES)
        error = fft.forward(truth - mean) - best.astype(np.float32)[bins.index] * restored.modes
        power = bins.mean(np.abs(error) ** 2)
        error /= np.sqrt(power + 1e-4 * np.median(power[power > 0]), dtype=np.float32)[bins.index]
        cells = tuple(random.integers(side, size=CELLS_KEPT) for side in truth.shape)
        squares = (fft.inverse(error * np.sqrt(share)) ** 2 for share in restored.shares)
        one = (
            survey,
            statistics,
            restored.description,
            hydrogen - restored.hydrogen,
            features,
            bins.counts,
            powers,
            np.stack([feature[cells] for feature in restored.cell_features()], axis=-1),
            np.stack([x[cells] / np.average(x, weights=gain**2) for x in squares], axis=-1),
        )
        return cls(*(np.asarray(array, np.float32)[None] for array in one))

    @classmethod
    def joined(cls, several: list[Self]) -> Self:
        return cls(
            *(np.concatenate([getattr(x, one.name) for x in several]) for one in fields(cls))
        )


class _Bins:
    """Of k⊥ and k∥, each with its observed modes apart from the others."""

    def __init__(self, restored: RestoredMap) -> None:
        edges = KNEE * np.sinh(np.linspace(0, np.arcsinh(1.42 / KNEE), BINS))
        # The top bins are split, since the power falls steeply there.
        edges = np.union1d(edges[edges < 0.5], np.arange(0.6, 1.5, 0.14))
        across, along = (np.searchsorted(edges, k) for k in restored.wavenumbers)
        self.index = 2 * (across * (len(edges) + 1) + along) + restored.kept()
        self._size = 2 * (len(edges) + 1) ** 2
        # Modes at the ends of k∥ include their conjugates.
        self._weights = np.ones(self.index.shape)
        self._weights[..., [0, -1]] = 0.5
        self._weights[0, 0, 0] = 0
        self.counts = self._sum(self._weights)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._sum(values * self._weights) / np.maximum(self.counts, 0.5)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.index.ravel(), values.ravel(), self._size)

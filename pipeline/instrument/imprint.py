"""The pattern that the pointings leave on restored maps.

A restorer reads large scales from the strength of small ones, and the noise's strength varies
across a pointing. As in CMB lensing, the mean response over mocks is subtracted.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.stats

from pipeline.instrument.coverage import Coverage
from pipeline.instrument.telescope import Telescope

LEAST_AGREEMENT = 0.3  # The correlation of the band's halves, for the noise's pattern to be known.
# Chance is judged from the scatter between slabs of the band.
SLABS, BY_CHANCE = 8, 0.01


@dataclass(frozen=True, eq=False)
class Imprint:
    response: np.ndarray
    """In mK on one tile: the mean along the band, and its change from the middle to the end."""
    strength: np.ndarray
    """The mean size of the observed values on that tile, in each half of the band."""

    @classmethod
    def of(cls, telescope: Telescope, mocks: Iterable[tuple[np.ndarray, ...]]) -> Self:
        """From observed cubes, each with its restoration and its truth."""
        responses, strengths = [], []
        for observed, restored, truth in mocks:
            # Only as much of the truth as came back is taken away. The rest would be a lattice too.
            sky = truth.mean(axis=2)
            share = np.vdot(restored.mean(axis=2), sky) / (np.vdot(sky, sky) or 1)
            error = restored - share * truth
            ramp = _ramp(error)
            maps = error.mean(axis=2), error @ ramp / (ramp @ ramp)
            responses.append([_folded(telescope, one) for one in maps])
            strengths.append(_strengths(telescope, observed, 2))
        # A pointing looks the same when it is turned half round.
        response, strength = (
            (mean + mean[..., ::-1, ::-1]) / 2
            for mean in (np.mean(responses, axis=0), np.mean(strengths, axis=0))
        )
        return cls(response.astype(np.float32), strength)

    def subtract(self, telescope: Telescope, restored: np.ndarray) -> None:
        places = np.ix_(*(telescope.places_in_tile(side) for side in restored.shape[:2]))
        mean, change = (one[places] - one[places].mean() for one in self.response)
        restored -= mean[..., None] + change[..., None] * _ramp(restored)

    def is_evidently_absent(self, telescope: Telescope, observed: np.ndarray) -> bool:
        """Whether a cube's noise is not made of these pointings, so that it has no such imprint."""
        one, other = self.strength.reshape(2, -1)
        if one @ other <= LEAST_AGREEMENT * np.linalg.norm(one) * np.linalg.norm(other):
            return False
        # Only what the two halves have in common is the pattern, and the rest is their chance.
        found = _strengths(telescope, observed, SLABS).reshape(SLABS, -1)
        shares = found @ (one + other) / (2 * one @ other)
        return bool(scipy.stats.ttest_1samp(shares, 0.5, alternative="less").pvalue < BY_CHANCE)


def subtract_if_evident(coverage: Coverage, restored: np.ndarray) -> None:
    """Where there are no mocks: remove what follows the noise map all along the band.

    The sky follows it only by chance, and differently in each slab of the band.
    """
    weight = coverage.gain.mean(axis=2) ** 2
    pattern = coverage.noise_map.mean(axis=2)
    if not np.ptp(pattern):
        return
    pattern -= np.average(pattern, weights=weight)
    shares = np.tensordot(weight * pattern, restored, 2) / np.sum(weight * pattern**2)
    slabs = [slab.mean() for slab in np.array_split(shares, SLABS)]
    if scipy.stats.ttest_1samp(slabs, 0).pvalue < BY_CHANCE:
        restored -= (np.mean(slabs) * np.sqrt(weight) * pattern)[..., None]


def _ramp(cube: np.ndarray) -> np.ndarray:
    return np.linspace(-1, 1, cube.shape[2], dtype=np.float32)


def _strengths(telescope: Telescope, observed: np.ndarray, slabs: int) -> np.ndarray:
    each = np.array_split(observed, slabs, axis=2)
    return np.array([_folded(telescope, np.abs(slab).mean(axis=2)) for slab in each])


def _folded(telescope: Telescope, image: np.ndarray) -> np.ndarray:
    """The mean over the pointings, less the image's own mean."""
    x, y = (np.eye(telescope.tile)[telescope.places_in_tile(side)] for side in image.shape)
    counts = np.outer(x.sum(axis=0), y.sum(axis=0))
    return x.T @ (image - image.mean()) @ y / np.maximum(counts, 1)

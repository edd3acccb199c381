"""Dirty images of point sources, through baselines that are fixed in metres."""

from dataclasses import dataclass
from functools import lru_cache
from math import isqrt

import numpy as np

from pipeline.instrument.beam import wavelength
from pipeline.instrument.foregrounds import far_sources
from pipeline.numerics.streams import frozen_random
from pipeline.numerics.threads import parallel_map


@dataclass(frozen=True)
class Aperture:
    """An array and the images that it makes. It is hashable, so that they are worked out once."""

    counts: bytes
    """The int32 samples in square bins of (u, v), with zero at the middle."""
    bin_metres: float
    pixel: float
    """Radians."""
    side: int
    """Pixels. Index side // 2 is the phase centre."""
    frequencies: tuple[float, ...]
    """MHz."""

    def image(self, directions: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        """Of sources at these direction cosines, naturally weighted, as (x, y, channel)."""
        counts = np.frombuffer(self.counts, np.int32)
        reach = isqrt(len(counts)) // 2
        metres = self.bin_metres * np.arange(-reach, reach + 1)
        angles = self.pixel * (np.arange(self.side) - self.side // 2)
        # Half of the plane is the conjugate of the other.
        weights = (counts / counts.sum()).astype(np.float32).reshape(len(metres), -1)[reach:]
        weights[1:] *= 2

        def channel(index: int) -> np.ndarray:
            radians = 2 * np.pi * metres / wavelength(self.frequencies[index])
            to_u, to_v, to_sky = (
                np.exp(1j * np.outer(cosines, radians)).astype(np.complex64)
                for cosines in (-directions[:, 0], -directions[:, 1], angles)
            )
            visibilities = (to_u[:, reach:].T * spectra[:, index].astype(np.float32)) @ to_v
            return (to_sky[:, reach:] @ (weights * visibilities) @ to_sky.T).real

        return np.stack(parallel_map(channel, range(len(self.frequencies))), axis=-1)


@lru_cache(maxsize=2)
def point_spread(aperture: Aperture) -> np.ndarray:
    return aperture.image(np.zeros((1, 2)), np.ones((1, len(aperture.frequencies))))


@lru_cache(maxsize=1)
def far_sidelobes(aperture: Aperture, diameter: float, seed: int) -> np.ndarray:
    """What the bright sources outside the beam leave in an image, in the mK of one pixel."""
    frequencies, random = np.array(aperture.frequencies), frozen_random(seed, "far sources")
    return aperture.image(*far_sources(aperture.pixel, frequencies, diameter, random))

"""Whether a mosaic's filter removes its foregrounds, and its noise is what the restorer is told."""

from collections.abc import Iterator

import numpy as np

from pipeline.analysis.validation.check import Check
from pipeline.instrument.mosaic import Mosaic

LARGEST_RESIDUAL = 0.01


def check_mosaic(telescope: Mosaic, sky: np.ndarray) -> Iterator[Check]:
    residual = telescope.observe(np.zeros_like(sky)).var() / telescope.filter(sky).var()
    name = "Foregrounds' power left in the kept modes, over the HI's"
    yield Check(name, f"under {LARGEST_RESIDUAL:.0%}", float(residual), 0, LARGEST_RESIDUAL)

    coverage = telescope.coverage(sky.shape)
    noise = telescope.filter(telescope.noise(sky.shape, seed=1))[coverage.footprint]
    expected = coverage.noise_variance**0.5
    yield Check.within("Filtered noise rms [mK]", "noise map", float(noise.std()), expected, 0.1)

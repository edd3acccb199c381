"""From an observer's pointings to a filtered cube and its coverage."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from pipeline.errors import WigglesError
from pipeline.formats.images import Image
from pipeline.instrument.beam import beam_power, millikelvin_per_jansky
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.delay import DelayFilter
from pipeline.instrument.layout import Layout
from pipeline.instrument.mosaic import MOST_FLAGGED
from pipeline.instrument.pointing import Pointing
from pipeline.instrument.reduction import NOISE_ALONG, Reduction, correct_bandpass, mosaic_sampling
from pipeline.mesh.grid import Grid

SAME_POINTING = 1e-3  # Degrees.


def with_psfs(images: Sequence[Image], psfs: Sequence[Image]) -> list[tuple[Image, Image]]:
    """A single PSF serves every pointing."""
    pairs = []
    for image in images:
        own = [psf for psf in psfs if np.allclose(psf.centre, image.centre, 0, SAME_POINTING)]
        if not own and len(psfs) > 1:
            raise WigglesError(f"none of the {len(psfs)} PSFs has the centre of {image.name}")
        pairs.append((image, (own or psfs)[0]))
    return pairs


@dataclass(frozen=True)
class Reading:
    """What was found in the images."""

    pointings: int
    """Those that had data enough to be used."""
    corrected: int
    """Those of them whose bandpass was corrected."""
    depth_ratio: float
    """The noise rms of the shallowest over that of the deepest."""
    janskys: float
    """The noise of one channel, per beam."""


def reduce_pointings(
    pointings: Iterable[Pointing | None],
    layout: Layout,
    grid: Grid,
    edge: Callable[[np.ndarray], np.ndarray],
    diameter: float,
    noise: float | None,
) -> tuple[np.ndarray, Coverage, Reading] | None:
    """The cube is filtered, and in mK. None if too much is flagged.

    `noise` is one channel's rms, in Jy/beam.
    """
    image, variance, response = np.zeros((3, *grid.shape), np.float32)
    flagged, psf, mixing = np.zeros(grid.shape[2], bool), np.zeros(1), np.zeros(1)
    weights, channels_per_cell, corrected = [], [], 0
    for one in pointings:
        if one is None or one.flagged.mean() > MOST_FLAGGED or one.taper.max() < 1:
            continue
        # Channels that only some pointings have would put steps into the foregrounds.
        flagged |= one.flagged
        delay = DelayFilter(grid, one.flagged, edge)
        corrected += correct_bandpass(one.dirty, delay)
        finest = one.dirty[one.taper > 0.5] @ delay.matrix(NOISE_ALONG * grid.nyquist)
        weights.append(weight := 1 / np.mean(finest**2))
        channels_per_cell.append(one.channels_per_cell)
        beam = beam_power(one.angles, layout.frequencies, diameter)
        tapered = beam * one.taper[..., None]
        image[one.region] += weight * tapered * one.dirty
        variance[one.region] += weight * tapered**2
        response[one.region] += weight * tapered * beam
        psf, mixing = psf + weight * one.psf, mixing + weight * one.mixing
    if not weights or flagged.mean() > MOST_FLAGGED:
        return None
    for total in (image, variance, response):
        total /= np.median(weights)
    psf, mixing = psf / sum(weights), mixing / sum(weights)

    offsets = layout.pixel * (np.arange(len(psf)) - len(psf) // 2)
    beam = beam_power(np.hypot(offsets[:, None], offsets), layout.frequencies.mean(), diameter)
    delay = DelayFilter(grid, flagged, edge)
    reduction = Reduction(delay, variance, response, mosaic_sampling(psf, beam, grid.shape[:2]))
    one_jansky = millikelvin_per_jansky(layout.frequencies, layout.pixel**2)
    per_jansky = reduction.expected_noise(one_jansky / np.sqrt(np.median(channels_per_cell)))
    levels = reduction.measured_noise(image, mixing)
    measured = float(np.median(levels[~flagged] / per_jansky[~flagged]))
    if noise is None and not measured:
        raise WigglesError(
            "the images show no thermal noise beside what follows the beam: the foregrounds are "
            "not smooth, or else give the noise"
        )
    if noise is not None:
        levels = noise * per_jansky
    levels = levels * np.sqrt(np.maximum(np.diag(mixing), 1))
    along = np.diag(scipy.fft.dctn(mixing, norm="ortho")) / np.sum(
        np.maximum(np.diag(mixing), 1)[~flagged]
    )
    coverage = replace(reduction.coverage(levels, layout.redshift), noise_along=along * len(along))
    depth_ratio = float(np.sqrt(max(weights) / min(weights)))
    cube = delay(reduction.unfiltered(image))
    return cube, coverage, Reading(len(weights), corrected, depth_ratio, noise or measured)

"""Surveys drawn at random, so that one restorer learns every depth, cut, flag and outline."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.random import RandomState

from pipeline.instrument.beam import beam_power
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.delay import DelayFilter
from pipeline.instrument.flags import random_flags
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.perfect_mask import as_mosaic
from pipeline.instrument.reduction import Reduction
from pipeline.mesh.grid import Shape
from pipeline.numerics.streams import frozen_random

# Hours a pointing, drawn evenly in their logarithm, each range with its chance. The rest is
# without noise.
DEPTHS = (((200, 2500), 0.6), ((3, 200), 0.34))
MOST_FLAGS_LEARNT, WIDEST_BAND = 0.3, 0.2
PAPER_BUFFER, PAPER_K_MIN = 0.1, 0.3
PERFECT_SHARE = 0.2  # Of the surveys, which are seen through the ideal telescope.
# Working out a filter takes as long as a step of training.
SURVEYS_PER_FILTER = 8

_sampling = lru_cache(maxsize=32)(Mosaic.sampling)


def imagined_observation(
    telescope: Mosaic,
    sky: np.ndarray,
    number: int,
    stream: str,
    whole: bool = False,
    depths: int = 1,
) -> tuple[np.ndarray, Coverage]:
    """The cube, in mK like the sky. Of the telescope, only the array and the redshift count.

    A survey that must be `whole` has no edges or holes. It takes the greatest of so many `depths`.
    """
    shape, random = sky.shape, frozen_random(number, stream)
    cut = _with_cut(telescope, random)
    louder = telescope.hours / max(_hours(random) for _ in range(depths))
    if random.uniform() < PERFECT_SHARE:
        return _perfectly_masked(cut, sky, louder, number, stream)
    flagged = _flags(shape[2], frozen_random(number // SURVEYS_PER_FILTER, f"{stream}/flags"))
    delay = DelayFilter(telescope.grid(shape), flagged, cut.filter_edge)
    share = 1 if whole else random.choice([1, 0.4, 0], p=[0.6, 0.15, 0.25])
    beams, taper = _beams(telescope, shape, share, random), 1 if whole else _holes(shape, random)
    sampling = _sampling(telescope, shape) * _other_array(delay, random)
    reduction = Reduction(delay, beams * taper**2, beams * taper, sampling)
    rms = telescope.noise_rms(shape[2]) * np.sqrt(louder)
    coverage = reduction.coverage(reduction.expected_noise(rms), telescope.redshift)
    return reduction.observe(sky, rms, number, stream), coverage


def _perfectly_masked(
    telescope: Mosaic, sky: np.ndarray, louder: float, number: int, stream: str
) -> tuple[np.ndarray, Coverage]:
    """With `louder` times the power of its noise."""
    ideal, factor = telescope.ideal, np.float32(louder**0.5)
    coverage = ideal.coverage(sky.shape)
    coverage = replace(coverage, noise_level=float(factor * coverage.noise_level))
    observed = ideal.filter(sky + factor * ideal.noise(sky.shape, number, stream))
    return as_mosaic(observed, coverage, telescope.redshift)


def _hours(random: RandomState) -> float:
    chance = random.uniform()
    for (fewest, most), share in DEPTHS:
        if (chance := chance - share) < 0:
            return fewest * (most / fewest) ** random.uniform()
    return np.inf


def _flags(channels: int, random: RandomState) -> np.ndarray:
    flagged = random_flags(channels, max(0, random.uniform(-0.1, MOST_FLAGS_LEARNT)), random)
    if random.uniform() < 0.15:
        start = random.randint(channels)
        flagged[start : start + round(random.uniform(0, WIDEST_BAND) * channels)] = True
    return flagged


def _with_cut(telescope: Mosaic, random: RandomState) -> Mosaic:
    """Most often the paper's."""
    slope, buffer, k_min = telescope.horizon_slope, PAPER_BUFFER, PAPER_K_MIN
    if random.uniform() < 0.4:
        slope *= random.uniform(0.05, 1.4)
        buffer, k_min = random.uniform(0.05, 0.3), max(0, random.uniform(-0.2, 0.4))
    return replace(telescope, wedge_slope=slope, buffer=buffer, k_min=k_min)


def _beams(telescope: Mosaic, shape: Shape, share: float, random: RandomState) -> np.ndarray:
    """Σ B² of that share of a mosaic's pointings, and always of the nearest."""
    spacing = telescope.tile * random.choice([1, random.uniform(0.6, 1.2)])
    reach = int(max(shape[:2]) / spacing / 2) + 2
    rows = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    centres = spacing * (rows + random.uniform(-0.5, 0.5, 2))
    distances = np.hypot(*centres.T)
    used = (random.uniform(size=len(rows)) < share) | (distances == distances.min())
    used &= distances < np.hypot(shape[0], shape[1]) / 2 + 1.5 * telescope.tile

    x, y = (np.arange(n) - n / 2 - centres[used, axis, None] for axis, n in enumerate(shape[:2]))
    angles = telescope.pixel * np.hypot(x[:, :, None], y[:, None])
    ends = telescope.frequencies(shape[2])[[0, -1]]
    beams = np.sum(beam_power(angles, ends, telescope.dish_diameter) ** 2, axis=0)
    return np.linspace(beams[..., 0], beams[..., 1], shape[2], axis=-1, dtype=np.float32)


def _holes(shape: Shape, random: RandomState) -> np.ndarray:
    """Now and then a round hole, or a larger one that cuts off an edge."""
    x, y = (np.arange(n) - random.uniform(0, n) for n in shape[:2])
    radius = random.uniform(0, min(shape[:2]) / 3) if random.uniform() < 0.2 else -np.inf
    return np.clip((np.hypot(x[:, None], y) - radius) / 4, 0, 1).astype(np.float32)[..., None]


def _other_array(delay: DelayFilter, random: RandomState) -> np.ndarray:
    """Now and then a factor that favours long or short baselines, and ends the longest."""
    k = delay.k_perp[..., None] / delay.grid.nyquist
    if random.uniform() < 0.7:
        return np.ones_like(k, np.float32)
    longest = random.uniform(0.6, 1.5)
    return np.exp(random.uniform(-2, 1) * (k - 0.3) - (k / longest) ** 12, dtype=np.float32)
